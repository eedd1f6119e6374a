import assert from 'node:assert/strict'
import { test } from 'node:test'

import { Chunks } from '../../deploy/plugin/loop/chunks.js'

const text = (block, words, replace = false) => ({ text: { block, text: words, replace } })
const command = (outcome, more) => ({ activity: { id: '1', tool: 'Bash', subject: 'make', outcome, ...more } })
const FAILURE = { code: 'AUTH', message: 'No such key' }

function play(events, ended = {}) {
  const chunks = [...new Chunks().from(events, ended)]
  const blocks = chunks.filter(({ type }) => type === 'block-end').sort((a, b) => a.index - b.index)
  return { chunks, blocks: blocks.map(({ block }) => block), reason: chunks.at(-1).reason }
}

test('activity is reasoning, and the end of a tool takes the place of its start', () => {
  const started = { started: { harnessName: 'Codex', model: 'm1' } }
  const { blocks } = play([
    started,
    command('OUTCOME_RUNNING'),
    command('OUTCOME_FAILED', { exitCode: 2 }),
    text(0, 'No.'),
  ])
  assert.deepEqual(blocks, [
    { type: 'reasoning', text: 'Codex · m1\n\n✗ Bash make (failed with 2)' },
    { type: 'text', text: 'No.' },
  ])
})

test('what a tool named stays text', () => {
  const { blocks } = play([command('OUTCOME_SUCCEEDED', { subject: 'echo `a`\n[b](c)' }), { notice: '*d*' }])
  assert.equal(blocks[0].text, '✓ Bash `` echo `a` ⏎ [b](c) ``\n\n`*d*`')
})

test('a replaced passage is recorded as it ends, and a withdrawn one is no empty text', () => {
  const { blocks } = play([text(0, 'Hal'), text(1, 'Oops'), text(0, 'Whole', true), text(1, '', true)])
  assert.deepEqual(blocks, [
    { type: 'text', text: 'Whole' },
    { type: 'reasoning', text: '(withdrawn)' },
  ])
})

test('a failure is an error finish only if DSH would lose no words by it', () => {
  assert.deepEqual(play([], { failure: FAILURE }).reason, { kind: 'error', failure: FAILURE })
  assert.deepEqual(play([text(0, 'Some')], { failure: FAILURE }).reason, { kind: 'stop' })
})

test("DSH's meter gets the one sample", () => {
  const { chunks } = play([], { meter: { input: 1, output: 2, cacheRead: 3, cacheWrite: 4 } })
  assert.deepEqual(chunks[0].usage, { inputTokens: 1, outputTokens: 2, cacheReadTokens: 3, cacheWriteTokens: 4 })
})
