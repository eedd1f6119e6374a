// Runs a project's task as a job of its session, where DSH lists it and can stop it.
import { spawn } from 'node:child_process'
import { Outbox } from './outbox.js'
import { ask } from './questions.js'

const FOR_EVER_MS = 2 ** 31 - 1
/** A task can leave behind a process that holds its output open. */
const LAST_OUTPUT_MS = 200

export async function runCommand(ctx, agent, call) {
  const { label, ask: mustAsk } = call.request
  const outbox = new Outbox(call)
  const gone = new AbortController()
  call.on('cancelled', () => gone.abort())
  const approval = { tool: 'task_run', subject: label }
  if (mustAsk && !(await ask(ctx, agent, { approval }, gone.signal)).allowed) outbox.send({ end: { kind: 'KIND_DECLINED' } })
  else if (!gone.signal.aborted) {
    const id = ctx.jobs.start({ kind: 'check', label, owner: agent.id, run: (job) => start(call.request, job, outbox, gone.signal) })
    outbox.send({ jobId: id })
    // A job that nobody waits for would open a turn to announce its end.
    await ctx.jobs.wait(id, FOR_EVER_MS, agent.id)
    ctx.jobs.remove(id, agent.id)
  }
  outbox.end()
}

function start({ argv: [program, ...args], cwd, env }, job, outbox, signal) {
  const child = spawn(program, args, { cwd, env, stdio: ['ignore', 'pipe', 'pipe'], detached: true })
  const streams = [child.stdout, child.stderr]
  const cancel = () => {
    try {
      process.kill(-child.pid, 'SIGKILL')
    } catch {} // It has ended already.
  }
  signal.addEventListener('abort', cancel)
  for (const stream of streams) {
    stream.setEncoding('utf8').on('data', (output) => {
      job.append(output)
      outbox.send({ output })
      const backlog = outbox.backlog(signal)
      if (!backlog) return
      stream.pause()
      backlog.catch(() => {}).then(() => stream.resume())
    })
  }
  child.on('error', ({ message }) => outbox.send({ output: message }))
  child.on('exit', () => {
    signal.removeEventListener('abort', cancel)
    setTimeout(() => streams.forEach((stream) => stream.destroy()), LAST_OUTPUT_MS).unref()
  })
  const done = new Promise((resolve) =>
    child.on('close', (exitCode, killer) => {
      outbox.send({ end: { kind: !child.pid ? 'KIND_NOT_STARTED' : killer ? 'KIND_KILLED' : 'KIND_EXITED', exitCode } })
      resolve(killer ? { status: 'killed' } : { status: 'completed', detail: `exit code: ${exitCode}` })
    }),
  )
  return { cancel, done }
}
