// Joins the turns in DSH's log with the steps in our store.
import { nameOf } from '../convert.js'
import { FIRST_TASK_STEP } from '../step.js'

const BUCKETS = ['input', 'cacheRead', 'cacheWrite', 'output']

/** By turn number. A turn whose steps are no longer stored keeps its harness and model. */
export function toBadges(turns, dispatches) {
  const steps = Map.groupBy(dispatches, ({ session, turn }) => `${session}/${turn}`)
  return Object.fromEntries(
    turns.map(({ turn, session, harness, model }) => [turn, { harness, model, ...toDetails(steps.get(`${session}/${turn}`)) }]),
  )
}

export function totalOf(rows) {
  return Object.fromEntries(BUCKETS.map((bucket) => [bucket, rows.reduce((sum, { usage }) => sum + (usage?.[bucket] ?? 0), 0)]))
}

function toDetails(steps) {
  if (!steps) return {}
  const [{ model, lane, laneReason }] = steps
  const all = (part) => steps.flatMap(({ work }) => work?.[part] ?? [])
  return {
    model,
    lane: lane === 'LANE_MODE_UNSPECIFIED' ? undefined : nameOf('LANE_MODE', lane),
    reason: laneReason,
    verification: steps.findLast(({ step }) => step < FIRST_TASK_STEP)?.verification,
    usage: totalOf(steps),
    unfinished: steps.some(({ status }) => status !== 'STATUS_COMPLETED'),
    files: [...new Set(all('files'))],
    commands: all('commands'),
    failures: all('failures'),
  }
}
