import { setImmediate as yieldToEventLoop } from 'node:timers/promises'
import type { CallToolResult, ContentBlock, Tool as ListedTool } from '@modelcontextprotocol/client'
import type { ToolResult } from '../../core/agents/tool.ts'
import { getErrorMessage } from '../../core/util/errors.ts'
import { exceedsDepth, isJsonObject, stringifyJson } from '../../core/util/json.ts'
import { compileUntrustedSchema } from '../../core/util/schema.ts'

const MAX_TOOLS = 1000
const MAX_DESCRIPTION_LENGTH = 4096

/** Keeps only the fields that Andon uses. The library would run the patterns of `outputSchema` without a timeout. */
function parseTool(entry: unknown): ListedTool {
  if (!isJsonObject(entry) || exceedsDepth(entry)) throw new Error('it is not an object, or nests too deeply')
  const { name, description, inputSchema = {}, annotations, execution } = entry
  if (typeof name !== 'string' || !/^\P{C}{1,128}$/u.test(name)) throw new Error('its name is not valid')
  if (!isJsonObject(inputSchema) || (inputSchema.type ?? 'object') !== 'object') {
    throw new Error('its inputSchema does not describe an object')
  }
  if (isJsonObject(execution) && execution.taskSupport === 'required') throw new Error('it runs only as an MCP task')
  const schema = { ...inputSchema, type: 'object' } as const
  compileUntrustedSchema(schema)
  return {
    name,
    description: typeof description === 'string' ? description.slice(0, MAX_DESCRIPTION_LENGTH) : '',
    inputSchema: schema,
    annotations: { readOnlyHint: isJsonObject(annotations) && annotations.readOnlyHint === true },
  }
}

/** Returns the valid `entries` as `tools`, and the reason for each invalid one in `skipped`. */
export async function parseToolList(entries: readonly unknown[]): Promise<{ tools: ListedTool[]; skipped: string[] }> {
  const tools = new Map<string, ListedTool>()
  const skipped = entries.length > MAX_TOOLS ? [`All but the first ${MAX_TOOLS} tools: there are too many`] : []
  for (const [index, entry] of entries.slice(0, MAX_TOOLS).entries()) {
    try {
      const tool = parseTool(entry)
      if (tools.has(tool.name)) throw new Error('it is listed twice')
      tools.set(tool.name, tool)
    } catch (error) {
      const name =
        isJsonObject(entry) && typeof entry.name === 'string' ? entry.name.slice(0, 128) : `Tool ${index + 1}`
      skipped.push(`${name}: ${getErrorMessage(error)}`)
    }
    // Compiling a schema takes milliseconds, so yield to the event loop to avoid delaying batch runs.
    await yieldToEventLoop()
  }
  return { tools: [...tools.values()], skipped }
}

function formatContentBlock(block: ContentBlock): string {
  switch (block.type) {
    case 'text':
      return block.text
    case 'resource':
      return 'text' in block.resource ? block.resource.text : `[binary resource ${block.resource.uri}, not shown]`
    case 'resource_link':
      return `[link to ${block.name}: ${block.uri}]`
    default:
      return `[${block.type} of type ${block.mimeType}, not shown]`
  }
}

export function toToolResult({ content, structuredContent, isError = false }: CallToolResult): ToolResult {
  const parts = content.map(formatContentBlock)
  if (structuredContent !== undefined && content.length === 0) parts.push(stringifyJson(structuredContent))
  return { text: parts.join('\n'), isError }
}
