import type { AgentContext, JsonObject } from './andon.js'

/** Called once for each run. What it returns is this agent's output. */
export async function run(context: AgentContext): Promise<JsonObject> {
  // From this agent's block of agents.yaml, or else the default of configSchema in package.json.
  const minConfidence = context.agentConfig.min_confidence as number
  const rows = await context.detections.list({ minConfidence })

  const counts = new Map<string, number>()
  for (const { label } of rows) counts.set(label, (counts.get(label) ?? 0) + 1)
  context.log.debug(`Counted ${rows.length} detections`)

  return {
    summary: `${rows.length} detections at ${minConfidence} or more`,
    by_class: Array.from(counts, ([label, count]) => ({ label, count })),
    recommendation: context.upstream('policy')?.recommendation,
  }
}
