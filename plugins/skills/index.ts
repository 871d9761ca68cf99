import { readdir } from 'node:fs/promises'
import { extname, join } from 'node:path'
import type { Readable } from 'node:stream'
import type { ToolResult } from '../../core/agents/tool.ts'
import type { SkillsState } from '../../core/goals/tool-admin.ts'
import type { GoalTool, GoalToolContext, ToolSource } from '../../core/goals/tools.ts'
import { getErrorMessage } from '../../core/util/errors.ts'
import type { JsonObject } from '../../core/util/json.ts'
import type { Logger } from '../../core/util/logger.ts'
import { ProcessGroup } from '../child-process.ts'
import { readSkill, readTextFile, resolveSkillPath, type Skill } from './skill-file.ts'

const MAX_SKILLS = 100
const CACHE_TTL_MS = 2000
const PAGE_FOOTER_LENGTH = 80

const stringSchema = { type: 'string' } as const
const offset = { type: 'integer', minimum: 0, description: 'The character to go on from' } as const

function createParameterSchema(required: string[], properties: JsonObject): JsonObject {
  return { type: 'object', required: ['skill', ...required], properties: { skill: stringSchema, ...properties } }
}

/** Returns the page of `content` at `args.offset` that fits in one tool result, and the offset of the next page. */
function getPage(content: string, args: JsonObject, { maxResultLength }: GoalToolContext): ToolResult {
  const start = Number(args.offset ?? 0)
  const end = start + Math.max(maxResultLength - PAGE_FOOTER_LENGTH, PAGE_FOOTER_LENGTH)
  const footer = end < content.length ? `\n[There is more: call again with offset ${end}]` : ''
  return { text: content.slice(start, end) + footer, isError: false }
}

interface SkillCatalog {
  skills: Map<string, Skill>
  skipped: string[]
}

/** Skills in the Agent Skills format. The prompt lists their names and descriptions, and tools load their content. */
export class Skills implements ToolSource {
  readonly #directories: readonly string[]
  readonly #logger: Logger
  #catalog: Promise<SkillCatalog> | undefined
  #readAt = -Infinity
  #loggedReasons = new Set<string>()

  readonly #readTools: GoalTool[] = [
    {
      name: 'load_skill',
      description: "Gives a skill's instructions, and lists its files",
      parameters: createParameterSchema([], { offset }),
      readOnly: true,
      run: async (args, context) => {
        const { body, files, isListComplete } = await this.#getSkill(args.skill)
        const list = `${isListComplete ? 'Files' : 'Files, among others'}: ${files.join(', ')}`
        return getPage(files.length > 0 ? `${body}\n\n${list}` : body, args, context)
      },
    },
    {
      name: 'read_skill_file',
      description: "Reads a text file of a skill, by its path in the skill's folder",
      parameters: createParameterSchema(['path'], { path: stringSchema, offset }),
      readOnly: true,
      run: async (args, context) => {
        const { directory } = await this.#getSkill(args.skill)
        return getPage(await readTextFile(await resolveSkillPath(directory, args.path as string)), args, context)
      },
    },
  ]

  readonly #scriptTool: GoalTool = {
    name: 'run_skill_script',
    description: "Runs a script in a skill's scripts folder. No shell reads the arguments",
    parameters: createParameterSchema(['script'], {
      script: stringSchema,
      args: { type: 'array', items: stringSchema, maxItems: 256 },
    }),
    readOnly: false,
    run: async ({ skill, script, args = [] }, { signal }) =>
      runScript(await this.#getSkill(skill), script as string, args as string[], signal),
  }

  /** If several of `directories` contain a skill of the same name, the first takes precedence. */
  constructor(directories: readonly string[], logger: Logger) {
    this.#directories = [...new Set(directories)]
    this.#logger = logger
  }

  async listTools(): Promise<GoalTool[]> {
    const skills = [...(await this.#getCatalog()).skills.values()]
    if (skills.length === 0) return []
    const hasScripts = skills.some((skill) => listScripts(skill).length > 0)
    return hasScripts ? [...this.#readTools, this.#scriptTool] : this.#readTools
  }

  async getInstructions(toolNames: ReadonlySet<string>): Promise<string | undefined> {
    if (!toolNames.has('load_skill')) return undefined
    const { skills } = await this.#getCatalog()
    const lines = [...skills.values()].map(({ name, description }) => `- ${name}: ${description}`)
    return ['When one of these skills fits the task, first call load_skill and follow it:', ...lines].join('\n')
  }

  /** Reads the directories again, bypassing the cache. */
  async getState(): Promise<SkillsState> {
    this.#readAt = -Infinity
    const { skills, skipped } = await this.#getCatalog()
    const listed = [...skills.values()].map(({ name, description }) => ({ name, description }))
    return { skills: listed, skipped_skills: skipped }
  }

  async #getSkill(name: unknown): Promise<Skill> {
    const { skills } = await this.#getCatalog()
    const skill = skills.get(name as string)
    if (!skill) throw new Error(`There is no such skill. There are: ${[...skills.keys()].join(', ')}`)
    return skill
  }

  #getCatalog(): Promise<SkillCatalog> {
    if (this.#catalog && performance.now() - this.#readAt < CACHE_TTL_MS) return this.#catalog
    this.#readAt = performance.now()
    return (this.#catalog = this.#readCatalog())
  }

  async #readCatalog(): Promise<SkillCatalog> {
    const catalog: SkillCatalog = { skills: new Map(), skipped: [] }
    for (const directory of this.#directories) {
      const entries = await readdir(directory, { withFileTypes: true }).catch((error: NodeJS.ErrnoException) => {
        if (error.code !== 'ENOENT') catalog.skipped.push(error.message)
        return []
      })
      const names = entries.filter((entry) => !entry.isFile() && !entry.name.startsWith('.')).map(({ name }) => name)
      for (const name of names.sort().filter((candidate) => !catalog.skills.has(candidate))) {
        try {
          if (catalog.skills.size === MAX_SKILLS) throw new Error(`There are over ${MAX_SKILLS} skills`)
          catalog.skills.set(name, await readSkill(name, join(directory, name)))
        } catch (error) {
          catalog.skipped.push(`${join(directory, name)}: ${getErrorMessage(error)}`)
        }
      }
    }
    for (const reason of catalog.skipped)
      if (!this.#loggedReasons.has(reason)) this.#logger.warn(`A skill was skipped. ${reason}`)
    this.#loggedReasons = new Set(catalog.skipped)
    return catalog
  }
}

const MAX_OUTPUT_LENGTH = 1024 * 1024

/** Running a script through its interpreter needs no executable bit, which copies and archives often lose. */
const INTERPRETERS: Record<string, string> = {
  '.js': process.execPath,
  '.mjs': process.execPath,
  '.cjs': process.execPath,
  '.py': 'python3',
  '.sh': 'bash',
}

export function listScripts({ files }: Skill): string[] {
  return files.filter((file) => file.startsWith('scripts/'))
}

function collectOutput(stream: Readable): () => string {
  let text = ''
  stream.setEncoding('utf8').on('data', (chunk: string) => {
    if (text.length < MAX_OUTPUT_LENGTH) text += chunk
  })
  return () => text.trimEnd()
}

export async function runScript(skill: Skill, name: string, args: string[], signal: AbortSignal): Promise<ToolResult> {
  const script = listScripts(skill).find((file) => file === name || file === `scripts/${name}`)
  if (!script) throw new Error(`The skill has no such script. It has: ${listScripts(skill).join(', ') || 'none'}`)
  const path = await resolveSkillPath(skill.directory, script)
  const interpreter = INTERPRETERS[extname(script).toLowerCase()]
  signal.throwIfAborted()
  const program = interpreter ? { command: interpreter, args: [path, ...args] } : { command: path, args }
  const child = new ProcessGroup({ ...program, cwd: skill.directory })
  child.process.stdin.end()
  const [getStdout, getStderr] = [collectOutput(child.process.stdout), collectOutput(child.process.stderr)]
  const stop = (): void => void child.stop()
  signal.addEventListener('abort', stop)
  const exitDescription = await child.ended
  signal.removeEventListener('abort', stop)
  signal.throwIfAborted()
  const isError = child.process.exitCode !== 0
  const stderrSection = getStderr() && `Standard error:\n${getStderr()}`
  const parts = [isError && `The script ${exitDescription}`, getStdout(), stderrSection]
  return { text: parts.filter(Boolean).join('\n'), isError }
}
