import type { LoadedAgent } from '../../core/agents/agent.ts'
import { createErrorResult, createJsonResult, type Tool } from '../../core/agents/tool.ts'
import { isBatchRun, toBatchStub, type BatchRun } from '../../core/batches/batch-run.ts'
import type { Config } from '../../core/config/config.ts'
import { createAgentParameters, toAgentToolSpec } from '../../core/llm/tool-format.ts'
import { RUN_STATUSES, type RunStatus } from '../../core/runs/run.ts'
import type { JsonObject } from '../../core/util/json.ts'
import { LIMITS } from '../../core/util/limits.ts'
import { toBatchSummary } from '../../core/views/run-views.ts'
import type { Engine } from '../engine/engine.ts'
import type { RunReads } from '../store/run-reads.ts'
import type { Batches } from './batches.ts'

export interface BatchToolOptions {
  engine: Engine
  batches: Batches
  runs: RunReads
}

const DEFAULT_PAGE_SIZE = 20

// Most MCP clients would round a large id that is written as a number.
const createIdSchema = (description: string): JsonObject => ({
  type: ['integer', 'string'],
  pattern: '^[0-9]+$',
  description,
})

const BATCH_PROPERTIES = {
  min_id: createIdSchema('The batch is the detections with a greater id'),
  max_id: createIdSchema('The last id of the batch'),
  detections: {
    type: 'array',
    items: { type: 'object' },
    description: 'Rows with label and confidence, in place of ids',
  },
}

/** Rejects other keys, because a misspelt bound would otherwise analyse all stored detections. */
const createParameterSchema = (properties: JsonObject): JsonObject => ({
  type: 'object',
  properties,
  additionalProperties: false,
})

const toRequest = ({ min_id, max_id, detections, device }: JsonObject): JsonObject => ({
  min_id,
  max_id,
  detections,
  device,
})

function hasWritePermission({ permissions, agent }: LoadedAgent): boolean {
  const { http = [], state = false } = permissions ?? agent.permissions ?? {}
  return state || http.length > 0
}

/** Creates one tool for each registered agent. A call runs that agent and its dependencies. */
export function createAgentTools({ engine, batches, runs }: BatchToolOptions, { registry }: Config): Tool[] {
  const writingAgents = new Set<string>()
  for (const entry of registry.values()) {
    if (hasWritePermission(entry) || entry.dependsOn.some((name) => writingAgents.has(name)))
      writingAgents.add(entry.name)
  }
  return Array.from(registry.values(), (entry) => ({
    ...toAgentToolSpec(entry),
    parameters: createParameterSchema({ ...BATCH_PROPERTIES, ...createAgentParameters(entry) }),
    readOnly: !writingAgents.has(entry.name),
    async run(args, { signal }) {
      const { run_id: runId } = await batches.submit({
        ...(await batches.readRequest(toRequest(args))),
        singleAgent: entry.name,
      })
      const cancelRun = (): void => void engine.cancel(runId).catch(() => undefined)
      if (signal.aborted) cancelRun()
      signal.addEventListener('abort', cancelRun)
      const { error } = await batches.waitForResult(runId).finally(() => signal.removeEventListener('abort', cancelRun))
      const text = await runs.getOutputJson(await engine.getRun(runId), entry.name)
      if (text !== null) return { text, isError: false }
      return createErrorResult(`${error ?? `The agent "${entry.name}" is no longer registered`} (run ${runId})`)
    },
  }))
}

/** Returns the fields that a caller needs to choose which runs to read. */
function toListEntry(run: BatchRun): JsonObject {
  const { device, severity, detected } = toBatchSummary(run)
  return {
    ...toBatchStub(run),
    created_at: new Date(run.createdAt).toISOString(),
    device,
    severity,
    detected: detected && Object.fromEntries(detected),
    only_agent: run.input.singleAgent,
  }
}

/** Creates the tools that start and read batch runs. */
export function createRunTools({ engine, batches, runs }: BatchToolOptions): Tool[] {
  return [
    {
      name: 'start_run',
      description: 'Analyses a batch of detections with the agents that it calls for, and raises a ticket',
      parameters: createParameterSchema({
        ...BATCH_PROPERTIES,
        device: { type: 'string', description: 'Where the batch came from' },
        wait: {
          type: 'boolean',
          description: 'Whether to answer with the result, rather than at once with the run_id',
        },
      }),
      readOnly: false,
      async run(args) {
        const stub = await batches.submit(await batches.readRequest(toRequest(args)))
        return createJsonResult(args.wait ? await batches.waitForResult(stub.run_id) : stub)
      },
    },
    {
      name: 'get_run',
      description: "Reads a batch run's result, or its progress if it has not ended",
      parameters: { ...createParameterSchema({ run_id: { type: 'string' } }), required: ['run_id'] },
      readOnly: true,
      async run(args) {
        const run = await engine.getRun(args.run_id as string)
        if (!isBatchRun(run)) return createErrorResult('Run not found')
        return createJsonResult((await engine.findResult(run)) ?? (await engine.getProgress(run)))
      },
    },
    {
      name: 'list_runs',
      description: 'Lists batch runs, the newest first',
      parameters: createParameterSchema({
        status: { type: 'string', enum: RUN_STATUSES },
        limit: { type: 'integer', minimum: 1, maximum: LIMITS.page },
      }),
      readOnly: true,
      async run(args) {
        const { status, limit = DEFAULT_PAGE_SIZE } = args as { status?: RunStatus; limit?: number }
        return createJsonResult((await runs.list({ kind: 'batch', status, limit })).filter(isBatchRun).map(toListEntry))
      },
    },
  ]
}
