// Our part of DSH's web UI. In a profile that has none, nothing here runs.
import { answerApproval, callOf } from '../loop/own-approvals.js'
import { Controls } from './controls.js'
import { followParent, welcome } from './welcome.js'
import { registerPreset } from './preset.js'
import { registerRoutes } from './routes.js'

const WEB_SERVICES = ['agentPresets', 'connection', 'loader', 'sessionController', 'webApp', 'workspaceRegistry']

/** `launch` is set only under `ally web`: `{folder, harness}`. */
export function attachWeb(ctx, rpc, selections, turns, launch) {
  if (launch) {
    followParent()
    selections.initial = launch.harness
  }
  ctx.inject(WEB_SERVICES, async (web) => {
    const controls = new Controls(web, rpc, selections, turns)
    registerRoutes(web, controls)
    const approve = (request, next) =>
      selections.covers(request.agent.session) && callOf(request) ? answerApproval(ctx, request.agent, request) : next()
    web.on('approval/request', approve, { prepend: true })
    await registerPreset(web, rpc, turns, controls)
    if (launch) await welcome(web, launch.folder)
  })
}
