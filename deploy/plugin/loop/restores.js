// Tells the conversation of an undo, a redo or a rewind, which any process may have done.
// services/project_ops/checkpoints/history.py leaves a file for each, so that a turn need ask nobody.
import { existsSync, readFileSync, readdirSync, rmSync } from 'node:fs'
import { join } from 'node:path'
import { createUserMessage } from '../dsh.js'

export function announceRestores(ctx, selections, home) {
  /** By message id: the file to delete once DSH has recorded it. */
  const files = new Map()
  ctx.on('agent/pre-step', async ({ agent }, next) => {
    const decision = await next()
    const folder = join(home, 'checkpoints/sessions', agent.id, 'news')
    if (!decision.messages?.length || !selections.covers(agent.session) || !existsSync(folder)) return decision
    const names = readdirSync(folder).filter((name) => !name.startsWith('.'))
    const notices = names.sort().map((name) => {
      const text = readFileSync(join(folder, name), 'utf8')
      const source = { kind: 'files-restored', form: 'notice', summary: text.split('. ')[0] }
      const message = createUserMessage({ content: [{ type: 'text', text }], source })
      files.set(message.id, join(folder, name))
      return message
    })
    return { ...decision, messages: [...notices, ...decision.messages] }
  })
  ctx.on('session/event', (_session, { type, data }) => {
    if (type !== 'user/message' || !files.has(data.id)) return
    rmSync(files.get(data.id), { force: true })
    files.delete(data.id)
  })
}
