// Forks a session at the end of one of its turns.
import { randomUUID } from 'node:crypto'
import { buildForkSeed } from './dsh.js'
import { AllyError } from './rpc.js'

/** The position in the log of the event that ends a turn. */
export function endOfTurn(events, turn) {
  const end = events.find(({ type, data }) => type === 'turn/end' && data.turn === turn)
  if (!end) throw new AllyError('NOT_FOUND', 'UNKNOWN_TURN', `This session has no turn ${turn} that has ended.`)
  return end.seq
}

/** Console.Fork. The web UI has DSH's own, which also mounts the preset. */
export async function fork(ctx, { session, turn }) {
  await ctx.get('loader')?.await()
  if (!ctx.agents.get(session) && !(await ctx.sessionPersistence.stat(session))) {
    throw new AllyError(
      'NOT_FOUND',
      'UNKNOWN_SESSION',
      `There is no session "${session}". \`ally sessions\` lists them.`,
    )
  }
  const { session: header, events } = await ctx.sessionQuery.readSession(session)
  const last = endOfTurn(events, turn)
  const { cwd, agentPreset } = header
  const { agent } = await ctx.agents.create({
    sessionId: `session-${randomUUID()}`,
    seed: buildForkSeed(events, last),
    inheritedEventCount: last + 1,
    meta: { cwd, parentSession: session, isSeeded: true, ...(agentPreset && { agentPreset }) },
    agentOptions: {},
  })
  await ctx.sessions.flush(agent.session)
  return { session: agent.id }
}
