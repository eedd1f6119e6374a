// What the page and the slash commands can see and do in a session.
import { OWN_HARNESS } from '../convert.js'
import { Journal } from '../journal.js'
import { AllyError } from '../rpc.js'
import { startAhead } from '../step.js'
import { toBadges, totalOf } from './badges.js'

const OWN = { id: OWN_HARNESS, name: 'DSH' }

export class Controls {
  #ctx
  #rpc
  #selections
  /** The last listing, so that harnesses keep their names while our services are down. */
  #harnesses = [OWN]
  /** Of descriptions that could not be read. */
  #problems = []
  /** By session id: resolves once the store has its latest turn, a moment after DSH's log has. */
  #stored = new Map()

  constructor(ctx, rpc, selections, feed) {
    this.#ctx = ctx
    this.#rpc = rpc
    this.#selections = selections
    ctx.on('session/event', (session, { type }) => {
      if (type === 'turn/start' && selections.covers(session)) this.#stored.set(session.id, nextResult(feed, session.id))
    })
  }

  /** The session with that id, if it is one of ours. */
  async find(id) {
    const { agent } = await this.#ctx.sessionController.resolveAgent(String(id))
    if (agent && this.#selections.covers(agent.session)) return agent.session
    throw new AllyError('NOT_FOUND', 'NOT_OURS', 'This is not a Harness Ally session.')
  }

  /** All that the page shows of a session. Where a service is down, `down` says so. */
  async state(session) {
    const { turns } = Journal.of(session)
    if (turns.at(-1)?.status) await this.#stored.get(session.id)
    const ended = turns.filter((turn) => turn.status && turn.session)
    // A fork's early turns are stored under the sessions that ran them.
    const owners = [...new Set(ended.map((turn) => turn.session))]
    let down
    const orElse = (promise, fallback) => promise.catch((error) => ((down ??= error.message), fallback))
    const [harness, harnesses, background, { rows }, ...lists] = await Promise.all([
      orElse(this.#selections.get(session)),
      orElse(this.#list(), this.#harnesses),
      orElse(this.background(session), []),
      orElse(this.#rpc.ask('Lanes', 'GetUsage', { session: session.id }), { rows: [] }),
      ...owners.map((owner) => orElse(this.#rpc.ask('Lanes', 'ListDispatches', { session: owner }), { dispatches: [] })),
    ])
    const badges = toBadges(ended, lists.flatMap(({ dispatches }) => dispatches))
    return { harness, harnesses, background, badges, usage: { rows, total: totalOf(rows) }, down, problems: this.#problems }
  }

  /** Returns the harness's name. */
  async select(session, id) {
    const harness = id === OWN_HARNESS ? OWN : await this.#usable(id)
    await this.#selections.set(session.id, id)
    this.startAhead(session)
    return harness.name
  }

  async startAhead(session) {
    const harness = await this.#selections.get(session).catch(() => OWN_HARNESS)
    if (this.#ctx.agents.get(session.id)?.status === 'running') return
    const picked = this.#ctx.sessionProjections.stateOf(session, 'modelSelection')?.pending
    const model = picked ?? session.requestHeader()?.config ?? this.#ctx.agentDefaultModel.currentSelection()
    await startAhead(this.#ctx, this.#rpc, session, harness, model)
  }

  /** `report` is given each line of progress. */
  async install(request, report = () => {}) {
    try {
      for await (const { message } of await this.#rpc.open('CliManager', 'Install', { args: [request] })) report(message)
    } catch (error) {
      throw this.#rpc.explain(error, 'CliManager')
    }
  }

  async background(session) {
    return (await this.#rpc.ask('Router', 'ListBackground', { session: session.id })).commands
  }

  async endBackground(session, pid) {
    return (await this.#rpc.ask('Router', 'EndBackground', { session: session.id, pid })).commands
  }

  async #list() {
    const { entries, problems } = await this.#rpc.ask('CliManager', 'ListHarnesses', {})
    const described = entries.map(({ harness: { id, name }, program: { source, version } }) => {
      return { id, name, version, missing: source === 'SOURCE_MISSING' }
    })
    this.#problems = problems
    return (this.#harnesses = [OWN, ...described])
  }

  async #usable(id) {
    const harnesses = await this.#list()
    const harness = harnesses.find((known) => known.id === id)
    if (!harness) {
      const known = harnesses.map((known) => known.id).join(', ')
      throw new AllyError('NOT_FOUND', 'UNKNOWN_HARNESS', `There is no harness "${id}". Choose from ${known}.`)
    }
    if (harness.missing) {
      throw new AllyError('FAILED_PRECONDITION', 'NOT_INSTALLED', `${harness.name} is not installed. Install it from the Harness menu.`)
    }
    // A CLI on PATH may still lack a helper.
    await this.install({ harness: id, onlyIfMissing: true })
    return harness
  }
}

function nextResult(feed, id) {
  return new Promise((resolve) => {
    feed.on(id, function listen({ result }) {
      if (!result) return
      feed.off(id, listen)
      resolve()
    })
  })
}
