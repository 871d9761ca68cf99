import {
  parseOutcome,
  serializeOutcome,
  toRunStub,
  type EndedRun,
  type Run,
  type RunError,
  type RunFormat,
  type RunInput,
  type RunOutcome,
  type RunStub,
  type StoredOutcome,
} from '../runs/run.ts'
import { createValueError } from '../util/errors.ts'
import type { JsonObject } from '../util/json.ts'
import type { RouterDecision } from './router.ts'

export const MAX_QUERY_LENGTH = 4000

export interface Question {
  query: string
  /** If set, the question skips routing and goes to this domain. */
  domain?: string
}

export type QuestionRun = Run<RunInput & { question: Question }, RunOutcome & { answer: Answer }>

interface StoredQuestionInput {
  key: string
  owner?: string
  question: { query: string; domain?: string }
}

/** `answer` is stored with the keys of the API's response. */
type StoredQuestionOutcome = StoredOutcome & { answer: Answer }

function copyStoredKeys({ key, owner, question: { query, domain } }: StoredQuestionInput): StoredQuestionInput {
  return { key, owner, question: { query, domain } }
}

export const QUESTION_FORMAT: RunFormat<QuestionRun> = {
  serializeInput: copyStoredKeys,
  parseInput: copyStoredKeys,
  serializeOutcome: (outcome): StoredQuestionOutcome => ({ ...serializeOutcome(outcome), answer: outcome.answer }),
  parseOutcome: (stored: StoredQuestionOutcome) => ({ ...parseOutcome(stored), answer: stored.answer }),
}

export function isQuestion(run: Run): run is QuestionRun {
  return run.kind === 'question'
}

/** The outcome of a question. */
export interface Answer {
  /** Null if the run ended in error. */
  answer: string | null
  sources: readonly unknown[]
  /** Null if the domain's agent did not set it. */
  kb_resolved: boolean | null
  router_decision: RouterDecision | null
  /** The domain whose agent was called. */
  answered_by: string | null
}

export interface QuestionResult extends RunStub, Answer, JsonObject {
  query: string
  escalate: boolean
  errors: readonly RunError[]
  error: string | null
  warnings?: readonly string[]
}

export function parseQuery(rawQuery: unknown): string {
  const query = typeof rawQuery === 'string' ? rawQuery.trim() : ''
  if (query !== '' && query.length <= MAX_QUERY_LENGTH) return query
  const msg = query ? `must have at most ${MAX_QUERY_LENGTH} characters` : 'must be the text of a question'
  throw createValueError(['query'], msg)
}

/** Includes the extra keys of the agent's `output`, which cannot override the host's fields. */
export function toQuestionResult(run: EndedRun<QuestionRun>, output: JsonObject, escalate: boolean): QuestionResult {
  const { answer, errors, warnings } = run.outcome
  const hostFields = { query: run.input.question.query, escalate, errors, error: errors[0]?.message ?? null }
  const optionalFields = { warnings: warnings.length > 0 ? warnings : undefined }
  return { ...output, ...toRunStub(run), ...answer, ...hostFields, ...optionalFields }
}
