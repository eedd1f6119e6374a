// DSH's sandbox cannot hide ALLY_HOME from DSH's own agent when the workspace contains it.
// That folder holds trust, settings and programs that we run unconfined, so the user is asked.
import { isAbsolute, relative, sep } from 'node:path'

const WRITERS = new Set(['bash', 'pwsh', 'write', 'edit'])

const contains = (folder, path) => {
  const way = relative(folder, path)
  return way.split(sep)[0] !== '..' && !isAbsolute(way)
}

export function guardHome(ctx, selections, folders) {
  const ours = (session) => session && (selections.covers(session) || ours(ctx.sessions.get(session.header.parentSession)))
  ctx.on('tools/pre-execute', async ({ agent, name, arguments: input }, next) => {
    const decision = await next()
    if (decision.kind !== 'allow' || !WRITERS.has(name) || !ours(agent?.session)) return decision
    const { mode, workspaceRoot } = ctx.sandboxPolicy.resolve({ session: agent.session })
    const exposed = mode === 'workspace-write' && folders.find((folder) => contains(workspaceRoot, folder))
    if (!exposed) return decision
    const why = `This workspace contains Ally's own files (${exposed}). Work in a project folder to avoid this question.`
    return { kind: 'ask', reason: `${input.command ?? input.file_path}\n\n${why}` }
  })
}
