// The preset `harness-ally`: DSH's standard one, plus our prompt section, commands and tools.
import { toolRows } from '../agent-tools.js'
import { PRESET } from '../selections.js'
import { registerCommands } from './commands.js'

// The other harnesses are shown DSH's system prompt too, so this has to be true for all of them.
const ALLIANCE = `This conversation is shared by several coding harnesses through Harness Ally. \
The user picks one for each turn, so earlier answers and changes may be another harness's work. \
Only the user can switch, with the Harness button or /harness.

If you have subagent tools that are named after harnesses, such as subagent_codex, each hands one \
task to that harness. It works in this workspace but sees nothing of this conversation, so give it \
all that it needs. Tasks can run in parallel; keep them to separate files. Delegate when the user \
asks for it or when independent work gains from it, and check what comes back.`

export async function registerPreset(ctx, rpc, controls) {
  // A row can only name its plugin. What this one registers exists in our sessions alone.
  ctx.loader.builtins[PRESET] = {
    name: `${PRESET}-session`,
    inject: ['commands', 'systemPrompt'],
    apply(scope) {
      const order = scope.systemPrompt.getSectionOrder('TEAM_POLICY')
      scope.effect(() => scope.systemPrompt.section({ name: PRESET, order, text: ALLIANCE }))
      registerCommands(scope, controls)
    },
  }
  const unregister = await ctx.agentPresets.register({
    id: PRESET,
    name: 'Harness Ally',
    description: 'The standard tools, with each turn run by the harness that you pick, such as Claude Code or Codex.',
    order: 0,
    plugins: [...standardRows(ctx), { id: PRESET, name: `cordis:${PRESET}` }, ...toolRows(ctx, rpc)],
  })
  ctx.effect(() => unregister)
}

/** A preset cannot extend another, so we read the standard one as the user has configured it. */
function standardRows(ctx) {
  const standard = [...ctx.loader.entries()].find(({ options }) => options.id === 'preset-standard')
  if (!standard) throw new Error('Harness Ally builds on the row preset-standard, which this profile lacks.')
  return standard.options.config.plugins
}
