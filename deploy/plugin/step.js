// Hands one step of the agent loop to the router, in place of its model call.
import { randomUUID } from 'node:crypto'
import { OWN_HARNESS, clean, enumOf, toBlock, toChoice } from './convert.js'
import { Journal } from './journal.js'
import { describeModel, keyVariables } from './models.js'
import { ask } from './questions.js'
import { AllyError, DEADLINE_MS } from './rpc.js'

export const FIRST_TASK_STEP = 1_000_000
let nextTaskStep = FIRST_TASK_STEP
const watched = new WeakSet()

/** Has the first snapshot of the session's folder taken, in the background. */
export function watchFiles(rpc, session) {
  if (watched.has(session)) return
  watched.add(session)
  rpc.ask('ProjectOps', 'Watch', { session: session.id }).catch(() => {})
}

/** Has the harness's CLI start while the user types. If that fails, the next step says why. */
export async function startAhead(ctx, rpc, session, harness, config) {
  watchFiles(rpc, session)
  if (harness === OWN_HARNESS) return
  try {
    await rpc.ask('Router', 'Prepare', await toSetting(ctx, session, harness, config))
  } catch {}
}

async function toSetting(ctx, session, harness, config) {
  return { session: session.id, harness, choice: toChoice(config), info: await describeModel(ctx.llm, config), ...describeSession(ctx, session) }
}

export function describeSession(ctx, session) {
  const { mode, workspaceRoot } = ctx.sandboxPolicy.resolve({ session })
  return {
    createdMs: session.header.createdAt,
    policy: { mode: enumOf('SANDBOX_MODE', mode), workspace: workspaceRoot },
    cwd: ctx.workingDirectory.get(session),
    keyVariables: keyVariables(ctx),
  }
}

/** Yields the step's events in batches. The last event is always a result. */
export function runStep(ctx, rpc, agent, harness, options) {
  return converse(ctx, rpc, agent, options.signal, () => toStepRequest(ctx, agent.session, harness, options))
}

/** Runs a one-shot task within the turn of DSH's own agent, and resolves to its result. */
export async function runTask(ctx, rpc, agent, harness, prompt, signal) {
  const { turn } = Journal.of(agent.session).position
  const position = { turn, step: nextTaskStep++ }
  const message = { role: 'ROLE_USER', content: [{ text: clean(prompt) }] }
  const request = async () => ({
    setting: await toSetting(ctx, agent.session, harness, agent.session.requestHeader().config),
    ...position,
    history: [{ message, ...position }],
    turns: [{ turn, harness }],
    task: true,
  })
  for await (const events of converse(ctx, rpc, agent, signal, request)) {
    if (events.at(-1)?.result) return events.at(-1).result
  }
}

async function* converse(ctx, rpc, agent, signal, request) {
  const over = new AbortController()
  let call, stopSteering
  try {
    const start = await request()
    call = await rpc.open('Router', 'RunStep', { trace: randomUUID().slice(0, 13) })
    const send = (input) => over.signal.aborted || call.write(input)
    signal.throwIfAborted()
    send({ start })
    if (!start.task) stopSteering = forwardSteering(ctx, agent, start, send)
    const stop = () => {
      send({ cancel: {} })
      setTimeout(() => call.cancel(), DEADLINE_MS).unref() // In case the router hangs.
    }
    signal.addEventListener('abort', stop, { signal: over.signal })

    for await (const { events } of call) {
      for (const { question } of events) {
        if (question) ask(ctx, agent, question, AbortSignal.any([signal, over.signal])).then((answer) => send({ answer }))
      }
      yield events.filter(({ question }) => !question)
      if (events.at(-1)?.result) return
    }
    throw new AllyError('INTERNAL', 'NO_RESULT', "Ally's router ended the turn without a result. Try again.")
  } catch (cause) {
    const { code = 'HOST_ERROR', message } = rpc.explain(cause, 'Router')
    yield [{ result: { status: 'STATUS_ERROR', failure: { code: String(code), message } } }]
  } finally {
    over.abort()
    stopSteering?.()
    call?.on('error', () => {}).end()
  }
}

/** The message also stays in DSH's inbox, and so is the next step if the CLI cannot take it. */
function forwardSteering(ctx, agent, { turn, step }, send) {
  return agent.ctx.on('agent/inbox/inserted', async ({ message }) => {
    if (message.source.kind !== 'user' || !agent.inbox.nextStep.some(({ id }) => id === message.id)) return
    await toEntry(ctx, message, { turn, step }, turn).then((steer) => send({ steer }), () => {})
  })
}

async function toStepRequest(ctx, session, harness, options) {
  const { position, positions, turns } = Journal.of(session)
  const history = []
  for (const message of options.messages) {
    if (message.role !== 'developer') history.push(await toEntry(ctx, message, positions.get(message.id), position.turn))
  }
  return { setting: await toSetting(ctx, session, harness, options), ...position, history, turns }
}

async function toEntry(ctx, { id, role, content, source, toolCallId, isError }, position, currentTurn) {
  const blocks = []
  for (const block of content) {
    const converted = block.type !== 'reasoning' && toBlock(block, ctx.llm)
    if (converted?.image && position?.turn === currentTurn) {
      converted.image.data = (await ctx.attachments.readImage(block.attachment)).data
    }
    if (converted) blocks.push(converted)
  }
  const message = { role: enumOf('ROLE', role), content: blocks, toolCallId, isError }
  // Text that was followed by activity or a tool call was whole when the turn was stopped.
  const interrupted = position?.interrupted && content.at(-1)?.type === 'text'
  return { id, message, source: source?.kind, form: source?.form, ...position, interrupted }
}
