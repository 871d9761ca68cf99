import { idSchema } from '../../core/batches/batch.ts'
import { AGENT_TYPES, GOAL_OUTCOMES, MEMORY_MODES } from '../../core/goals/goal.ts'
import { VERDICTS } from '../../core/rules/violations.ts'
import { RUN_STATUSES } from '../../core/runs/run.ts'

export const stringSchema = { type: 'string' } as const
export const nullableStringSchema = { type: ['string', 'null'] } as const
const objectSchema = { type: 'object', additionalProperties: true } as const

export const stubSchema = {
  type: 'object',
  required: ['run_id', 'status', 'source'],
  properties: {
    run_id: stringSchema,
    status: { type: 'string', enum: RUN_STATUSES },
    source: stringSchema,
    session_id: stringSchema,
    min_id: idSchema,
    max_id: idSchema,
    retry_at: { type: 'number', description: 'The time of the next automatic retry, in epoch seconds' },
  },
} as const

export const progressSchema = {
  ...stubSchema,
  properties: { ...stubSchema.properties, phase: stringSchema, ticket: objectSchema },
} as const

const errorsSchema = {
  type: 'array',
  items: {
    type: 'object',
    properties: {
      agent: stringSchema,
      status: { type: 'string', enum: ['failed', 'skipped'] },
      type: stringSchema,
      message: stringSchema,
      dependencies: { type: 'array', items: stringSchema },
    },
  },
} as const

export const resultSchema = {
  ...stubSchema,
  properties: {
    ...stubSchema.properties,
    use_case_id: stringSchema,
    verdict: { type: 'string', enum: VERDICTS },
    routing: {
      type: 'object',
      properties: { severity: stringSchema, reason: stringSchema, route: { type: 'array', items: stringSchema } },
    },
    policy: objectSchema,
    analysis: objectSchema,
    evidence: objectSchema,
    ticket: objectSchema,
    extra_agents: { type: 'object', additionalProperties: objectSchema },
    errors: errorsSchema,
    error: nullableStringSchema,
    warnings: { type: 'array', items: stringSchema },
    batch_metadata: objectSchema,
  },
} as const

export const goalResultSchema = {
  ...stubSchema,
  properties: {
    ...stubSchema.properties,
    query: stringSchema,
    agent_type: { type: 'string', enum: AGENT_TYPES },
    llm_mode: { type: 'string', enum: MEMORY_MODES },
    outcome: { type: 'string', enum: GOAL_OUTCOMES },
    answer: nullableStringSchema,
    tools_used: { type: 'array', items: stringSchema },
    execution_history: { type: 'array', items: objectSchema },
    errors: errorsSchema,
    error: nullableStringSchema,
  },
} as const

export const recordSchema = {
  type: 'object',
  properties: {
    run_id: stringSchema,
    run_status: stringSchema,
    source: stringSchema,
    min_id: idSchema,
    max_id: idSchema,
    completed_at: { type: 'number' },
    completed_at_iso: stringSchema,
    batch_metadata: objectSchema,
    output: objectSchema,
    errors: errorsSchema,
    run_errors: errorsSchema,
  },
} as const

export const historySchema = {
  type: 'object',
  properties: {
    schema_version: stringSchema,
    agent: stringSchema,
    runs: { type: 'object', additionalProperties: recordSchema },
  },
} as const
