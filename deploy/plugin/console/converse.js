// One Console.Converse call: a prompt in, the turn's events out, and DSH's questions in between.
import { randomUUID } from 'node:crypto'
import { addAbortListener } from 'node:events'
import { toFailure } from '../convert.js'
import { UserQuestionError, createUserMessage } from '../dsh.js'
import { Journal } from '../journal.js'
import { answerApproval } from '../loop/own-approvals.js'
import { leaveIfUnasked } from '../loop/planning.js'
import { Outbox } from '../outbox.js'
import { fromAnswer, fromItem, isPlanReview } from '../questions.js'
import { AllyError } from '../rpc.js'
import { agentOf } from '../setting.js'

/** In characters. As in the router's link.py, it is far more than a model says in a turn. */
const MAX_UNREAD = 64 * 2 ** 20
const UNANSWERED_PLAN = 'The plan was not approved. To have it carried out, ask for that'

export async function converse(ctx, turns, call) {
  const { feed } = turns
  const inputs = call.iterator({ destroyOnReturn: false })
  const { prompt } = (await inputs.next()).value ?? {}
  const agent = agentOf(ctx, prompt?.session)
  const message = await toMessage(ctx, prompt)
  // DSH may be in a turn that it opened by itself.
  await agent.whenIdle()
  await turns.closed(agent.session)
  if (call.cancelled) return
  const earlier = Journal.of(agent.session).position.turn

  const outbox = new Outbox(call)
  const awaited = new Map()
  const ask = (question, signal) =>
    new Promise((resolve) => {
      const id = randomUUID()
      awaited.set(id, resolve)
      if (signal) addAbortListener(signal, () => resolve({}))
      outbox.send({ question: { ...question, id } })
    })
  const { promise: ended, resolve: end } = Promise.withResolvers()
  const stop = () => agent.cancel({ kind: 'user' })
  let unread = 0
  call.on('drain', () => (unread = 0))
  const forward = (event) => {
    if (event.result) return event.result.turn > earlier && end(event)
    if (unread > MAX_UNREAD) return
    outbox.send(event)
    if (call.writableNeedDrain) unread += (event.text?.text ?? event.thinking ?? '').length
    if (unread <= MAX_UNREAD) return
    outbox.send({ notice: 'The turn was stopped, as the terminal was not reading it.' })
    stop()
  }

  let planUnanswered = false
  const disposers = answerQuestions(ctx, agent, ask, () => (planUnanswered = true))
  feed.on(agent.id, forward)
  call.on('cancelled', stop)
  turns.checkWishes.set(agent.session, prompt.check)
  agent.followup(message)
  ;(async () => {
    for await (const { answer, cancel } of inputs) {
      if (cancel) stop()
      else awaited.get(answer?.id)?.(answer)
    }
  })().catch(() => {})

  const result = await ended
  turns.checkWishes.delete(agent.session)
  if (planUnanswered)
    forward({
      notice: `${UNANSWERED_PLAN}${leaveIfUnasked(agent.session) ? '' : ' after /plan off, or with --no-plan'}.`,
    })
  call.off('cancelled', stop)
  feed.off(agent.id, forward)
  for (const dispose of disposers) dispose()
  for (const unanswered of awaited.values()) unanswered({})
  await ctx.sessions.flush(agent.session).catch((error) => {
    Object.assign(result.result, { status: 'STATUS_ERROR', failure: toFailure({ kind: 'error', error }) })
  })
  outbox.send(result)
  outbox.end()
}

async function toMessage(ctx, { text, images }) {
  const attachments = images.length ? await ctx.attachments.saveImages(images).catch(refuseImages) : []
  const content = [{ type: 'text', text }, ...attachments.map((attachment) => ({ type: 'image', attachment }))]
  return createUserMessage({ content, source: { kind: 'user' } })
}

function refuseImages({ code, message }) {
  throw new AllyError('INVALID_ARGUMENT', code, `${message} Attach fewer or smaller images; see docs/limits.md.`)
}

function answerQuestions(ctx, agent, ask, onUnansweredPlan) {
  return [
    agent.ctx.on('approval/request', (request) => answerApproval(ctx, agent, request)),
    agent.ctx.on('user-questions/request', async ({ questions, signal }) => {
      const answers = []
      for (const item of questions) {
        answers.push(fromAnswer(item, await ask(fromItem(item), signal)))
        signal?.throwIfAborted()
      }
      // DSH would take silence for "keep planning", and its agent would plan for ever.
      if (questions.some(isPlanReview) && !answers[0].selected.length && !answers[0].custom) {
        onUnansweredPlan()
        throw new UserQuestionError('Nobody answered.', 'ASK_CANCELLED')
      }
      return { answers }
    }),
  ]
}
