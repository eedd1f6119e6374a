// The preset `harness-ally`: DSH's standard one, plus our commands and the router's toolkit.
import { toolRows } from '../loop/agent-tools.js'
import { PRESET } from '../selections.js'
import { registerCommands } from './commands.js'

export async function registerPreset(ctx, rpc, turns, controls) {
  // A row can only name its plugin. What this one registers exists in our sessions alone.
  ctx.loader.builtins[PRESET] = {
    name: `${PRESET}-session`,
    inject: ['commands'],
    apply: (scope) => registerCommands(scope, controls),
  }
  const unregister = await ctx.agentPresets.register({
    id: PRESET,
    name: 'Harness Ally',
    description: 'The standard tools, with each turn run by the harness that you pick, such as Claude Code or Codex.',
    order: 0,
    plugins: [...standardRows(ctx), { id: PRESET, name: `cordis:${PRESET}` }, ...toolRows(ctx, rpc, turns)],
  })
  ctx.effect(() => unregister)
}

/** A preset cannot extend another, so we read the standard one as the user has configured it. */
function standardRows(ctx) {
  const standard = [...ctx.loader.entries()].find(({ options }) => options.id === 'preset-standard')
  if (!standard) throw new Error('Harness Ally builds on the row preset-standard, which this profile lacks.')
  return standard.options.config.plugins
}
