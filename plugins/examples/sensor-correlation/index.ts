import type { AgentContext, Detection, JsonObject } from 'andon/sdk'

interface Settings {
  sensors?: string[]
  min_correlation: number
}

interface Finding {
  label: string
  sensor: string
  mean: number
  mean_elsewhere: number
  correlation: number
}

/** Numeric fields that describe the detection itself. Without `sensors`, every other one is taken for a reading. */
const NON_SENSOR_FIELD =
  /^(?:(?:.*_)?(?:id|timestamp|time|index)|confidence|frame|[xy](?:_?m(?:in|ax)|[12])?|[wh]|width|height)$/i
/** Student's t below this is too likely to be chance, however strong the correlation looks. */
const MIN_T_STATISTIC = 3
const MIN_READINGS = 8

const computeMean = (values: number[]): number => values.reduce((sum, value) => sum + value, 0) / values.length
const roundValue = (value: number): number => Number(value.toPrecision(4))

function listSensorFields(rows: readonly Detection[]): string[] {
  const fields = new Set<string>()
  for (const row of rows) for (const field in row) if (typeof row[field] === 'number') fields.add(field)
  return [...fields].filter((field) => !NON_SENSOR_FIELD.test(field))
}

/** The point-biserial correlation between a reading and a detection being of this class. */
function computeCorrelation(rows: readonly Detection[], label: string, sensor: string): Finding | undefined {
  const classReadings: number[] = []
  const otherReadings: number[] = []
  for (const row of rows) {
    const reading = row[sensor]
    if (typeof reading === 'number') (row.label === label ? classReadings : otherReadings).push(reading)
  }
  const readings = classReadings.concat(otherReadings)
  if (classReadings.length < 2 || otherReadings.length < 2 || readings.length < MIN_READINGS) return undefined
  if (readings.every((reading) => reading === readings[0])) return undefined

  const rowCount = readings.length
  const centre = computeMean(readings)
  const deviation = Math.sqrt(computeMean(readings.map((reading) => (reading - centre) ** 2)))
  const [classMean, otherMean] = [computeMean(classReadings), computeMean(otherReadings)]
  const r = (((classMean - otherMean) / deviation) * Math.sqrt(classReadings.length * otherReadings.length)) / rowCount
  if (r ** 2 * (rowCount - 2) < MIN_T_STATISTIC ** 2 * (1 - r ** 2)) return undefined
  const means = { mean: roundValue(classMean), mean_elsewhere: roundValue(otherMean) }
  return { label, sensor, ...means, correlation: roundValue(r) }
}

export async function run(context: AgentContext): Promise<JsonObject> {
  const settings = context.agentConfig as unknown as Settings
  const violations = (context.upstream('policy')?.violations ?? []) as { label: string }[]
  if (violations.length === 0) return { summary: 'No violation to explain.', findings: [] }

  const rows = await context.detections.list()
  const sensors = settings.sensors ?? listSensorFields(rows)
  if (sensors.length === 0) return { summary: 'The detections carry no sensor readings.', findings: [] }

  const findings = violations
    .flatMap(({ label }) => sensors.flatMap((sensor) => computeCorrelation(rows, label, sensor) ?? []))
    .filter(({ correlation }) => Math.abs(correlation) >= settings.min_correlation)
    .toSorted((a, b) => Math.abs(b.correlation) - Math.abs(a.correlation))
  const [top] = findings
  const summary = top
    ? `${top.label} goes with ${top.sensor} at ${top.mean}, against ${top.mean_elsewhere} elsewhere.`
    : 'No sensor goes with a violation.'
  return { summary, findings }
}
