// What the page and the slash commands can see and do in a session.
import { OWN_HARNESS } from '../convert.js'
import { endOfTurn } from '../fork.js'
import { Journal } from '../journal.js'
import { AllyError } from '../rpc.js'
import { startAhead } from '../setting.js'

const MAX_PATCH = 200_000
const RESTORE_MS = 120_000
const OWN = { id: OWN_HARNESS, name: 'DSH' }

export class Controls {
  #ctx
  #rpc
  #selections
  #turns
  /** From the last whole report, so that harnesses keep their names while our services are down. */
  #harnesses = [OWN]

  constructor(ctx, rpc, selections, turns) {
    this.#ctx = ctx
    this.#rpc = rpc
    this.#selections = selections
    this.#turns = turns
  }

  /** The session with that id, if it is one of ours. */
  async find(id) {
    const { agent } = await this.#ctx.sessionController.resolveAgent(String(id))
    if (agent && this.#selections.covers(agent.session)) return agent.session
    throw new AllyError('NOT_FOUND', 'NOT_OURS', 'This is not a Harness Ally session.')
  }

  /** The router's `SessionReport`, and the selected `harness`. */
  async state(session) {
    const [selection, report] = await Promise.all([
      this.#selections.get(session).then(
        (harness) => ({ harness }),
        ({ message }) => ({ down: message }),
      ),
      this.#turns.report(session).catch(({ message }) => reportFromLog(session, message)),
    ])
    if (report.harnesses.length > 1) this.#harnesses = report.harnesses
    const work = [...Journal.of(session).activities].map(([turn, done]) => [turn, toRows(done)])
    return { ...report, ...selection, harnesses: this.#harnesses, work: Object.fromEntries(work) }
  }

  outputOf(session, turn, key) {
    return Journal.of(session).activities.get(turn)?.get(key)?.output ?? ''
  }

  /** `path` narrows the patch to one file. */
  async diff(session, turn, path) {
    const diff = await this.#rpc.ask('Checkpoints', 'Diff', { which: { session: session.id }, turn, path })
    const left = diff.patch.length - MAX_PATCH
    const rest = left > 0 ? `\n… ${left} more bytes. \`ally diff --turn ${diff.turn}\` has them all.` : ''
    return { ...diff, patch: diff.patch.subarray(0, MAX_PATCH).toString() + rest }
  }

  /** `kind` is UNDO or REDO. */
  async restore(session, kind, more) {
    await this.#turns.closed(session)
    const request = { which: { session: session.id }, kind: `KIND_${kind}`, ...more }
    return this.#rpc.ask('Checkpoints', 'Restore', request, AbortSignal.timeout(RESTORE_MS))
  }

  /** Resolves to `Restored`, with the `fork`. A conflict is found first, so that it leaves no fork behind. */
  async rewind(session, turn) {
    await this.restore(session, 'REWIND', { turn })
    const atSeq = endOfTurn(session.snapshotEvents(), turn)
    const { sessionId: fork } = await this.#ctx.sessionController.fork({ sessionId: session.id, atSeq })
    return { ...(await this.restore(session, 'REWIND', { turn, fork })), fork }
  }

  /** Returns the harness's name. */
  async select(session, id) {
    await this.#turns.closed(session)
    const { name } = (await this.#selections.set(session.id, id, { installedOnly: true })) ?? OWN
    this.startAhead(session)
    return name
  }

  async startAhead(session) {
    const harness = await this.#selections.get(session).catch(() => OWN_HARNESS)
    if (this.#ctx.agents.get(session.id)?.status === 'running') return
    const picked = this.#ctx.sessionProjections.stateOf(session, 'modelSelection')?.pending
    const model = picked ?? session.requestHeader()?.config ?? this.#ctx.agentDefaultModel.currentSelection()
    await startAhead(this.#ctx, this.#rpc, session, harness, model)
  }

  /** `tell` is given each line of progress. */
  async install(harness, tell) {
    try {
      for await (const { message } of await this.#rpc.open('CliManager', 'Install', { args: [{ harness }] }))
        tell(message)
    } catch (error) {
      throw this.#rpc.explain(error, 'CliManager')
    }
  }

  async endBackground(session, pid) {
    await this.#rpc.ask('Router', 'EndBackground', { session: session.id, pid })
  }
}

/** Without their output, which the page asks for when one is opened. */
const toRows = (activities) =>
  [...activities].map(([key, { output, ...rest }]) => ({ ...rest, key, hasOutput: Boolean(output) }))

/** With no router, DSH's log still tells who ran each turn. */
function reportFromLog(session, down) {
  const turns = Journal.of(session).turns.filter((turn) => turn.status && turn.session)
  return { harnesses: [], problems: [], turns, usage: { rows: [] }, background: [], down }
}
