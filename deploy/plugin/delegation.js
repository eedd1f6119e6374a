// The `subagent_*` tools, with which DSH's own agent gives one-shot tasks to other harnesses.
// This file is a plugin of its own, mounted only in our sessions.
import { fileURLToPath } from 'node:url'
import { runTask } from './step.js'

export const name = 'harness-ally-delegation'
export const inject = ['tools']

const RETRY_MS = 2000

// A preset's rows are data, so what the tools need is handed over here.
let host

export function delegationRows(ctx, rpc) {
  host = { ctx, rpc }
  return [{ id: name, name: fileURLToPath(import.meta.url) }]
}

/** For a session that has no preset. */
export function offerDelegation(ctx, rpc, agent) {
  host = { ctx, rpc }
  return agent.ctx.plugin({ name, inject, apply })
}

export async function apply(scope) {
  let retry
  scope.effect(() => () => clearTimeout(retry))
  async function register() {
    try {
      const { entries } = await host.rpc.ask('CliManager', 'ListHarnesses', {})
      for (const { harness } of entries) scope.effect(() => scope.tools.register(toolFor(harness)))
    } catch (error) {
      if (error.code !== 'SERVICE_DOWN') throw error
      // DSH's own agent works on without these tools until our services are up.
      retry = setTimeout(() => register().catch(() => {}), RETRY_MS).unref()
    }
  }
  await register()
}

const toolFor = (harness) => ({
  name: `subagent_${harness.id.replace(/\W/g, '_')}`,
  description:
    `Has ${harness.name} do one self-contained task in this workspace, and returns its answer. ` +
    'It sees nothing of this conversation. Several calls in one message run in parallel.',
  parameters: {
    type: 'object',
    properties: { prompt: { type: 'string', description: 'The whole task.' } },
    required: ['prompt'],
  },
  output: { schema: { type: 'string' }, render: (_input, text) => [{ type: 'text', text }] },
  isConcurrencySafe: () => true,
  async execute({ prompt }, { agent, signal }) {
    if (typeof prompt !== 'string' || !prompt.trim()) throw new Error('Give the task as `prompt`.')
    const { failure, text } = await runTask(host.ctx, host.rpc, agent, harness.id, prompt, signal)
    if (failure) throw new Error(failure.message)
    return text
  },
})
