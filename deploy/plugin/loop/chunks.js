// Turns the events of a step into the chunks of one DSH model call.
import { fromUsage } from '../convert.js'

const MARKS = { OUTCOME_RUNNING: '▸', OUTCOME_SUCCEEDED: '✓', OUTCOME_FAILED: '✗', OUTCOME_DECLINED: '⊘' }
/** Keys a paragraph that is shown only while the block streams. */
const PASSING = Symbol()

export class Chunks {
  #blocks = 0
  /** The open reasoning block: `{index, paragraphs, thought}`. `thought` keys a paragraph that is still growing. */
  #reasoning
  /** `{index, text}` by the router's block number. They stay open, as they may yet be replaced. */
  #texts = new Map();

  *from(events, stepEnded) {
    for (const event of events) yield* this.#event(event)
    if (stepEnded) yield* this.#finish(stepEnded)
  }

  *#event(event) {
    const { started, text, thinking, notice, activity } = event
    if (started) yield* this.#line(`${started.harnessName} · ${started.model}`)
    else if (text) yield* this.#text(text)
    else if (thinking) yield* this.#think(thinking)
    else if (event.kind === 'thinking' && this.#reasoning) yield* this.#line('Thinking…', PASSING)
    else if (notice) yield* this.#line(asText(notice))
    else if (activity) yield* this.#activity(activity)
  }

  *#activity({ id, tool, subject, outcome, exitCode }) {
    const words = [MARKS[outcome], asText(tool), subject && asText(subject), exitCode && `(failed with ${exitCode})`]
    yield* this.#line(words.filter(Boolean).join(' '), id)
  }

  /** While it streams, DSH previews the newest paragraph whose first line has ended. */
  *#line(text, key = Symbol()) {
    yield* this.#paragraph(`${text}\n`, key)
  }

  *#think(text) {
    if (!this.#reasoning?.thought) return yield* this.#paragraph(text, Symbol(), true)
    const { index, paragraphs, thought } = this.#reasoning
    paragraphs.set(thought, paragraphs.get(thought) + text)
    yield { type: 'reasoning-delta', index, text }
  }

  /** Streams a new paragraph. In the finished block it replaces an earlier one with that key. */
  *#paragraph(text, key, thinking = false) {
    const gap = !this.#reasoning ? '' : this.#reasoning.thought ? '\n\n' : '\n'
    if (!this.#reasoning) {
      this.#reasoning = { index: this.#blocks++, paragraphs: new Map() }
      yield { type: 'block-start', index: this.#reasoning.index, blockType: 'reasoning' }
    }
    this.#reasoning.paragraphs.set(key, text)
    this.#reasoning.thought = thinking && key
    yield { type: 'reasoning-delta', index: this.#reasoning.index, text: gap + text }
  }

  *#closeReasoning() {
    if (!this.#reasoning) return
    const { index, paragraphs } = this.#reasoning
    paragraphs.delete(PASSING)
    const text = [...paragraphs.values()].map((paragraph) => paragraph.trimEnd()).join('\n\n')
    yield { type: 'block-end', index, block: { type: 'reasoning', text } }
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

  *#finish({ failure, meter, calls = [] }) {
    yield* this.#closeReasoning()
    for (const { index, text } of this.#texts.values()) {
      // Providers refuse an empty text block in a later request.
      const block = text.trim() ? { type: 'text', text } : { type: 'reasoning', text: '(withdrawn)' }
      yield { type: 'block-end', index, block }
    }
    for (const { id, name, argumentsJson } of calls) {
      yield { type: 'block-start', index: this.#blocks, blockType: 'tool-call' }
      yield {
        type: 'block-end',
        index: this.#blocks++,
        block: { type: 'tool-call', id, name, arguments: argumentsJson },
      }
    }
    if (meter) yield { type: 'usage', usage: fromUsage(meter) }
    // After an error finish DSH would forget all that was said. `Turns` fails the turn instead.
    const said = [...this.#texts.values()].some(({ text }) => text.trim())
    const failed = failure && !said && { kind: 'error', failure: { code: failure.code, message: failure.message } }
    yield { type: 'finish', reason: failed || { kind: calls.length ? 'tool-calls' : 'stop' } }
  }
}

/** Reasoning is drawn as Markdown, and what a tool or file named must stay text. */
function asText(text) {
  return /[\\`*[<~$&|\n]|\b_|_\b/.test(text) ? asCode(text) : text
}

function asCode(text) {
  const longest = Math.max(0, ...(text.match(/`+/g) ?? []).map((run) => run.length))
  const fence = '`'.repeat(longest + 1)
  return [fence, text.replace(/\s*\n\s*/g, ' ⏎ '), fence].join(longest ? ' ' : '')
}
