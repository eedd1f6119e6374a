// Where we enter DSH's agent loop. Only its model call is replaced, and only in our sessions.
// docs/architecture.md lists these hooks in the order in which DSH calls them.
import { EventEmitter, addAbortListener } from 'node:events'
import { OWN_HARNESS, toFailure, toStatus } from '../convert.js'
import { LlmError, createUserMessage, isAgentLoopRequest } from '../dsh.js'
import { Journal } from '../journal.js'
import { toWorkspace } from '../setting.js'
import { checkBeforeStopping } from './checking.js'
import { CliTurn } from './cli-turn.js'
import { OwnEvents } from './own-events.js'
import { streamRepaired } from './own-request.js'
import { OwnTurn } from './own-turn.js'

const BRIEFING = 'harness-ally'

export class Turns {
  /** Emits every event of a turn under its session's id, whichever harness runs it. */
  feed = new EventEmitter()
  /** By session: whether its present turn is to be checked, if the terminal has said. */
  checkWishes = new WeakMap()
  #ctx
  #rpc
  #selections
  /** By session id: `{harness, cli}` while a CLI has the turn, and `{harness, own, events}` while DSH has. */
  #running = new Map()
  /** By session: resolves once the router has closed the turn that DSH's log has ended. */
  #closing = new WeakMap()

  constructor(ctx, rpc, selections) {
    this.#ctx = ctx
    this.#rpc = rpc
    this.#selections = selections
    ctx.on('agent/pre-step', (step, next) => this.#beforeStep(step, next))
    ctx.on('llm/stream', (options, next) => {
      const { cli, own, events } = (isAgentLoopRequest(options) && this.#running.get(options.sessionId)) || {}
      own?.observe(events.fromRequest(options))
      return cli ? cli.step(options) : own ? streamRepaired(ctx, options, next) : next()
    })
    ctx.on('agent/assistant-stream', ({ agent, frame }) => {
      const { own, events } = this.#running.get(agent.id) ?? {}
      own?.observe(events.fromFrame(frame))
    })
    // A CLI's step has side effects, so none of DSH's recoveries may run it again.
    const refuseRetry = async ({ agent }, next) => (this.#running.get(agent.id)?.cli ? undefined : next())
    ctx.on('agent/request-error', refuseRetry, { prepend: true })
    ctx.on('tools/pre-execute', async ({ agent, signal }, next) => {
      const own = this.#running.get(agent?.id)?.own
      if (own) await unlessStopped(own.toolsAllowed(), signal)
      return next()
    })
    ctx.on('agent/turn-stopping', async ({ agent, signal }) => {
      const { cli, own } = this.#running.get(agent.id) ?? {}
      if (cli?.failure) throw new LlmError(cli.failure.message, cli.failure.code)
      const tell = (events) => this.tell(agent.session, events)
      try {
        const call = await unlessStopped(Promise.resolve((cli ?? own)?.callToCheckOn()), signal)
        if (call) await checkBeforeStopping(ctx, agent, call, signal, tell)
      } catch ({ message }) {
        if (!signal.aborted) tell([{ notice: `The checks could not be run. ${message}` }])
      }
    })
    ctx.on('session/event', (session, event) => {
      const { own, events } = this.#running.get(session.id) ?? {}
      own?.observe(events.fromLog(event))
      if (event.type === 'turn/end') this.#closing.set(session, this.#close(session, event.data, this.closed(session)))
    })
  }

  /** Undefined unless the agent is in a turn of ours. */
  harnessOf(agent) {
    return this.#running.get(agent.id)?.harness
  }

  /** Adds a sub-agent's tokens to the turn that it works for. Returns whether there is one, on that model. */
  spendInOwnTurn(session, { provider, model }, spent) {
    const { own } = this.#running.get(session.id) ?? {}
    const config = session.requestHeader()?.config
    const fits = Boolean(own) && config?.provider === provider && config.model === model
    if (fits) own.observe([{ spent }])
    return fits
  }

  /** DSH does not wait for a closing, so whatever follows a turn has to. */
  closed(session) {
    return this.#closing.get(session)
  }

  /** The router's report of a session, with every turn that has ended. */
  async report(session) {
    const turns = structuredClone(Journal.of(session).turns)
    await this.closed(session)
    return this.#rpc.ask('Router', 'GetReport', { session: session.id, turns })
  }

  async #beforeStep({ agent, turn, signal }, next) {
    if (this.#running.has(agent.id) || !this.#selections.covers(agent.session)) return next()
    const briefing = await this.#open(agent, turn, signal)
    const decision = await next()
    if (!briefing || !decision.messages?.length) return decision
    const message = createUserMessage({ content: [{ type: 'text', text: briefing }], source: { kind: BRIEFING } })
    return { ...decision, messages: [message, ...decision.messages] }
  }

  /** Resolves to the briefing for DSH's own agent, if there is one. */
  async #open(agent, turn, signal) {
    const { session } = agent
    const harness = await this.#selections.get(session)
    await this.closed(session)
    Journal.record(session, turn, harness)
    const { turns, positions, todos } = Journal.of(session)
    const began = { session: session.id, turn, harness, turns, todos, beganMs: Date.now() }
    began.check = this.checkWishes.get(session)
    const opening = (more) => ({ ...began, ...more, workspace: toWorkspace(this.#ctx, session) })
    const tell = (events) => this.tell(session, events)
    if (harness !== OWN_HARNESS) {
      const cli = new CliTurn(this.#ctx, this.#rpc, agent, tell)
      this.#running.set(session.id, { harness, cli })
      return cli.open(opening())
    }
    const briefing = session.deriveMessages().findLast(({ source }) => source?.kind === BRIEFING)
    const briefedTurn = positions.get(briefing?.id)?.turn ?? 0
    const own = new OwnTurn(this.#rpc, tell, () => opening({ briefedTurn }))
    this.#running.set(session.id, { harness, own, events: new OwnEvents() })
    // With no other harness to tell of, the model need not wait for the opening.
    if (turns.some((info) => info.turn > briefedTurn && info.harness !== OWN_HARNESS))
      return (await unlessStopped(own.open(), signal))?.briefing
  }

  async #close(session, { turn, reason }, earlierClosing) {
    const { harness, cli, own } = this.#running.get(session.id) ?? {}
    this.#running.delete(session.id)
    const ending = { status: toStatus(reason), failure: toFailure(reason) }
    await earlierClosing
    let result
    try {
      result = await (cli ?? own)?.close({ ...ending, workspace: toWorkspace(this.#ctx, session) })
    } catch ({ message }) {
      if (own) this.tell(session, [{ notice: `This turn's ledger and usage were not stored. ${message}` }])
    }
    this.tell(session, [{ result: result ?? { ...ending, turn, harness } }])
  }

  tell(session, events) {
    for (const event of events) {
      // Only the router's events have a `kind`. DSH's log has the tools of its own agent already.
      if (event.kind === 'activity') Journal.recordActivity(session, event.activity)
      this.feed.emit(session.id, event)
    }
  }
}

function unlessStopped(promise, signal) {
  const { promise: stopped, resolve } = Promise.withResolvers()
  const listening = addAbortListener(signal, () => resolve())
  return Promise.race([promise, stopped]).finally(() => listening[Symbol.dispose]())
}
