// gRPC for the plugin. It follows services/common: run.py for addresses, rpc.py for metadata.
import { timingSafeEqual } from 'node:crypto'
import { addAbortListener } from 'node:events'
import { readFileSync, renameSync, rmSync, writeFileSync } from 'node:fs'
import { createRequire } from 'node:module'
import { dirname, join } from 'node:path'
import { setTimeout as sleep } from 'node:timers/promises'
import { promisify } from 'node:util'

const PATIENCE_MS = 4000
export const DEADLINE_MS = 10_000
const OPTIONS = {
  'grpc.max_receive_message_length': 256 * 2 ** 20,
  'grpc.enable_http_proxy': 0,
  'grpc.enable_retries': 0,
  'grpc.enable_channelz': 0,
  'grpc-node.flow_control_window': 2 ** 24,
  'grpc-node.max_session_memory': 1024,
}

const memberOf = (service) =>
  service === 'Checkpoints' ? 'project_ops' : service.replace(/(?<=.)[A-Z]/g, '_$&').toLowerCase()

/** A failure for the user. `status` is the name of a gRPC status. */
export class AllyError extends Error {
  constructor(status, code, message) {
    super(message)
    Object.assign(this, { status, code })
  }
}

export class Rpc {
  #grpc
  #contracts
  #run
  #clients = new Map()
  /** Services that were waited for in vain, and have not been seen since. */
  #missing = new Set()

  constructor({ modules, protos }, run) {
    const require = createRequire(join(modules, 'package.json'))
    const files = ['cli_manager', 'console', 'project_ops', 'router'].map((name) => `ally_protos/v1/${name}.proto`)
    const options = { includeDirs: [dirname(protos)], enums: String, longs: Number, oneofs: true, defaults: true }
    this.#grpc = require('@grpc/grpc-js')
    this.#contracts = this.#grpc.loadPackageDefinition(require('@grpc/proto-loader').loadSync(files, options)).ally.v1
    this.#run = run
  }

  /** Starts a call and returns its stream. An `optional` call does not wait for a service that is known to be down. */
  async open(service, method, { trace = '', args = [], options = [], callback, optional } = {}) {
    const metadata = new this.#grpc.Metadata()
    metadata.set('ally-secret', this.#run.secret)
    metadata.set('ally-trace', trace)
    const client = await this.#client(service, optional)
    return client[method](...args, metadata, ...options, ...(callback ? [callback] : []))
  }

  /** The method's `requestSerialize` and `responseDeserialize`. */
  codec(service, method) {
    return this.#contracts[service].service[method]
  }

  /** With a `signal` the call has no deadline, and lasts until that aborts. */
  ask(service, method, request, signal, more) {
    return new Promise((resolve, reject) => {
      const callback = (error, reply) =>
        error ? reject(signal?.reason ?? this.explain(error, service)) : resolve(reply)
      const options = signal ? [] : [{ deadline: Date.now() + DEADLINE_MS }]
      this.open(service, method, { args: [request], options, callback, ...more }).then(
        (call) => signal && addAbortListener(signal, () => call.cancel()),
        reject,
      )
    })
  }

  explain(error, service) {
    if (error.metadata === undefined) return error
    const status = this.#grpc.status[error.code]
    const [code] = error.metadata.get('ally-code')
    return code ? new AllyError(status, code, error.details) : this.#down(service)
  }

  /** Serves `{Service: {Method: handler}}` as the run's host. Returns what stops it. */
  async serve(services) {
    const server = new this.#grpc.Server(OPTIONS)
    for (const [name, handlers] of Object.entries(services)) {
      const guarded = Object.entries(handlers).map(([method, handler]) => [method, this.#guard(handler)])
      server.addService(this.#contracts[name].service, Object.fromEntries(guarded))
    }
    const bind = promisify(server.bindAsync.bind(server))
    const port = await bind('127.0.0.1:0', this.#grpc.ServerCredentials.createInsecure())
    const file = join(this.#run.folder, 'host')
    writeFileSync(`${file}.draft`, `127.0.0.1:${port} ${process.pid}`)
    renameSync(`${file}.draft`, file)
    return () => {
      rmSync(file, { force: true })
      server.forceShutdown()
    }
  }

  /** A unary handler maps a request to its reply; a streaming one is given the call. */
  #guard(handler) {
    const secret = Buffer.from(this.#run.secret)
    return async (call, reply) => {
      try {
        const given = Buffer.from(call.metadata.get('ally-secret')[0] ?? '')
        if (given.length !== secret.length || !timingSafeEqual(given, secret)) {
          throw new AllyError('UNAUTHENTICATED', 'UNAUTHENTICATED', "This call needs the run's secret.")
        }
        if (reply) reply(null, await handler(call.request))
        else await handler(call)
      } catch (error) {
        const metadata = new this.#grpc.Metadata()
        metadata.set('ally-code', String(error.code ?? 'HOST_ERROR'))
        const code = this.#grpc.status[error instanceof AllyError ? error.status : 'FAILED_PRECONDITION']
        const status = { code, details: error.message.slice(0, 2000), metadata }
        if (reply) reply(status)
        else call.emit('error', status)
      }
    }
  }

  async #client(service, optional) {
    const found = await this.#find(service, optional)
    const known = this.#clients.get(service)
    if (known?.found === found) return known.client
    known?.client.close()
    const insecure = this.#grpc.credentials.createInsecure()
    const client = new this.#contracts[service](found.split(' ')[0], insecure, OPTIONS)
    this.#clients.set(service, { found, client })
    return client
  }

  async #find(service, optional) {
    const patience = optional && this.#missing.has(service) ? 0 : PATIENCE_MS
    for (const deadline = Date.now() + patience; ; await sleep(10)) {
      try {
        const found = readFileSync(join(this.#run.folder, memberOf(service)), 'utf8')
        this.#missing.delete(service)
        return found
      } catch {
        // It is starting or restarting.
      }
      if (Date.now() >= deadline) break
    }
    this.#missing.add(service)
    throw this.#down(service)
  }

  #down(service) {
    const logs = join(this.#run.folder, '../../logs')
    const message = `Ally's ${memberOf(service)} service is not running. Try again; if it stays down, the cause is in ${logs}.`
    return new AllyError('UNAVAILABLE', 'SERVICE_DOWN', message)
  }
}
