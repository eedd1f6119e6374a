// Writes events to a gRPC stream, batching those that are produced in the same tick.
import { once } from 'node:events'

export class Outbox {
  #call
  #waiting = []

  constructor(call) {
    this.#call = call
  }

  send(event) {
    if (this.#waiting.push(event) === 1) setImmediate(() => this.flush())
  }

  flush() {
    if (this.#waiting.length && this.#call.writable) this.#call.write({ events: this.#waiting })
    this.#waiting = []
  }

  /** Resolves when a slow reader has caught up. Undefined if it is not behind. */
  backlog(signal) {
    return this.#call.writableNeedDrain ? once(this.#call, 'drain', { signal }) : undefined
  }

  end() {
    this.flush()
    this.#call.end()
  }
}
