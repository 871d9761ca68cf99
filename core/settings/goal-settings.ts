import { availableParallelism } from 'node:os'
import { choice, integer, number, path, type Setting } from './setting-parsers.ts'

const HOUR_SECONDS = 3600
const DAY_SECONDS = 86_400
// setTimeout accepts at most 2^31 - 1 ms, which is 24.8 days.
const MAX_TIMEOUT_SECONDS = 24 * DAY_SECONDS

const parseNameList: Setting<readonly string[]> = (rawValue = '') => rawValue.split(/[\s,;]+/).filter(Boolean)

export const GOAL_SETTINGS = {
  LOGIN_SECONDS: number(7 * DAY_SECONDS, 1, 3650 * DAY_SECONDS),
  REQUIRE_CONFIRMATION: choice(['writes', 'always', 'never']),
  AUTONOMOUS_TOOLS: parseNameList,
  APPROVAL_TIMEOUT_SECONDS: number(DAY_SECONDS, 0.001, 365 * DAY_SECONDS),
  TOOL_TIMEOUT_SECONDS: number(600, 0.001, MAX_TIMEOUT_SECONDS),
  TASK_TIMEOUT_SECONDS: number(DAY_SECONDS, 0.001, MAX_TIMEOUT_SECONDS),
  GOAL_CONCURRENCY: integer(64, 1, 10_000),
  TASK_MAX_WORKERS: integer(Math.min(availableParallelism() + 4, 32), 1, 1000),
  GOAL_RETENTION_SECONDS: number(30 * DAY_SECONDS, -1e12, 1e12),
  MAX_RETAINED_GOALS: integer(10_000, 1),
  UPLOAD_MAX_BYTES: integer(256 * 2 ** 20, 1),
  UPLOAD_QUOTA_BYTES: integer(4 * 2 ** 30, 1),
}

export const TOOL_SETTINGS = {
  MCP_CONFIG_PATH: path,
  MCP_START_SECONDS: number(60, 0.001, HOUR_SECONDS),
  MCP_ANSWER_SECONDS: number(10, 0.001, HOUR_SECONDS),
  WATCH_INTERVAL_SECONDS: number(2, 0.01, HOUR_SECONDS),
  WATCH_SETTLE_SECONDS: number(5, 0, 24 * HOUR_SECONDS),
}
