// Host.StreamModel: one call to DSH's provider adapter, for a CLI.
import { randomUUID } from 'node:crypto'
import { clean, fromChoice, fromMessage, toBlock, toUsage } from '../convert.js'
import { BlockAssembler } from '../dsh.js'
import { streamCounted } from '../loop/side-calls.js'
import { Outbox } from '../outbox.js'
import { AllyError } from '../rpc.js'
import { untangled } from '../think-tags.js'

const STOP_REASONS = {
  stop: 'DONE',
  'tool-calls': 'TOOL_CALLS',
  'max-tokens': 'MAX_TOKENS',
  error: 'ERROR',
  aborted: 'ABORTED',
}
const NO_FINISH = {
  kind: 'error',
  failure: { code: 'TRANSPORT', message: "The provider's stream ended without a finish." },
}

// The messages of recent requests, so that the next need only send what it adds.
const histories = new Map()
const MAX_HISTORIES = 32

export async function streamModel(ctx, call) {
  const earlier = recall(call.request)
  const abort = new AbortController()
  call.on('cancelled', () => abort.abort())
  const outbox = new Outbox(call)
  const reply = new BlockAssembler()
  let finish = NO_FINISH
  let history
  try {
    const options = await toOptions(ctx, call.request, earlier)
    history = remember(options)
    for await (const chunk of untangled(streamCounted(ctx, { ...options, signal: abort.signal }))) {
      reply.push(chunk)
      if (chunk.type === 'text-delta') outbox.send({ index: chunk.index, text: clean(chunk.text) })
      else if (chunk.type === 'reasoning-delta') outbox.send({ index: chunk.index, reasoning: clean(chunk.text) })
      else if (chunk.type === 'finish') finish = chunk.reason
      const backlog = outbox.backlog(abort.signal)
      if (backlog) await backlog
    }
  } catch (error) {
    finish = { kind: 'error', failure: { code: String(error.code ?? 'HOST_ERROR'), message: error.message } }
  }
  const { kind, failure } = finish
  outbox.send({
    finish: {
      reason: `STOP_REASON_${STOP_REASONS[kind]}`,
      content: failure ? [] : reply.blocks().map((block) => toBlock(block)),
      replayJson: failure ? '' : JSON.stringify(reply.replayState),
      usage: reply.usage && toUsage(reply.usage),
      failure,
      history,
      retryAfterMs: failure?.providerRetryAfterMs,
    },
  })
  outbox.end()
}

function remember({ provider, model, messages }) {
  const name = randomUUID()
  histories.set(name, { provider, model, messages })
  if (histories.size > MAX_HISTORIES) histories.delete(histories.keys().next().value)
  return name
}

function recall({ history, kept, choice }) {
  const known = histories.get(history)
  histories.delete(history)
  if (!kept) return []
  if (known?.provider === choice.provider && known.model === choice.model) return known.messages.slice(0, kept)
  throw new AllyError('NOT_FOUND', 'HISTORY_FORGOTTEN', 'Send the whole history.')
}

/** A bad image stays in a CLI's history, so it must not fail the call. A full disk does. */
async function toImageBlock(ctx, { data, mediaType }) {
  try {
    return { type: 'image', attachment: await ctx.attachments.saveImage({ data, mediaType }) }
  } catch (error) {
    if (!/IMAGE/.test(error.code)) throw error
    return { type: 'text', text: `[Image omitted: ${error.message}]` }
  }
}

async function toOptions(ctx, { session, choice, system, tools, messages }, earlier) {
  const images = new Map()
  for (const { content } of messages) {
    for (const { image } of content) {
      if (image) images.set(image, await toImageBlock(ctx, image))
    }
  }
  return {
    ...fromChoice(choice),
    sessionId: session,
    ...(system && { system }),
    tools: tools.map(({ name, description, schemaJson }) => ({
      name,
      description,
      parameters: JSON.parse(schemaJson),
    })),
    messages: [...earlier, ...messages.map((message) => fromMessage(message, choice, images))],
  }
}
