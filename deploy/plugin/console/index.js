// The Console service: sessions that the terminal drives.
import { randomUUID } from 'node:crypto'
import { existsSync } from 'node:fs'
import { offerTools } from '../loop/agent-tools.js'
import { nameOf, toChoice } from '../convert.js'
import { converse } from './converse.js'
import { fork } from '../fork.js'
import { Journal } from '../journal.js'
import { isPlanning } from '../loop/planning.js'
import { chooseModel, listModels, missingKey } from '../models.js'
import { AllyError } from '../rpc.js'
import { agentOf, startAhead, toWorkspace } from '../setting.js'
import { listSessions } from './sessions.js'

export function consoleService(ctx, rpc, selections, turns) {
  /** The model of each session that the terminal has open. */
  const choices = new Map()
  ctx.on('agent/request', async ({ agent }, next) => {
    const config = await next()
    return choices.get(agent.id) ?? config
  })

  async function open(request) {
    await ctx.get('loader')?.await()
    const id = request.session || `session-${randomUUID()}`
    let agent = request.session && (ctx.agents.get(id) ?? (await resume(ctx, id)))
    const cwd = agent ? ctx.workingDirectory.get(agent.session) : request.cwd
    checkFolder(cwd, request.cwd)
    const current = choices.get(id) ?? lastChoice(agent?.session) ?? ctx.agentDefaultModel.currentSelection()
    const choice = await chooseModel(ctx.llm, request, current)
    if (agent) await turns.closed(agent.session)
    if (request.harness) await selections.set(id, request.harness)

    agent ||= (await ctx.agents.create({ sessionId: id, meta: { cwd }, agentOptions: choice })).agent
    const { session } = agent
    Object.assign(agent.options, choice)
    if (!choices.has(id)) await offerTools(ctx, rpc, turns, agent)
    choices.set(id, choice)
    Journal.addRoots(session, request.addedRoots)
    if (request.mode !== 'SANDBOX_MODE_UNSPECIFIED')
      ctx.permissionPresets.set(session, nameOf('SANDBOX_MODE', request.mode))
    if (request.planning !== undefined) ctx.get('planMode').set(agent, request.planning)
    const harness = await selections.get(session)
    if (request.startAhead) await startAhead(ctx, rpc, session, harness, choice)
    return {
      session: id,
      workspace: toWorkspace(ctx, session),
      harness,
      planning: isPlanning(ctx, session),
      choice: toChoice(choice),
      models: await listModels(ctx.llm),
      missingKey: await missingKey(ctx, choice.provider),
    }
  }

  return {
    Open: open,
    Converse: (call) => converse(ctx, turns, call),
    GetReport: ({ session }) => turns.report(agentOf(ctx, session).session),
    Fork: (request) => fork(ctx, request),
    ListSessions: ({ limit }) => listSessions(ctx, limit),
  }
}

async function resume(ctx, id) {
  if (!(await ctx.sessionPersistence.stat(id))) {
    throw new AllyError('NOT_FOUND', 'UNKNOWN_SESSION', `There is no session "${id}". \`ally sessions\` lists them.`)
  }
  try {
    return (await ctx.agents.resume({ resumeSessionId: id, agentOptions: {} })).agent
  } catch (error) {
    if (error.name !== 'SessionAlreadyOwnedError') throw error
    throw new AllyError('ABORTED', 'SESSION_IN_USE', `Session ${id} is open in another process. Close it there first.`)
  }
}

function checkFolder(cwd, wanted) {
  if (wanted && wanted !== cwd) {
    const message = `This session works in ${cwd}. Leave the folder out, or start a new session in ${wanted}.`
    throw new AllyError('INVALID_ARGUMENT', 'OTHER_FOLDER', message)
  }
  if (!existsSync(cwd)) {
    throw new AllyError(
      'NOT_FOUND',
      'NO_FOLDER',
      `The session's folder ${cwd} is missing. Restore it, or start a new session.`,
    )
  }
}

function lastChoice(session) {
  const header = session?.requestHeader?.()
  if (!header) return undefined
  const { provider, model, reasoningEffort } = header.config
  return { provider, model, reasoningEffort: !header.adapterDefaults?.reasoningEffort && reasoningEffort }
}
