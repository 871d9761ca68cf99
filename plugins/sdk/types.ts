export type { Agent, AgentContext } from '../../core/agents/agent.ts'
export type { CompletionRequest, FetchInit, FetchResponse, Permissions } from '../../core/agents/capabilities.ts'
export type {
  BatchMetadata,
  ClassSummary,
  Detection,
  DetectionFilter,
  Summary,
} from '../../core/detections/detections.ts'
export type { AgentsConfig } from '../../core/rules/rules-config.ts'
export type { JsonObject } from '../../core/util/json.ts'
