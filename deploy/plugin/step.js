// Hands one step of the agent loop to the router, in place of its model call.
import { randomUUID } from 'node:crypto'
import { OWN_HARNESS, enumOf, toBlock, toChoice } from './convert.js'
import { Journal } from './journal.js'
import { describeModel, keyVariables } from './models.js'
import { ask } from './questions.js'
import { AllyError, DEADLINE_MS } from './rpc.js'

/** Has the harness's CLI start while the user types. If that fails, the next step says why. */
export async function startAhead(ctx, rpc, session, harness, config) {
  if (harness === OWN_HARNESS) return
  try {
    await rpc.ask('Router', 'Prepare', await toSetting(ctx, session, harness, config))
  } catch {}
}

async function toSetting(ctx, session, harness, config) {
  const { mode, workspaceRoot } = ctx.sandboxPolicy.resolve({ session })
  return {
    session: session.id,
    harness,
    choice: toChoice(config),
    info: await describeModel(ctx.llm, config),
    policy: { mode: enumOf('SANDBOX_MODE', mode), workspace: workspaceRoot },
    cwd: ctx.workingDirectory.get(session),
    keyVariables: keyVariables(ctx),
  }
}

/** Yields the step's events in batches. The last event is always a result. */
export async function* runStep(ctx, rpc, agent, harness, options) {
  const { signal } = options
  const over = new AbortController()
  let call
  try {
    const start = await toStepRequest(ctx, agent.session, harness, options)
    call = await rpc.open('Router', 'RunStep', { trace: randomUUID().slice(0, 13) })
    const send = (input) => over.signal.aborted || call.write(input)
    signal.throwIfAborted()
    send({ start })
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
    call?.on('error', () => {}).end()
  }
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
