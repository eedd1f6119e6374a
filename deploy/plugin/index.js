// Harness Ally's DSH plugin. It converts and forwards; the decisions are the services'.
import { consoleService } from './console/index.js'
import { Narrowings } from './loop/narrowings.js'
import { narrowOwnAgent } from './loop/own-sandbox.js'
import { askForOwnAgent } from './loop/permits.js'
import { holdToPlanMode } from './loop/planning.js'
import { announceRestores } from './loop/restores.js'
import { countSideCalls } from './loop/side-calls.js'
import { keepWithinWindow } from './loop/window.js'
import { hostService } from './host/index.js'
import { joinOrLaunch } from './launch.js'
import { Rpc } from './rpc.js'
import { Selections } from './selections.js'
import { Turns } from './loop/turns.js'
import { attachWeb } from './web/index.js'

export const name = 'harness-ally'
export const inject = [
  'agentDefaultModel',
  'agents',
  'approval',
  'attachments',
  'fs',
  'jobs',
  'launchEnvironment',
  'llm',
  'permissionPresets',
  'sandbox',
  'sandboxPolicy',
  'sessionPersistence',
  'sessionProjections',
  'sessionQuery',
  'sessions',
  'subprocess',
  'userQuestions',
  'workingDirectory',
]

export async function apply(ctx, config) {
  const run = joinOrLaunch(ctx, config)
  const rpc = new Rpc(config, run)
  const selections = new Selections(ctx, rpc)
  const turns = new Turns(ctx, rpc, selections)
  attachWeb(ctx, rpc, selections, turns, config.launch)
  const narrowings = new Narrowings(ctx, rpc, selections, { ...config, env: run.env })
  askForOwnAgent(ctx, rpc, narrowings)
  narrowOwnAgent(ctx, narrowings)
  holdToPlanMode(ctx, narrowings)
  countSideCalls(ctx, rpc, narrowings, turns)
  keepWithinWindow(ctx, rpc, selections, turns)
  announceRestores(ctx, selections, config.home)
  const stop = await rpc.serve({ Host: hostService(ctx), Console: consoleService(ctx, rpc, selections, turns) })
  ctx.effect(() => stop)
}
