// Harness Ally's DSH plugin. It converts and forwards; the decisions are the services'.
// Checked against DSH 0.2.1rc2.
import { consoleService } from './console.js'
import { guardHome } from './guard.js'
import { hostService } from './host.js'
import { Rpc } from './rpc.js'
import { Selections } from './selections.js'
import { Turns } from './turns.js'

export const name = 'harness-ally'
export const inject = [
  'agentDefaultModel',
  'agents',
  'approval',
  'attachments',
  'llm',
  'permissionPresets',
  'sandbox',
  'sandboxPolicy',
  'sessionPersistence',
  'sessionProjections',
  'sessionQuery',
  'sessions',
  'userQuestions',
  'workingDirectory',
]

export async function apply(ctx, config) {
  const run = { folder: process.env.ALLY_RUN, secret: process.env.ALLY_SECRET }
  delete process.env.ALLY_SECRET
  const rpc = new Rpc(config, run)
  const selections = new Selections(ctx, rpc)
  const turns = new Turns(ctx, rpc, selections)
  guardHome(ctx, selections, [process.env.ALLY_HOME, process.env.ALLY_TOOLS])
  const stop = await rpc.serve({ Host: hostService(ctx), Console: consoleService(ctx, rpc, selections, turns) })
  ctx.effect(() => stop)
}
