// Reads from DSH's log which turn each message belongs to, and which harness ran each turn.
import { OWN_HARNESS, planIn, toFailure, toStatus } from './convert.js'
import { appendPluginRecord } from './dsh.js'

// Kept in DSH's log, not in our store, so that a fork inherits it and no eviction loses it.
const TURN_RECORD = 'plugin:harness-ally/turn'
const ROOTS_RECORD = 'plugin:harness-ally/roots'
const ACTIVITY_RECORD = 'plugin:harness-ally/activity'

const approvesPlan = ({ content }) => Boolean(content[0]?.text?.startsWith('Plan approved — plan mode exited'))

const journals = new WeakMap()

export class Journal {
  /** `TurnInfo`s, oldest first. */
  turns = []
  /** `{turn, step, interrupted}` by message id. */
  positions = new Map()
  /** Ally has had a hand in this session. */
  ours = false
  /** Where the session is now. */
  position = { turn: 0, step: 0 }
  /** The folders that the user has added to the workspace. */
  addedRoots = []
  /** The newest plan that was put to the user, and the newest to-do list. */
  plan = ''
  planApproved = false
  todos = []
  /** By turn, and then by id: the tools that DSH did not run itself. */
  activities = new Map()
  #read = 0

  /** The journal of a live session, brought up to date. */
  static of(session) {
    if (!journals.has(session)) journals.set(session, new Journal())
    const journal = journals.get(session)
    return journal.add(session.snapshotEvents(journal.#read))
  }

  static record(session, turn, harness) {
    appendPluginRecord(session, TURN_RECORD, { turn, harness, session: session.id })
  }

  /** A read or an edit is left out unless it failed. The changed files tell of the edits. */
  static recordActivity(session, { id, kind, tool, subject, outcome, exitCode = 0, output, delegate }) {
    const isRoutine = ['KIND_READ', 'KIND_EDIT'].includes(kind) && !delegate
    if (isRoutine && ['OUTCOME_RUNNING', 'OUTCOME_SUCCEEDED'].includes(outcome)) return
    appendPluginRecord(session, ACTIVITY_RECORD, { id, kind, tool, subject, outcome, exitCode, output, delegate })
  }

  static addRoots(session, roots) {
    const added = roots.filter((root) => !Journal.of(session).addedRoots.includes(root))
    if (added.length) appendPluginRecord(session, ROOTS_RECORD, { roots: added })
  }

  add(events) {
    for (const { type, data } of events) {
      const current = this.turns.at(-1)
      if (type === 'turn/start') {
        this.turns.push({ turn: data.turn, harness: OWN_HARNESS })
        this.position = { turn: data.turn, step: 0 }
      } else if (type === 'step/start') this.position = data
      else if (type === 'turn/end')
        Object.assign(current, { status: toStatus(data.reason), failureCode: toFailure(data.reason)?.code })
      else if (type === ROOTS_RECORD) this.addedRoots.push(...data.roots)
      else if (type === ACTIVITY_RECORD) this.#addActivity(data)
      else if (type === 'todo/write') this.todos = data.todos
      else if (type === 'tool/call' && planIn(data)) Object.assign(this, { plan: planIn(data), planApproved: false })
      else if (type === TURN_RECORD) {
        Object.assign(current, data)
        this.ours = true
      } else {
        if (type === 'tool/result') this.planApproved ||= approvesPlan(data.message)
        if (type === 'assistant/message') current.model = data.message.source?.model
        // DSH records a message again when it prunes it, which must not move it to a later turn.
        const id = type === 'user/message' ? data.id : data?.message?.id
        if (id && !this.positions.has(id)) this.positions.set(id, { ...this.position, interrupted: data.interrupted })
      }
    }
    this.#read += events.length
    return this
  }

  #addActivity(activity) {
    const { turn, step } = this.position
    if (!this.activities.has(turn)) this.activities.set(turn, new Map())
    this.activities.get(turn).set(`${step} ${activity.id}`, activity)
  }
}
