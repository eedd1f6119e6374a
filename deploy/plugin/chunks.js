// Turns the events of a step into the chunks of one DSH model call.
import { fromUsage } from './convert.js'

const MARKS = { OUTCOME_RUNNING: '▸', OUTCOME_SUCCEEDED: '✓', OUTCOME_FAILED: '✗', OUTCOME_DECLINED: '⊘' }

export class Chunks {
  #blocks = 0
  /** The open reasoning block: `{index, text, thinking}`. */
  #reasoning
  /** `{index, text}` by the router's block number. They stay open, as they may yet be replaced. */
  #texts = new Map()
  #lastStarted;

  *from(event) {
    const { started, text, thinking, notice, activity, result } = event
    if (started) yield* this.#line(`${started.harnessName} · ${started.model}`)
    else if (text) yield* this.#text(text)
    else if (thinking) yield* this.#reason(thinking, true)
    else if (event.kind === 'thinking') yield* this.#line('Thinking…')
    else if (notice) yield* this.#line(notice)
    else if (activity) yield* this.#activity(activity)
    else if (result) yield* this.#finish(result)
  }

  *#activity({ id, tool, subject, outcome, exitCode }) {
    const ending = `${MARKS[outcome]}${exitCode ? ` exit ${exitCode}` : ''}`
    if (this.#reasoning && this.#lastStarted === id) {
      if (outcome !== 'OUTCOME_RUNNING') yield* this.#append(` ${ending}`)
      return
    }
    const running = outcome === 'OUTCOME_RUNNING'
    yield* this.#line(`${MARKS.OUTCOME_RUNNING} ${tool}${subject && ` ${asCode(subject)}`}${running ? '' : ` ${ending}`}`)
    this.#lastStarted = id
  }

  #line(text) {
    return this.#reason(text, false)
  }

  *#reason(text, thinking) {
    this.#lastStarted = undefined
    if (this.#reasoning) {
      if (!(thinking && this.#reasoning.thinking)) text = `\n\n${text}`
    } else {
      this.#reasoning = { index: this.#blocks++, text: '' }
      yield { type: 'block-start', index: this.#reasoning.index, blockType: 'reasoning' }
    }
    this.#reasoning.thinking = thinking
    yield* this.#append(text)
  }

  *#append(text) {
    this.#reasoning.text += text
    yield { type: 'reasoning-delta', index: this.#reasoning.index, text }
  }

  *#closeReasoning() {
    if (!this.#reasoning) return
    yield { type: 'block-end', index: this.#reasoning.index, block: { type: 'reasoning', text: this.#reasoning.text } }
    this.#reasoning = undefined
  }

  *#text({ block, text, replace }) {
    if (!this.#texts.has(block)) {
      yield* this.#closeReasoning()
      this.#texts.set(block, { index: this.#blocks, text: '' })
      yield { type: 'block-start', index: this.#blocks++, blockType: 'text' }
    }
    const open = this.#texts.get(block)
    if (!replace || !open.text) yield { type: 'text-delta', index: open.index, text }
    open.text = replace ? text : open.text + text
  }

  *#finish({ status, failure, meter }) {
    yield* this.#closeReasoning()
    for (const { index, text } of this.#texts.values()) {
      // Providers refuse an empty text block in a later request.
      const block = text.trim() ? { type: 'text', text } : { type: 'reasoning', text: '(withdrawn)' }
      yield { type: 'block-end', index, block }
    }
    if (meter) yield { type: 'usage', usage: fromUsage(meter) }
    // After an error finish DSH would forget all that was said. `Turns` fails the turn instead.
    const said = [...this.#texts.values()].some(({ text }) => text.trim())
    const kind = status === 'STATUS_COMPLETED' || said ? 'stop' : 'error'
    yield { type: 'finish', reason: kind === 'stop' ? { kind } : { kind, failure: { code: failure.code, message: failure.message } } }
  }
}

/** Reasoning is drawn as Markdown, and a command must stay text. */
function asCode(text) {
  const longest = Math.max(0, ...(text.match(/`+/g) ?? []).map((run) => run.length))
  const fence = '`'.repeat(longest + 1)
  return [fence, text.replace(/\s*\n\s*/g, ' ⏎ '), fence].join(longest ? ' ' : '')
}
