import { join } from 'node:path'
import type { McpState, SkillsState } from '../../../core/goals/tool-admin.ts'
import type { ToolSource } from '../../../core/goals/tools.ts'
import { DEFAULTS_DIR } from '../../../core/settings/settings.ts'
import { Skills } from '../../../plugins/skills/index.ts'
import { McpRegistry, type RegistryOptions } from './mcp-registry.ts'

export interface ToolSources {
  mcp: McpRegistry
  skills: Skills
  sources: ToolSource[]
  start(): Promise<void>
  close(): Promise<void>
  /** Reloads the MCP configuration file and the skills. */
  refresh(): Promise<McpState & SkillsState>
}

/** Creates the sources of the tools that operators add: skills and MCP servers. */
export function createToolSources(options: RegistryOptions): ToolSources {
  const { settings, logger } = options
  const mcp = new McpRegistry(options)
  const skills = new Skills([join(settings.USE_CASE_CONFIGS_DIR, 'skills'), join(DEFAULTS_DIR, 'skills')], logger)
  const refresh: ToolSources['refresh'] = async () => ({ ...(await skills.getState()), ...(await mcp.refresh()) })
  return { mcp, skills, sources: [skills, mcp], start: () => mcp.start(), close: () => mcp.close(), refresh }
}
