// Where we enter DSH's agent loop. Only its model call is replaced, and only in our sessions.
import { EventEmitter } from 'node:events'
import { Chunks } from './chunks.js'
import { OWN_HARNESS, clean, toChoice, toFailure, toStatus } from './convert.js'
import { LlmError, createUserMessage, isAgentLoopRequest } from './dsh.js'
import { Journal } from './journal.js'
import { OwnTurn } from './own-turn.js'
import { runStep, watchFiles } from './step.js'

const BRIEFING = 'harness-ally'

export class Turns {
  /** Emits every event of a turn under its session's id, whichever harness runs it. */
  feed = new EventEmitter()
  #ctx
  #rpc
  #selections
  /** By session id: `{harness, own}` for DSH's own turn, else `{harness, results}`. */
  #running = new Map()

  constructor(ctx, rpc, selections) {
    this.#ctx = ctx
    this.#rpc = rpc
    this.#selections = selections
    ctx.on('agent/pre-step', (step, next) => this.#beforeStep(step, next))
    ctx.on('llm/stream', (options, next) => {
      const turn = isAgentLoopRequest(options) && this.#running.get(options.sessionId)
      if (turn?.results) return this.#delegate(turn, options)
      if (turn && !turn.choice) {
        turn.choice = toChoice(options)
        this.#tell(options.sessionId, [{ started: { harness: OWN_HARNESS, harnessName: 'DSH', ...turn.choice } }])
      }
      return next()
    })
    // A CLI's step has side effects, so none of DSH's recoveries may run it again.
    const refuseRetry = async ({ agent }, next) => (this.#running.get(agent.id)?.results ? undefined : next())
    ctx.on('agent/request-error', refuseRetry, { prepend: true })
    ctx.on('agent/turn-stopping', ({ agent }) => {
      // A step that had nothing left to send does not make up for the one that failed.
      const failure = this.#running.get(agent.id)?.results?.findLast((step) => step.failure || step.text)?.failure
      if (failure) throw new LlmError(failure.message, failure.code)
    })
    ctx.on('agent/assistant-stream', ({ agent, frame }) => {
      this.#tell(agent.id, this.#running.get(agent.id)?.own?.fromFrame(frame))
    })
    ctx.on('session/event', (session, event) => {
      if (event.type === 'turn/end') this.#end(session, event.data)
      else this.#tell(session.id, this.#running.get(session.id)?.own?.fromLog(event))
    })
  }

  async #beforeStep({ agent: { session }, turn }, next) {
    if (this.#running.has(session.id) || !this.#selections.covers(session)) return next()
    const harness = await this.#selections.get(session)
    const own = harness === OWN_HARNESS
    watchFiles(this.#rpc, session)
    Journal.record(session, turn, harness)
    this.#running.set(session.id, own ? { harness, own: new OwnTurn() } : { harness, results: [] })
    const decision = await next()
    if (!own || !decision.messages?.length) return decision
    return { ...decision, messages: [...(await this.#briefing(session)), ...decision.messages] }
  }

  /** What DSH's own agent must know of the turns that others ran since it was last told. */
  async #briefing(session) {
    const { turns, positions } = Journal.of(session)
    const last = session.deriveMessages().findLast(({ source }) => source?.kind === BRIEFING)
    const untold = turns.filter(({ turn }) => turn > (positions.get(last?.id)?.turn ?? 0))
    if (untold.every(({ harness }) => harness === OWN_HARNESS)) return []
    // With our services down the turn goes on, and a later one is briefed.
    const { text } = await this.#rpc.ask('Router', 'Brief', { turns: untold, session: session.id }).catch(() => ({}))
    return text ? [createUserMessage({ content: [{ type: 'text', text }], source: { kind: BRIEFING } })] : []
  }

  async *#delegate(turn, options) {
    const agent = this.#ctx.agents.get(options.sessionId)
    const chunks = new Chunks()
    for await (const events of runStep(this.#ctx, this.#rpc, agent, turn.harness, options)) {
      for (const event of events) {
        if (event.result) turn.results.push(event.result)
        else this.#tell(agent.id, [event])
      }
      // After Stop, DSH leaves at the next chunk. It gets none until the CLI has really stopped.
      for (const event of events) {
        for (const chunk of chunks.from(event)) if (!options.signal.aborted) yield chunk
      }
    }
  }

  async #end(session, { turn, reason }) {
    const { harness, own, choice, results = [] } = this.#running.get(session.id) ?? {}
    this.#running.delete(session.id)
    const status = toStatus(reason)
    if (own && choice) {
      const cwd = this.#ctx.workingDirectory.get(session)
      const record = { session: session.id, turn, choice, cwd, status, startedMs: own.startedMs, usage: own.usage, activities: [...own.activities.values()] }
      const lost = (error) => ({ notice: `This turn's ledger and usage were not stored. ${error.message}` })
      const { notice, verification } = await this.#rpc.ask('Router', 'RecordOwnTurn', record).catch(lost)
      if (notice) this.#tell(session.id, [{ notice }])
      own.verification = verification
    }
    const outcome = own ? { text: clean(own.text), usage: own.usage, verification: own.verification } : merge(results)
    this.#tell(session.id, [{ result: { ...outcome, status, failure: toFailure(reason), turn, harness } }])
  }

  #tell(id, events = []) {
    for (const event of events) this.feed.emit(id, event)
  }
}

function merge(steps) {
  const total = (bucket) => [bucket, steps.reduce((sum, { usage }) => sum + (usage?.[bucket] ?? 0), 0)]
  const text = steps.map((step) => step.text).filter(Boolean).join('\n\n')
  return { ...steps[0], text, verification: steps.at(-1)?.verification, usage: Object.fromEntries(['input', 'output', 'cacheRead', 'cacheWrite'].map(total)) }
}
