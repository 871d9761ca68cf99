import type { Static } from 'typebox'
import { AGENT_TYPES, CONFIRMATIONS, MEMORY_MODES } from './goal.ts'

export const goalRequestSchema = {
  type: 'object',
  required: ['query'],
  // A misspelt `require_confirmation` must not start a goal that requires fewer approvals.
  additionalProperties: false,
  properties: {
    query: { type: 'string', maxLength: 100_000, description: 'The goal, in natural language' },
    session_id: { type: ['string', 'null'], description: 'Without one, the goal starts a new session' },
    agent_type: { enum: [...AGENT_TYPES, null], description: "Without one, the user's default" },
    llm_mode: { enum: [...MEMORY_MODES, null] },
    require_confirmation: {
      enum: [...CONFIRMATIONS, true, false, null],
      description: 'Applies only if it is stricter than REQUIRE_CONFIRMATION; true means always',
    },
  },
} as const

/** The body of `POST /api/process-query`. */
export type GoalRequest = Static<typeof goalRequestSchema>
