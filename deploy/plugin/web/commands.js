// The slash commands of our sessions.
import { AllyError } from '../rpc.js'

const MAX_FILES = 100

function toTurn(text) {
  if (!/^[1-9]\d{0,8}$/.test(text)) throw new AllyError('INVALID_ARGUMENT', 'BAD_COMMAND', 'Give the number of a turn.')
  return Number(text)
}

const summary = ({ count, added, removed }) =>
  `${count} ${count === 1 ? 'file' : 'files'} changed +${added} -${removed}`

const fileLines = ({ files, count }) => [
  ...files.slice(0, MAX_FILES).map(({ kind, path, added, removed }) => `${kind} ${path} +${added} -${removed}`),
  ...(count > MAX_FILES ? [`and ${count - MAX_FILES} more`] : []),
]

function restoredText({ undone, redone, changes, caveats }) {
  const done = [
    undone.length && `Undid turn ${undone.join(', ')}.`,
    redone.length && `Brought back turn ${redone.join(', ')}.`,
  ]
  const heading = [...done.filter(Boolean), summary(changes)].join(' ')
  return [heading, ...fileLines(changes), ...caveats.map((caveat) => `Not restored. ${caveat}`)].join('\n')
}

export function registerCommands(ctx, controls) {
  const register = (name, hint, description, run) => {
    const handler = ({ agent, rawInput }) =>
      run(agent.session, rawInput.trim()).then(
        (text) => ({ kind: 'success', text }),
        (error) => ({ kind: 'error', text: error.message }),
      )
    ctx.effect(() => ctx.commands.register({ name, description, ...(hint && { input: { hint } }), handler }))
  }

  register('harness', '[name]', 'Choose the harness that runs the next turns', async (session, wanted) => {
    if (wanted)
      return `${await controls.select(session, wanted.toLowerCase().replace(/\s+/g, '-'))} runs the next turn.`
    const { harness, harnesses, down } = await controls.state(session)
    const names = harnesses.map(
      ({ id, missing }) => `${id}${id === harness ? ' (selected)' : missing ? ' (not installed)' : ''}`,
    )
    return [names.join(', '), down].filter(Boolean).join('\n')
  })

  register('diff', '[turn] [--stat]', 'Show what a turn did to the files', async (session, words) => {
    const number = words.replace('--stat', '').trim()
    const { turn, changes, patch, caveats } = await controls.diff(session, number ? toTurn(number) : 0)
    if (!turn) return 'No turn of this session has changed a file.'
    const body = words.includes('--stat') ? fileLines(changes) : [patch]
    return [`Turn ${turn}: ${summary(changes)}`, ...body, ...caveats].join('\n')
  })
  register('undo', '', 'Take back the last turn that changed files', async (session) =>
    restoredText(await controls.restore(session, 'UNDO')),
  )
  register('redo', '', 'Bring back what was last undone', async (session) =>
    restoredText(await controls.restore(session, 'REDO')),
  )
  // The page opens the session that is named last.
  register('rewind', '<turn>', 'Go back to the end of a turn, as a new session', async (session, number) => {
    const restored = await controls.rewind(session, toTurn(number))
    return `${restoredText(restored)}\nThe conversation goes on as ${restored.fork}`
  })

  register('background', '[pid]', 'List the commands that a harness left running, or end one', async (session, pid) => {
    if (!/^\d{0,9}$/.test(pid))
      throw new AllyError('INVALID_ARGUMENT', 'BAD_COMMAND', 'Give a number that /background lists.')
    if (pid) await controls.endBackground(session, Number(pid))
    const { background, down } = await controls.state(session)
    return (
      background.map(({ pid, harness, command }) => `${pid}  ${harness}  ${command}`).join('\n') ||
      down ||
      'No background command is running.'
    )
  })
}
