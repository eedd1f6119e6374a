// One two-way call to the router: a turn, or a delegation.
import { addAbortListener } from 'node:events'
import { randomUUID } from 'node:crypto'
import { PassThrough } from 'node:stream'
import { ask } from '../questions.js'
import { AllyError, DEADLINE_MS } from '../rpc.js'

export class RouterCall {
  /** By call, while it has a CLI at work: `{agent, name}`. */
  static #working = new Map()
  #rpc
  #call
  #outputs
  /** Why the call ended early, if it did. It has `timedOut` if the router hung. */
  #failure
  #timedOut = false

  static async open(rpc, method, options) {
    return new RouterCall(rpc, await rpc.open('Router', method, { trace: randomUUID().slice(0, 13), ...options }))
  }

  /** The names of the CLIs that are at work for `agent`. */
  static working(agent) {
    return [...new Set([...RouterCall.#working.values()].filter((it) => it.agent === agent).map(({ name }) => name))]
  }

  constructor(rpc, call) {
    this.#rpc = rpc
    this.#call = call.on('error', () => {}) // Whoever reads next is told.
    this.#outputs = call[Symbol.asyncIterator]()
  }

  send(input) {
    if (this.#call.writable) this.#call.write(input)
  }

  /** From now on `onEvents` gets each event as it comes, and not only during an exchange. */
  follow(onEvents) {
    const outputs = this.#outputs
    const milestones = new PassThrough({ objectMode: true }).on('error', () => {})
    this.#outputs = milestones[Symbol.asyncIterator]()
    const read = async () => {
      for await (const output of outputs) {
        onEvents(output.events)
        if (output.milestone) milestones.write({ ...output, events: [] })
      }
      milestones.end()
    }
    read().catch((error) => milestones.destroy(error))
  }

  /** Sends an input that the router answers at once, and returns the `milestone` that it reaches. */
  async exchange(input, milestone, onEvents, limitMs = DEADLINE_MS) {
    const deadline = this.#hangUpIn(limitMs)
    try {
      this.send(input)
      for await (const output of this.#until(milestone)) {
        onEvents(output.events)
        if (output[milestone]) return output[milestone]
      }
    } finally {
      clearTimeout(deadline)
    }
  }

  /**
   * Sends an input that puts a CLI to work, and yields the outputs up to `milestone`.
   * Questions go to the user of `agent`, and `signal` stops the CLI.
   */
  async *work(input, milestone, ctx, agent, signal) {
    signal.throwIfAborted()
    const over = new AbortController()
    let deadline, reached
    const stopping = addAbortListener(signal, () => {
      this.send({ cancel: {} })
      deadline = this.#hangUpIn(DEADLINE_MS)
    })
    try {
      this.send(input)
      for await (const output of this.#until(milestone)) {
        for (const { started, question } of output.events) {
          if (started) RouterCall.#working.set(this, { agent, name: started.harnessName })
          if (!question) continue
          ask(ctx, agent, question, AbortSignal.any([signal, over.signal])).then((answer) => this.send({ answer }))
        }
        reached = output[milestone]
        yield { ...output, events: output.events.filter(({ question }) => !question) }
      }
    } finally {
      if (!reached) this.send({ cancel: {} }) // Nobody is listening to the CLI any more.
      RouterCall.#working.delete(this)
      stopping[Symbol.dispose]()
      clearTimeout(deadline)
      over.abort()
    }
  }

  end() {
    this.#call.end()
    this.#outputs.next().catch(() => {}) // The call is released only once it has been read to its end.
  }

  async *#until(milestone) {
    for (;;) {
      if (this.#failure) throw this.#failure
      const { value: output } = await this.#outputs.next().catch((error) => {
        throw (this.#failure = Object.assign(this.#rpc.explain(error, 'Router'), { timedOut: this.#timedOut }))
      })
      if (!output)
        throw new AllyError('INTERNAL', 'NO_RESULT', "Ally's router ended the turn without a result. Try again.")
      yield output
      if (output[milestone]) return
    }
  }

  /** In case the router hangs. */
  #hangUpIn(limitMs) {
    const hangUp = () => {
      this.#timedOut = true
      this.#call.cancel()
    }
    return setTimeout(hangUp, limitMs).unref()
  }
}
