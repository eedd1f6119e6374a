// The repairs that the bridge makes for a CLI, for the model calls of DSH's own harness.
import { untangled } from '../think-tags.js'
import { streamCounted } from './side-calls.js'

const BREAK = { type: 'text', text: '\n\n' }

/** `next` makes the call as it is. */
export function streamRepaired(ctx, options, next) {
  if (options.provider === 'deepseek-official') return next()
  const messages = alternating(options.messages)
  return untangled(messages.length < options.messages.length ? streamCounted(ctx, { ...options, messages }) : next())
}

/** The templates of some local models refuse two user messages in a row. */
function alternating(messages) {
  const joined = []
  for (const message of messages) {
    const last = joined.at(-1)
    if (message.role !== 'user' || last?.role !== 'user') joined.push(message)
    else joined[joined.length - 1] = { ...last, content: [...last.content, BREAK, ...message.content] }
  }
  return joined
}
