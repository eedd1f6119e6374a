// Tells a turn of DSH's own harness in the same events as any other.
// Beside those it yields `printed`, a command's output, which is for the router alone.
import { OWN_HARNESS, clean, planIn, toUsage } from '../convert.js'

const MAX_OUTPUT = 4000
const KINDS = {
  bash: 'COMMAND',
  pwsh: 'COMMAND',
  write: 'EDIT',
  edit: 'EDIT',
  read: 'READ',
  read_image: 'READ',
  glob: 'READ',
  grep: 'READ',
}

export class OwnEvents {
  #started = false
  /** Those that are running, by call id. */
  #activities = new Map()
  #nextBlock = 0
  #half = ''
  /** Our block numbers by DSH's, for the model call that is streaming. */
  #blocks = new Map();

  *fromRequest({ provider, model }) {
    if (!this.#started) yield { started: { harness: OWN_HARNESS, harnessName: 'DSH', provider, model } }
    this.#started = true
  }

  *fromFrame({ type, chunk, outcome }) {
    if (type === 'start') {
      this.#blocks.clear()
      this.#half = ''
    } else if (outcome?.eventType === 'assistant/attempt') {
      // The call failed, so its text is not in the history. A retry would repeat it.
      for (const block of this.#blocks.values()) yield { text: { block, text: '', replace: true } }
    } else if (chunk?.type === 'reasoning-delta') yield { thinking: clean(chunk.text) }
    else if (chunk?.type === 'text-delta') {
      if (!this.#blocks.has(chunk.index)) this.#blocks.set(chunk.index, this.#nextBlock++)
      // A delta can end in the first half of a character, which must wait for its second.
      const text = this.#half + chunk.text
      this.#half = /[\ud800-\udbff]$/.test(text) ? text.at(-1) : ''
      yield { text: { block: this.#blocks.get(chunk.index), text: clean(this.#half ? text.slice(0, -1) : text) } }
    }
  }

  *fromLog({ type, data }) {
    if (type === 'assistant/message' && data.usage) {
      yield { spent: toUsage(data.usage) }
    } else if (type === 'todo/write') {
      yield { todos: { items: data.todos } }
    } else if (type === 'tool/call') {
      if (planIn(data)) yield { plan: planIn(data) }
      const activity = toActivity(data)
      this.#activities.set(activity.id, activity)
      yield { activity }
    } else if (type === 'tool/result' && this.#activities.has(data.message.toolCallId)) {
      const activity = this.#activities.get(data.message.toolCallId)
      this.#activities.delete(activity.id)
      const printed = activity.kind === 'KIND_COMMAND' && clean(data.message.content.map(({ text }) => text).join('\n'))
      yield { activity: { ...activity, ...toOutcome(activity, data.message), output: endOf(printed || '') } }
      if (printed !== false) yield { printed }
    }
  }
}

function endOf(printed) {
  const text = printed.replace(/\s*\[exit code: \d+\]$/, '')
  const left = text.length - MAX_OUTPUT
  return left > 0 ? clean(`[… ${left} characters left out]\n${text.slice(left)}`) : text
}

function toActivity({ callId, name, arguments: json }) {
  let input
  try {
    input = JSON.parse(json)
  } catch {
    // The tool will report the model's mistake.
  }
  const kind = `KIND_${KINDS[name] ?? 'OTHER'}`
  const subject = clean(
    String(input?.command ?? input?.file_path ?? input?.pattern ?? input?.taskId ?? input?.description ?? ''),
  )
  return { id: callId, kind, tool: name, subject, paths: kind === 'KIND_EDIT' && subject ? [subject] : [] }
}

function toOutcome({ kind }, { content, isError }) {
  // DSH's shell tools give the ending only as a last line of their text.
  const ending =
    kind === 'KIND_COMMAND' && /\[(?:exit code: (\d+)|timed out.*|killed.*)\]$/.exec(content.at(-1)?.text?.slice(-200))
  return {
    denied: content.some(({ text }) => text?.includes('[sandbox: file access denied under')),
    outcome: isError || ending ? 'OUTCOME_FAILED' : 'OUTCOME_SUCCEEDED',
    exitCode: ending?.[1] && Number(ending[1]),
  }
}
