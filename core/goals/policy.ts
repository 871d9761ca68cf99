import { CONFIRMATIONS, type Confirmation, type Goal, type ToolPolicy } from './goal.ts'
import { isLoopTool, NEED_MORE_INFO, SET_OBJECTIVE, UPDATE_NOTES, type GoalTool } from './tools.ts'

/** Returns the stricter of the two levels, so that a request cannot weaken REQUIRE_CONFIRMATION. */
export function getStricterConfirmation(
  configured: Confirmation,
  requested: Confirmation | boolean | null | undefined,
): Confirmation {
  const level = requested === true ? 'always' : requested || configured
  return CONFIRMATIONS.indexOf(level) > CONFIRMATIONS.indexOf(configured) ? level : configured
}

/** Returns the `allowedWriteTools` of an unattended run. `autonomousTools` is AUTONOMOUS_TOOLS. */
export function getUnattendedWriteTools(
  confirmation: Confirmation,
  autonomousTools: readonly string[],
): Goal['allowedWriteTools'] {
  return confirmation === 'never' ? undefined : autonomousTools
}

export function isOffered({ name, readOnly }: GoalTool, { agentType, memory, allowedWriteTools }: ToolPolicy): boolean {
  if (name === NEED_MORE_INFO) return agentType === 'analysis'
  if (name === UPDATE_NOTES || name === SET_OBJECTIVE) return memory === 'stateless'
  return readOnly || (allowedWriteTools?.includes(name) ?? true)
}

export function needsApproval({ name, readOnly }: GoalTool, { confirmation, allowedWriteTools }: ToolPolicy): boolean {
  if (confirmation === 'always') return !isLoopTool(name)
  return confirmation === 'writes' && !readOnly && !allowedWriteTools?.includes(name)
}
