const stringSchema = { type: 'string' } as const
const stringMapSchema = { type: 'object', additionalProperties: stringSchema } as const

/** Allows unknown keys, because other MCP clients share the configuration file. */
export const mcpServerSchema = {
  type: 'object',
  properties: {
    transport: { type: 'string', description: '`stdio` or `http`. By default it is inferred from `command` or `url`' },
    command: { type: 'string', minLength: 1 },
    args: { type: 'array', items: stringSchema },
    env: stringMapSchema,
    cwd: stringSchema,
    url: stringSchema,
    headers: stringMapSchema,
    disabled: { type: 'boolean' },
  },
} as const

export interface McpServerState {
  name: string
  /** Whether the server is in the configuration file or was added over REST. */
  source: 'file' | 'api'
  status: 'connecting' | 'connected' | 'failed' | 'invalid' | 'disabled'
  error: string | null
  transport?: 'stdio' | 'http'
  command?: string
  env_names?: string[]
  origin?: string
  header_names?: string[]
  tools: string[]
  skipped_tools: readonly string[]
}

export interface McpState {
  servers: McpServerState[]
  /** The error in the configuration file. The servers of its last valid version stay in use. */
  error: string | null
}

export interface SkillsState {
  skills: { name: string; description: string }[]
  skipped_skills: string[]
}
