// A turn that DSH's own harness runs. The router hears of it, and it goes on while that is down.
import { RouterCall } from './router-call.js'

/** We open the turn this much later than DSH does, so as not to slow its first model request. */
const HEAD_START_MS = 20
/** How long a tool may be held up by a router that hangs. */
const OPENING_MS = 5000
/** Over the router's own limit, in its checkpoint.py. */
const CHECKPOINT_MS = 130_000

export class OwnTurn {
  #rpc
  #tell
  #opening
  #opened
  #allowed
  #call
  /** Why the opening failed, if it did. */
  #failure
  /** All that the router needs, in case it restarts and must be told again. */
  #observed = []
  #sent = 0

  /** `opening` makes the router's `Opening`. */
  constructor(rpc, tell, opening) {
    this.#rpc = rpc
    this.#tell = tell
    this.#opening = opening
    setTimeout(() => this.open(), HEAD_START_MS)
  }

  /** Resolves to the router's `Opened`, or to nothing if that is down. It opens the turn once. */
  open() {
    return (this.#opened ??= this.#connect().catch((error) => void (this.#failure = error)))
  }

  /** Resolves once the files are saved for undo, or cannot be. */
  toolsAllowed() {
    const ask = () => this.#call?.exchange({ toolsWanted: {} }, 'toolsAllowed', this.#tell, CHECKPOINT_MS)
    return (this.#allowed ??= this.open()
      .then(ask)
      .catch(() => {}))
  }

  observe(events) {
    for (const event of events) {
      if (event.printed !== undefined) {
        this.#call?.send(event)
        continue
      }
      this.#tell([event])
      if (event.thinking !== undefined) continue
      this.#observed.push(event)
      // The router saves work as it happens. All else can wait, and so does not hold up the model.
      if (event.activity) this.#flush()
    }
  }

  /** Resolves to the `RouterCall` if the turn is to be checked. */
  async callToCheckOn() {
    // Only the terminal can ask for checks after a turn with no tools, so no other waits for the opening.
    const isWanted = this.#opening().check ?? this.#observed.some(({ activity }) => activity)
    if (!isWanted || !(await this.open())?.checks) return undefined
    this.#flush()
    return this.#call
  }

  async close(closing) {
    await this.open()
    if (closing.status === 'STATUS_ABORTED') this.#call?.send({ cancel: {} })
    await this.#allowed
    return this.#close(closing).catch(async (error) => {
      if (error.timedOut) throw error
      await this.#connect() // The router may have restarted.
      return this.#close(closing)
    })
  }

  async #connect() {
    const call = await RouterCall.open(this.#rpc, 'RunTurn', { optional: true })
    const opened = await call.exchange({ open: this.#opening() }, 'opened', this.#tell, OPENING_MS)
    call.follow(this.#tell)
    this.#call = call
    this.#sent = 0
    if (this.#observed.some(({ activity }) => activity)) this.#flush()
    return opened
  }

  async #close(closing) {
    if (!this.#call) throw this.#failure
    this.#flush()
    return this.#call.exchange({ close: closing }, 'result', this.#tell).finally(() => this.#call.end())
  }

  #flush() {
    if (this.#sent < this.#observed.length) this.#call?.send({ observed: { events: this.#observed.slice(this.#sent) } })
    this.#sent = this.#observed.length
  }
}
