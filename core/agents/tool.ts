import { formatIssue, getErrorMessage } from '../util/errors.ts'
import { isJsonObject, stringifyJson, type JsonObject } from '../util/json.ts'
import { compileUntrustedSchema } from '../util/schema.ts'

/** The description of a tool that a model or an MCP client receives. */
export interface ToolSpec {
  readonly name: string
  readonly description: string
  /** A JSON Schema for the arguments. */
  readonly parameters: JsonObject
}

export interface ToolResult {
  text: string
  /** The only indicator of failure; do not infer it from `text`. */
  isError: boolean
}

export interface ToolContext {
  signal: AbortSignal
  /** Called after each executed tool call. */
  journal?(detail: { tool: string; arguments: JsonObject; is_error: boolean; duration_ms: number }): void
}

/**
 * @example
 * const clock: Tool = {
 *   name: 'now', description: 'Tells the time', parameters: { type: 'object' }, readOnly: true,
 *   run: async () => createJsonResult({ now: new Date() }),
 * }
 */
export interface Tool<Context extends ToolContext = ToolContext> extends ToolSpec {
  readonly readOnly: boolean
  /** Receives `args` that match `parameters`. A thrown error becomes an error result. */
  run(args: JsonObject, context: Context): Promise<ToolResult>
}

export interface ToolRequest {
  name: string
  arguments: unknown
}

export interface PreparedCall<Context extends ToolContext> {
  tool: Tool<Context>
  arguments: JsonObject
}

export function createJsonResult(value: unknown, isError: boolean = false): ToolResult {
  return { text: stringifyJson(value), isError }
}

export function createErrorResult(text: string): ToolResult {
  return { text, isError: true }
}

/**
 * Validates a call against the `tools` that the caller may use, so an omitted tool is both hidden and denied. An
 * invalid call returns an error result for the model. Request any approval between this and `executeCall`.
 */
export function prepareCall<Context extends ToolContext>(
  tools: readonly Tool<Context>[],
  { name, arguments: args }: ToolRequest,
): PreparedCall<Context> | ToolResult {
  const tool = tools.find((candidate) => candidate.name === name)
  if (!tool) return createErrorResult(`There is no tool named ${JSON.stringify(name)}; call one of the tools offered`)
  if (!isJsonObject(args)) return createErrorResult(`The arguments of ${name} must be a JSON object`)
  try {
    // Validate a copy, since Ajv does not support bigint and would fill in defaults.
    const issues = compileUntrustedSchema(tool.parameters)(JSON.parse(stringifyJson(args)))
    if (issues.length === 0) return { tool, arguments: args }
    return createErrorResult(`The arguments of ${name} are not valid: ${issues.map(formatIssue).join('; ')}`)
  } catch (error) {
    return createErrorResult(`${name} cannot be called: ${getErrorMessage(error)}`)
  }
}

/** Never rejects. */
export async function executeCall<Context extends ToolContext>(
  { tool, arguments: args }: PreparedCall<Context>,
  context: Context,
): Promise<ToolResult> {
  const startedAt = performance.now()
  let result: ToolResult
  try {
    result = await tool.run(args, context)
  } catch (error) {
    result = createErrorResult(getErrorMessage(error))
  }
  const durationMs = Math.round(performance.now() - startedAt)
  context.journal?.({ tool: tool.name, arguments: args, is_error: result.isError, duration_ms: durationMs })
  return result
}

/** Prepares and executes a call that needs no approval. */
export async function invokeTool<Context extends ToolContext>(
  tools: readonly Tool<Context>[],
  request: ToolRequest,
  context: Context,
): Promise<ToolResult> {
  const prepared = prepareCall(tools, request)
  return 'tool' in prepared ? executeCall(prepared, context) : prepared
}
