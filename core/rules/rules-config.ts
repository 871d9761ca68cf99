export const confidenceSchema = { type: 'number', minimum: 0, maximum: 1 } as const
const classListSchema = { type: 'array', items: { type: 'string' } } as const

export const analysisSchema = {
  type: 'object',
  default: {},
  required: ['min_confidence', 'max_detections_per_run'],
  properties: {
    min_confidence: { ...confidenceSchema, default: 0.5 },
    max_detections_per_run: { type: 'integer', minimum: 0, default: 500 },
  },
} as const

export const policySchema = {
  type: 'object',
  default: {},
  required: ['critical_classes', 'non_actionable_classes', 'alert_threshold'],
  properties: {
    critical_classes: { ...classListSchema, default: ['Rupture', 'Disconnect'] },
    non_actionable_classes: { ...classListSchema, default: [] },
    alert_threshold: { ...confidenceSchema, default: 0.7 },
    defect_classes: { items: { keepsSource: true } },
    priority_thresholds: {},
  },
} as const

const priorityRuleSchema = {
  type: ['array', 'object'],
  items: classListSchema.items,
  properties: { classes: classListSchema, confidence_threshold: confidenceSchema },
} as const

export const ticketingSchema = {
  type: 'object',
  default: {},
  properties: { priority_rules: { type: 'object', default: {}, additionalProperties: priorityRuleSchema } },
} as const

export interface PolicyConfig {
  critical_classes: string[]
  non_actionable_classes: string[]
  alert_threshold: number
  defect_classes?: unknown
  priority_thresholds?: unknown
}

export type PriorityRule = string[] | { classes?: string[]; confidence_threshold?: number }

/** The part of the configuration that every agent may read. The rest of `agents.yaml` can hold secrets. */
export interface AgentsConfig {
  readonly use_case_id: string
  readonly analysis: { min_confidence: number; max_detections_per_run: number }
  readonly policy: PolicyConfig
  readonly evidence: { retention_frames?: unknown }
  readonly ticketing: { priority_rules: Record<string, PriorityRule> }
  /** `policy_fallback.json` */
  readonly fallback: FallbackRules
}

const actionSchema = { type: 'string', minLength: 1 } as const

/** `policy_fallback.json`, in either of its two shapes or a mix of them. */
export const policyFileSchema = {
  type: 'object',
  properties: {
    thresholds: {
      type: 'object',
      additionalProperties: { type: 'object', properties: { alert_above: confidenceSchema } },
    },
    actions: { type: 'object', additionalProperties: actionSchema },
    default_action: { ...actionSchema, default: 'MONITOR' },
    per_class_thresholds: { type: 'object', additionalProperties: confidenceSchema },
    min_conf_global: confidenceSchema,
  },
} as const

export interface FallbackRules {
  thresholds?: Record<string, { alert_above?: number }>
  actions?: Record<string, string>
  default_action: string
  per_class_thresholds?: Record<string, number>
  min_conf_global?: number
}
