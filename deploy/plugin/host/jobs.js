// Shows a command that one of our services runs as a job of its session, where DSH can stop it.
import { appendPluginRecord } from '../dsh.js'
import { RouterCall } from '../loop/router-call.js'
import { ask } from '../questions.js'

const FOR_EVER_MS = 2 ** 31 - 1

/** `inputs` are those of the call, after its `start`. */
export async function holdJob(ctx, agent, start, inputs, call) {
  const gone = new AbortController()
  call.on('cancelled', () => gone.abort())
  if (start.ask && !(await approve(ctx, agent, start, gone.signal))) call.write({ declined: true })
  else if (!gone.signal.aborted) {
    const run = (job) => ({ cancel: () => call.write({ kill: true }), done: follow(job, inputs) })
    const id = ctx.jobs.start({ kind: 'check', label: start.label, owner: agent.id, run })
    call.write({ jobId: id })
    // A job that nobody waits for would open a turn to announce its end.
    await ctx.jobs.wait(id, FOR_EVER_MS, agent.id)
    ctx.jobs.remove(id, agent.id)
  }
  call.end()
}

async function approve(ctx, agent, { label: subject, check }, signal) {
  const approval = { kind: 'KIND_COMMAND', tool: check ? `check ${check}` : 'task_run', subject }
  // A job does not say who started it. With several CLIs at work, it is one of them.
  const question = { agent: check ? 'Ally' : RouterCall.working(agent).join(' or ') || 'DSH', approval }
  const { allowed = false, declined } = await ask(ctx, agent, question, signal)
  const by = allowed || declined ? 'user' : 'nobody'
  appendPluginRecord(agent.session, 'plugin:harness-ally/approval', { tool: approval.tool, subject, allowed, by })
  return allowed
}

async function follow(job, inputs) {
  try {
    for await (const { kind, output, exitCode } of inputs) {
      if (kind === 'exitCode') return { status: 'completed', detail: `exit code: ${exitCode}` }
      job.append(output)
    }
  } catch {
    // The service has hung up, and has ended the command.
  }
  return { status: 'killed' }
}
