// Tells a turn of DSH's own harness in the same events as any other.
import { clean, toUsage } from './convert.js'

const KINDS = { bash: 'COMMAND', pwsh: 'COMMAND', write: 'EDIT', edit: 'EDIT', read: 'READ', read_image: 'READ', glob: 'READ', grep: 'READ' }

export class OwnTurn {
  startedMs = Date.now()
  /** By call id. */
  activities = new Map()
  usage = { input: 0, output: 0, cacheRead: 0, cacheWrite: 0 }
  #texts = []
  /** Our block numbers by DSH's, for the model call that is streaming. */
  #blocks = new Map()

  get text() {
    return this.#texts.filter(Boolean).join('\n\n')
  }

  *fromFrame({ type, chunk, outcome }) {
    if (type === 'start') this.#blocks.clear()
    else if (outcome?.eventType === 'assistant/attempt') {
      // The call failed, so its text is not in the history. A retry would repeat it.
      for (const block of this.#blocks.values()) {
        this.#texts[block] = ''
        yield { text: { block, text: '', replace: true } }
      }
    } else if (chunk?.type === 'reasoning-delta') yield { thinking: clean(chunk.text) }
    else if (chunk?.type === 'text-delta') {
      if (!this.#blocks.has(chunk.index)) this.#blocks.set(chunk.index, this.#texts.push('') - 1)
      const block = this.#blocks.get(chunk.index)
      this.#texts[block] += chunk.text
      yield { text: { block, text: clean(chunk.text) } }
    }
  }

  *fromLog({ type, data }) {
    if (type === 'assistant/message' && data.usage) {
      for (const [bucket, count] of Object.entries(toUsage(data.usage))) this.usage[bucket] += count
    } else if (type === 'tool/call') {
      this.activities.set(data.callId, toActivity(data))
      yield { activity: { ...this.activities.get(data.callId) } }
    } else if (type === 'tool/result' && this.activities.has(data.message.toolCallId)) {
      const activity = this.activities.get(data.message.toolCallId)
      yield { activity: Object.assign(activity, toOutcome(activity, data.message)) }
    }
  }
}

function toActivity({ callId, name, arguments: json }) {
  let input
  try {
    input = JSON.parse(json)
  } catch {} // The tool will report the model's mistake.
  const kind = `KIND_${KINDS[name] ?? 'OTHER'}`
  const subject = clean(String(input?.command ?? input?.file_path ?? input?.pattern ?? input?.taskId ?? input?.description ?? ''))
  return { id: callId, kind, tool: name, subject, paths: kind === 'KIND_EDIT' && subject ? [subject] : [] }
}

function toOutcome({ kind }, { content, isError }) {
  // DSH's shell tools give the ending only as a last line of their text.
  const ending = kind === 'KIND_COMMAND' && /\[(?:exit code: (\d+)|timed out.*|killed.*)\]$/.exec(content.at(-1)?.text?.slice(-200))
  return { outcome: isError || ending ? 'OUTCOME_FAILED' : 'OUTCOME_SUCCEEDED', exitCode: ending?.[1] && Number(ending[1]) }
}
