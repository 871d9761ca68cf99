import { runs } from './001-runs.ts'
import { agentState } from './002-agent-state.ts'
import { users } from './003-users.ts'
import { incidents } from './004-incidents.ts'
import { goals } from './005-goals.ts'
import { tools } from './006-tools.ts'
import { rejectedMessages } from './007-rejected-messages.ts'
import { mqttSessions } from './008-mqtt-sessions.ts'
import { trackedConfidence } from './009-tracked-confidence.ts'

/**
 * A store's schema version is the number of these that were applied. A released migration never changes: append a new
 * one.
 */
export const MIGRATIONS: readonly string[] = [
  runs,
  agentState,
  users,
  incidents,
  goals,
  tools,
  rejectedMessages,
  mqttSessions,
  trackedConfidence,
]
