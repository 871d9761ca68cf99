import { createStrictObjectSchema } from '../batches/severity-prompt.ts'
import { createObjectSchema } from '../goals/tools.ts'
import type { Caller, RunModel } from '../llm/run-model.ts'
import { serializeError } from '../util/errors.ts'
import type { Logger } from '../util/logger.ts'
import { createValidator, type Validator } from '../util/schema.ts'
import { truncateText } from '../util/text.ts'
import { FALLBACK_DOMAIN, type DomainEntry } from './domains.ts'
import { splitWords } from './words.ts'

const CONFIDENCE = { phrase: 0.9, word: 0.7, none: 0.6 }
const MAX_REASON_LENGTH = 500

export interface RouterDecision {
  domain: string
  confidence: number
  reason: string
}

export interface RouterInput {
  enabled: boolean
  /** The enabled domains. */
  domains: readonly DomainEntry[]
  /** Set only in LLM mode. */
  model?: RunModel
  log: Logger
  signal: AbortSignal
}

const joinWords = (words: readonly string[]): string => ` ${words.join(' ')} `

/** The matching keyword with the most words wins. A tie goes to the domain that was registered first. */
function routeByKeywords(query: string, domains: readonly DomainEntry[]): RouterDecision {
  const text = joinWords(splitWords(query))
  let best = { domain: FALLBACK_DOMAIN, confidence: CONFIDENCE.none, reason: 'no keyword matched' }
  let maxWordCount = 0
  for (const { domain, keywords } of domains) {
    for (const keyword of keywords) {
      const words = splitWords(keyword)
      if (words.length <= maxWordCount || !text.includes(joinWords(words))) continue
      maxWordCount = words.length
      const confidence = maxWordCount > 1 ? CONFIDENCE.phrase : CONFIDENCE.word
      best = { domain, confidence, reason: `keyword "${keyword}"` }
    }
  }
  return best
}

const REPLY_PROPERTIES = { reason: { type: 'string' }, domain: { type: 'string' }, confidence: { type: 'number' } }
const validateReplyShape = createValidator(createObjectSchema(REPLY_PROPERTIES))

async function routeByModel(query: string, model: RunModel, { domains, signal }: RouterInput): Promise<RouterDecision> {
  const names = domains.map(({ domain }) => domain)
  const schema = createStrictObjectSchema({
    reason: { type: 'string', description: 'One sentence' },
    domain: { type: 'string', enum: names },
    confidence: { type: 'number', minimum: 0, maximum: 1 },
  })
  const validate: Validator = (value) => {
    const issues = validateReplyShape(value)
    if (issues.length > 0) return issues
    const { domain, confidence } = value as RouterDecision
    if (!names.includes(domain)) return [{ type: 'enum', loc: ['domain'], msg: `must be one of ${names.join(', ')}` }]
    if (confidence >= 0 && confidence <= 1) return []
    return [{ type: 'range', loc: ['confidence'], msg: 'must be from 0 to 1' }]
  }
  const data = { domains: Object.fromEntries(domains.map(({ domain, description }) => [domain, description])), query }
  const format = { name: 'RouterDecision', schema, validate }
  const prompt = { instructions: model.getPromptSection('DOMAIN_ROUTER'), data, format }
  const onCall: Caller['onCall'] = (call) => model.journal(undefined, 'model.call', call)
  const reply = await model.chatStructured(prompt, { purpose: 'domain_router', signal, onCall })
  const { domain, confidence, reason } = reply as RouterDecision
  return { domain, confidence, reason: truncateText(reason, MAX_REASON_LENGTH) }
}

/** Returns FALLBACK_DOMAIN on a model error. Rejects only if `input.signal` is aborted. */
export async function routeQuestion(query: string, input: RouterInput): Promise<RouterDecision> {
  const { enabled, domains, model, log, signal } = input
  if (!enabled) return { domain: FALLBACK_DOMAIN, confidence: 1, reason: 'router disabled' }
  if (!model) return routeByKeywords(query, domains)
  try {
    return await routeByModel(query, model, input)
  } catch (error) {
    signal.throwIfAborted()
    const { type, message } = serializeError(error)
    const warning = `The router got no answer from the model, so ${FALLBACK_DOMAIN} answers. ${message}`
    log.warn(warning)
    model.warn(warning)
    return { domain: FALLBACK_DOMAIN, confidence: 0, reason: `router LLM error: ${type}` }
  }
}
