// Gives DSH's own agent the router's toolkit: delegation, the project's checks and their prompt.
// This file is a plugin of its own, mounted only in our sessions.
import { fileURLToPath } from 'node:url'
import { Journal } from '../journal.js'
import { toSetting, toWorkspace } from '../setting.js'
import { RouterCall } from './router-call.js'

export const name = 'harness-ally-tools'
export const inject = ['systemPrompt', 'tools']

const RETRY_MS = 2000
const AS_TEXT = { schema: { type: 'string' }, render: (_input, text) => [{ type: 'text', text }] }

// A preset's row can carry only JSON, so the context and the RPC client are passed through this.
let host
let delegations = 0

export function toolRows(ctx, rpc, turns) {
  host = { ctx, rpc, turns }
  return [{ id: name, name: fileURLToPath(import.meta.url), config: { preset: true } }]
}

/** For a session that has no preset. */
export function offerTools(ctx, rpc, turns, agent) {
  host = { ctx, rpc, turns }
  return agent.ctx.plugin({ name, inject, apply })
}

export async function apply(scope, config) {
  let retry
  scope.effect(() => () => clearTimeout(retry))
  async function register() {
    try {
      install(scope, await host.rpc.ask('Router', 'GetToolkit', { preset: config?.preset }))
    } catch (error) {
      if (error.code !== 'SERVICE_DOWN') throw error
      // DSH's own agent works on without these tools until our services are up.
      retry = setTimeout(() => register().catch(() => {}), RETRY_MS).unref()
    }
  }
  await register()
}

function install(scope, toolkit) {
  const offer = ({ name, description, schemaJson }, how) =>
    scope.effect(() =>
      scope.tools.register({ name, description, parameters: JSON.parse(schemaJson), output: AS_TEXT, ...how }),
    )
  for (const [harness, tool] of Object.entries(toolkit.delegations)) {
    offer(tool, { isConcurrencySafe: () => true, execute: (input, exec) => delegate(harness, input, exec) })
  }
  for (const tool of toolkit.projectTools) {
    offer(tool, { execute: (input, exec) => callProjectTool(scope, tool.name, input, exec) })
  }
  const lookUp = (input, { agent, signal }) =>
    host.rpc.ask('Router', 'LookUp', { session: agent.id, argumentsJson: toJson(input) }, signal)
  offer(toolkit.history, { execute: async (...call) => (await lookUp(...call)).text })
  const order = scope.systemPrompt.getSectionOrder('TEAM_POLICY')
  for (const [name, text] of Object.entries(toolkit.sections)) {
    scope.effect(() => scope.systemPrompt.section({ name, order, text }))
  }
}

const toJson = (input) => JSON.stringify(input, (_key, value) => value?.toWellFormed?.() ?? value)

async function delegate(harness, input, { agent, signal }) {
  const { ctx, rpc, turns } = host
  const { session } = agent
  const delegation = {
    turn: Journal.of(session).position.turn,
    number: ++delegations,
    setting: await toSetting(ctx, session, harness, session.requestHeader().config),
    argumentsJson: toJson(input),
  }
  const credited = ({ kind, activity, notice }) => {
    if (activity)
      return { kind, activity: { ...activity, id: `${delegation.number}-${activity.id}`, delegate: harness } }
    return notice ? { notice } : []
  }
  const call = await RouterCall.open(rpc, 'Delegate')
  try {
    for await (const { events, result } of call.work({ delegation }, 'result', ctx, agent, signal)) {
      turns.tell(session, events.flatMap(credited))
      if (result?.failure) throw new Error(result.failure.message)
      if (result) return result.text
    }
  } finally {
    call.end()
  }
}

async function callProjectTool(scope, name, input, { agent, signal }) {
  const request = {
    session: agent.id,
    workspace: toWorkspace(host.ctx, agent.session),
    name,
    argumentsJson: toJson(input),
    visibleTools: scope.tools.schemas(agent),
  }
  return (await host.rpc.ask('ProjectOps', 'CallTool', request, signal)).text
}
