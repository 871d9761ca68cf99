// An individuals control chart of defects per batch, one for each device. It assumes batches of about equal size.
import type { AgentContext, JsonObject } from 'andon/sdk'
import { mean } from 'simple-statistics'

interface Settings {
  baseline_batches: number
  /** A name. Changing it starts a new baseline, as after a change to the process. */
  baseline: string | number
}

interface Chart {
  name: Settings['baseline']
  baseline: number[]
  /** The latest batches after the baseline. */
  recent: number[]
  /** The latest outputs by `idempotencyKey`, so that a repeated run counts once. */
  answers: [key: string, answer: JsonObject][]
}

/** The mean range of two normal samples, in standard deviations. */
const D2 = 1.128
/** This many batches in a row above the centre line are a drift. */
const RUN_LENGTH = 8
const MAX_CACHED_OUTPUTS = 128

const roundValue = (value: number): number => Number(value.toFixed(2))

function evaluateChart({ baseline, recent }: Chart, defects: number): JsonObject {
  const centre = mean(baseline)
  const movingRange = mean(baseline.slice(1).map((count, index) => Math.abs(count - baseline[index]!)))
  // The lower bound is the Poisson deviation, in case the baseline has less variation by chance.
  const sigma = Math.max(movingRange / D2, Math.sqrt(Math.max(centre, 1 / baseline.length)))
  const limits = { defects, centre: roundValue(centre), upper_limit: roundValue(centre + 3 * sigma) }
  if (defects > limits.upper_limit) {
    return { status: 'spike', ...limits, summary: `${defects} defects, above the limit of ${limits.upper_limit}.` }
  }
  if (recent.length === RUN_LENGTH && recent.every((count) => count > centre)) {
    const summary = `${RUN_LENGTH} batches in a row had more defects than the usual ${limits.centre}.`
    return { status: 'drift', ...limits, summary }
  }
  return { status: 'stable', ...limits, summary: 'The defect rate is under control.' }
}

function addPoint(chart: Chart, defects: number, baselineSize: number): JsonObject {
  if (chart.baseline.length < baselineSize) {
    const summary = `Learning the baseline: batch ${chart.baseline.push(defects)} of ${baselineSize}.`
    return { status: 'learning', defects, summary }
  }
  chart.recent = [...chart.recent, defects].slice(-RUN_LENGTH)
  return evaluateChart(chart, defects)
}

async function recordBatch(context: AgentContext, defects: number): Promise<JsonObject> {
  const { agentConfig, batch, idempotencyKey, state } = context
  const { baseline: name, baseline_batches: baselineSize } = agentConfig as unknown as Settings
  const key = `chart:${batch?.device ?? ''}`.slice(0, 256)
  const stored = (await state.get(key)) as Chart | undefined
  const chart: Chart = stored?.name === name ? stored : { name, baseline: [], recent: [], answers: [] }
  const cached = chart.answers.find(([run]) => run === idempotencyKey)
  if (cached) return cached[1]

  const output = addPoint(chart, defects, baselineSize)
  chart.answers = [...chart.answers.slice(1 - MAX_CACHED_OUTPUTS), [idempotencyKey, output]]
  await state.set(key, chart)
  return output
}

// Serializes the updates, since concurrent runs would overwrite each other's points.
let queue: Promise<unknown> = Promise.resolve()

export async function run(context: AgentContext): Promise<JsonObject> {
  const { by_class: classes } = await context.detections.summary()
  const ignoredClasses = context.config.policy.non_actionable_classes
  const defects = classes.reduce((sum, { label, count }) => sum + (ignoredClasses.includes(label) ? 0 : count), 0)
  const output = queue.then(() => recordBatch(context, defects))
  queue = output.catch(() => {})
  return output
}
