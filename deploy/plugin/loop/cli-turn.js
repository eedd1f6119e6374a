// A turn that a CLI runs: each model call of DSH's loop becomes a step in the router.
import { toChoice } from '../convert.js'
import { Journal } from '../journal.js'
import { describeModel } from '../models.js'
import { serviceOf, toWorkspace } from '../setting.js'
import { Chunks } from './chunks.js'
import { toEntry, toHistory } from './history.js'
import { enterPlanning } from './planning.js'
import { RouterCall } from './router-call.js'

export class CliTurn {
  /** What the turn must fail with if it ends now. */
  failure
  #ctx
  #rpc
  #agent
  #tell
  /** Resolves to the open `RouterCall`, or rejects with why there is none. */
  #opened
  #checks = false
  /** The steering messages that the router has been offered, by id. */
  #offered = new Map()

  constructor(ctx, rpc, agent, tell) {
    this.#ctx = ctx
    this.#rpc = rpc
    this.#agent = agent
    this.#tell = tell
  }

  /** The first step awaits it, and so reports a failure once DSH has recorded the user's message. */
  open(opening) {
    this.#opened = RouterCall.open(this.#rpc, 'RunTurn').then(async (call) => {
      this.#checks = (await call.exchange({ open: opening }, 'opened', this.#tell)).checks
      return call
    })
    this.#opened.catch(() => {})
  }

  /** Yields the chunks of what DSH takes for a model call. */
  async *step(options) {
    const chunks = new Chunks()
    for await (const { events = [], steered = [], stepEnded } of this.#outputs(options)) {
      this.#tell(events)
      this.#record(events, steered)
      if (stepEnded?.planningNotice) enterPlanning(this.#agent, stepEnded.planningNotice)
      if (stepEnded) this.failure = stepEnded.failure
      // After Stop, DSH leaves at the next chunk. It gets none until the CLI has really stopped.
      for (const chunk of chunks.from(events, stepEnded)) if (!options.signal.aborted) yield chunk
    }
  }

  /** Resolves to the `RouterCall` if the turn is to be checked. */
  async callToCheckOn() {
    return this.#checks && this.#opened
  }

  async close(closing) {
    const call = await this.#opened
    return call.exchange({ close: closing }, 'result', this.#tell).finally(() => call.end())
  }

  /** Puts into DSH's log what is no part of the step's answer, and so comes before it. */
  #record(events, steered) {
    const { session, inbox } = this.#agent
    for (const id of steered) {
      inbox.remove(id)
      session.append('user/message', this.#offered.get(id), { surfaceOp: 'append' })
    }
    for (const { todos } of events) if (todos) session.append('todo/write', { todos: todos.items })
  }

  /** The last output always has `stepEnded`. */
  async *#outputs(options) {
    const ctx = this.#ctx
    const { session } = this.#agent
    let stopSteering
    try {
      const call = await this.#opened
      const { position } = Journal.of(session)
      const step = {
        step: position.step,
        choice: toChoice(options),
        info: await describeModel(ctx.llm, options),
        workspace: toWorkspace(ctx, session),
        history: await toHistory(ctx, session, options.messages, position.turn),
        planningSection: serviceOf(ctx, this.#agent, 'planMode')?.section,
        goal: ctx.get('goals')?.get(this.#agent),
      }
      stopSteering = this.#forwardSteering(call, position)
      yield* call.work({ step }, 'stepEnded', ctx, this.#agent, options.signal)
    } catch ({ code = 'HOST_ERROR', message }) {
      const failure = { code: String(code), message }
      yield { stepEnded: { failure } }
    } finally {
      stopSteering?.()
    }
  }

  /** The message stays in DSH's inbox until the CLI takes it, and so is the next step if it cannot. */
  #forwardSteering(call, position) {
    const { ctx, inbox } = this.#agent
    let stopped
    const dispose = ctx.on('agent/inbox/inserted', async ({ message }) => {
      if (message.source.kind !== 'user' || !inbox.nextStep.some(({ id }) => id === message.id)) return
      // A change of plan mode, as by `/plan MESSAGE`, holds only from the next step.
      if (serviceOf(this.#ctx, this.#agent, 'planMode')?.get(this.#agent).pending !== undefined) return
      const steer = await toEntry(this.#ctx, message, position, position.turn).catch(() => {})
      this.#offered.set(message.id, message)
      if (steer && !stopped) call.send({ steer })
    })
    return () => {
      stopped = true
      dispose()
    }
  }
}
