// Counts the model calls of our sessions that are no step of a turn: titles, summaries and DSH's sub-agents.
import { OWN_HARNESS, toUsage } from '../convert.js'
import { isAgentLoopRequest } from '../dsh.js'

/** The calls that we make ourselves, whose tokens are counted where they were asked for. */
const ours = new WeakSet()

export function streamCounted(ctx, options) {
  ours.add(options)
  return ctx.llm.stream(options)
}

export function countSideCalls(ctx, rpc, narrowings, turns) {
  ctx.on('llm/stream', (options, next) => {
    const session = options.sessionId && !ours.has(options) && ctx.sessions.get(options.sessionId)
    const head = narrowings.headOf(session)
    return !head || (head === session && isAgentLoopRequest(options)) ? next() : counted(head, options, next())
  })

  async function* counted(head, options, chunks) {
    const { provider, model } = options
    let usage
    try {
      for await (const chunk of chunks) {
        if (chunk.type === 'usage') usage = toUsage(chunk.usage)
        yield chunk
      }
    } finally {
      const isOfTurn = usage && isAgentLoopRequest(options) && turns.spendInOwnTurn(head, options, usage)
      const call = { session: head.id, harness: OWN_HARNESS, provider, model, usage }
      if (usage && !isOfTurn) await rpc.ask('Lanes', 'AddUsage', call, undefined, { optional: true }).catch(() => {})
    }
  }
}
