// The tools that we give DSH's own agent: delegation to other harnesses, and the project's checks.
// This file is a plugin of its own, mounted only in our sessions.
import { fileURLToPath } from 'node:url'
import { runTask } from './step.js'

export const name = 'harness-ally-tools'
export const inject = ['systemPrompt', 'tools']

const RETRY_MS = 2000
const AS_TEXT = { schema: { type: 'string' }, render: (_input, text) => [{ type: 'text', text }] }

// A preset's rows are data, so what the tools need is handed over here.
let host

export function toolRows(ctx, rpc) {
  host = { ctx, rpc }
  return [{ id: name, name: fileURLToPath(import.meta.url) }]
}

/** For a session that has no preset. */
export function offerTools(ctx, rpc, agent) {
  host = { ctx, rpc }
  return agent.ctx.plugin({ name, inject, apply })
}

export async function apply(scope) {
  let retry
  scope.effect(() => () => clearTimeout(retry))
  async function register() {
    try {
      const [{ entries }, { tools, guidance }] = await Promise.all([
        host.rpc.ask('CliManager', 'ListHarnesses', {}),
        host.rpc.ask('ProjectOps', 'ListTools', {}),
      ])
      const definitions = [...entries.map(({ harness }) => delegationTool(harness)), ...tools.map((tool) => projectTool(scope, tool))]
      for (const definition of definitions) scope.effect(() => scope.tools.register(definition))
      const order = scope.systemPrompt.getSectionOrder('TEAM_POLICY')
      scope.effect(() => scope.systemPrompt.section({ name, order, text: guidance }))
    } catch (error) {
      if (error.code !== 'SERVICE_DOWN') throw error
      // DSH's own agent works on without these tools until our services are up.
      retry = setTimeout(() => register().catch(() => {}), RETRY_MS).unref()
    }
  }
  await register()
}

const delegationTool = (harness) => ({
  name: `subagent_${harness.id.replace(/\W/g, '_')}`,
  description:
    `Has ${harness.name} do one self-contained task in this workspace, and returns its answer. ` +
    'It sees nothing of this conversation. Several calls in one message run in parallel.',
  parameters: {
    type: 'object',
    properties: { prompt: { type: 'string', description: 'The whole task.' } },
    required: ['prompt'],
  },
  output: AS_TEXT,
  isConcurrencySafe: () => true,
  async execute({ prompt }, { agent, signal }) {
    if (typeof prompt !== 'string' || !prompt.trim()) throw new Error('Give the task as `prompt`.')
    const { failure, text } = await runTask(host.ctx, host.rpc, agent, harness.id, prompt, signal)
    if (failure) throw new Error(failure.message)
    return text
  },
})

const projectTool = (scope, { name, description, schemaJson }) => ({
  name,
  description,
  parameters: JSON.parse(schemaJson),
  output: AS_TEXT,
  async execute(input, { agent, signal }) {
    const request = { session: agent.id, name, argumentsJson: JSON.stringify(input), visibleTools: scope.tools.schemas(agent) }
    return (await host.rpc.ask('ProjectOps', 'CallTool', request, signal)).text
  },
})
