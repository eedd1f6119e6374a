// Holds the end of a turn while the router runs the project's checks.
import { createUserMessage } from '../dsh.js'
import { toWorkspace } from '../setting.js'

/** Failures go to the agent as a message, which makes DSH go on to another step. */
export async function checkBeforeStopping(ctx, agent, call, signal, tell) {
  const check = { workspace: toWorkspace(ctx, agent.session) }
  for await (const { events, checked } of call.work({ check }, 'checked', ctx, agent, signal)) {
    tell(events)
    if (!checked?.request || signal.aborted) continue
    const source = { kind: 'project-checks', form: 'notice', summary: checked.summary }
    agent.inject(createUserMessage({ content: [{ type: 'text', text: checked.request }], source }))
  }
}
