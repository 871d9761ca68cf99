import { constants } from 'node:fs'
import { open, readdir, realpath } from 'node:fs/promises'
import { join, relative, resolve, sep } from 'node:path'
import { parseDocument } from 'yaml'
import { isJsonObject } from '../../core/util/json.ts'
import { formatMebibytes, LIMITS } from '../../core/util/limits.ts'
import { findExcessiveNesting } from '../../core/util/yaml-depth.ts'

const MAX_FILES = 200
const MAX_DESCRIPTION_LENGTH = 1024
const FRONT_MATTER = /^\s*---[ \t]*\n([^]*?)\n---[ \t]*(?:\n|$)/

export interface Skill {
  name: string
  description: string
  /** The real path of the skill's directory. */
  directory: string
  body: string
  /** Paths relative to `directory`, with `/` as the separator. */
  files: string[]
  /** False if `files` was truncated at `MAX_FILES`. */
  isListComplete: boolean
}

/** Returns the real path of `path` in `directory`. Throws if it is hidden or, after resolving links, outside it. */
export async function resolveSkillPath(directory: string, path: string): Promise<string> {
  const realPath = await realpath(resolve(directory, path.replaceAll('\\', '/'))).catch(() => undefined)
  const isInside = realPath?.startsWith(directory + sep) && !realPath.slice(directory.length).includes(`${sep}.`)
  if (!realPath || !isInside)
    throw new Error(`The skill has no file ${JSON.stringify(path)}; load_skill lists its files`)
  return realPath
}

export async function readTextFile(path: string): Promise<string> {
  // Without O_NONBLOCK, opening a named pipe would block forever.
  await using file = await open(path, constants.O_RDONLY | constants.O_NONBLOCK)
  const stats = await file.stat()
  if (!stats.isFile()) throw new Error('It is not a file')
  if (stats.size > LIMITS.configFileBytes)
    throw new Error(`It is larger than ${formatMebibytes(LIMITS.configFileBytes)}`)
  const bytes = await file.readFile()
  const text = new TextDecoder(bytes[0] === 0xff && bytes[1] === 0xfe ? 'utf-16le' : 'utf-8').decode(bytes)
  if (/[\0\uFFFD]/.test(text)) throw new Error('It is not UTF-8 text')
  return text.replace(/\r\n?/g, '\n')
}

function parseDescription(frontMatter: string): string {
  if (findExcessiveNesting(frontMatter) !== undefined) throw new Error('Its front matter nests too deeply; flatten it')
  const document = parseDocument(frontMatter, { schema: 'failsafe', uniqueKeys: false, prettyErrors: false })
  const [error] = document.errors
  // `description: Use when: ...` is invalid YAML, but common in skills.
  const fields: unknown = error
    ? { description: /^description:[ \t]*(\w.*)$/m.exec(frontMatter)?.[1] }
    : document.toJS()
  const description = isJsonObject(fields) ? fields.description : undefined
  if (typeof description !== 'string' || description.trim() === '') {
    throw new Error(error ? `Its front matter is not YAML: ${error.message}` : 'Its front matter needs a description')
  }
  return description.replace(/\s+/g, ' ').trim().slice(0, MAX_DESCRIPTION_LENGTH)
}

/** Lists the files under `start` breadth-first, relative to `directory`. */
async function walkDirectory(directory: string, start: string): Promise<Pick<Skill, 'files' | 'isListComplete'>> {
  const files: string[] = []
  const directories = [start]
  for (const current of directories) {
    for (const entry of await readdir(current, { withFileTypes: true })) {
      if (files.length + directories.length > MAX_FILES) return { files, isListComplete: false }
      if (/^(\.|node_modules$|__pycache__$)/.test(entry.name)) continue
      const path = join(current, entry.name)
      if (entry.isDirectory()) directories.push(path)
      else files.push(relative(directory, path).replaceAll(sep, '/'))
    }
  }
  return { files, isListComplete: true }
}

/** Lists `scripts/` separately if the list is truncated, since only a listed script can be run. */
async function listSkillFiles(directory: string): Promise<Pick<Skill, 'files' | 'isListComplete'>> {
  const { files, isListComplete } = await walkDirectory(directory, directory)
  const start = isListComplete ? undefined : await resolveSkillPath(directory, 'scripts').catch(() => undefined)
  const scripts = start === undefined ? [] : (await walkDirectory(directory, start)).files
  return { files: [...new Set([...files, ...scripts])].sort(), isListComplete }
}

/** `name` is the directory's name, which the format requires the front matter to repeat. Throws if invalid. */
export async function readSkill(name: string, path: string): Promise<Skill> {
  const directory = await realpath(path)
  const { files: allFiles, isListComplete } = await listSkillFiles(directory)
  const mainFile = allFiles.find((file) => file.toLowerCase() === 'skill.md') ?? 'SKILL.md'
  const mainPath = await resolveSkillPath(directory, mainFile).catch(() => undefined)
  if (!mainPath) throw new Error('It has no SKILL.md')
  const text = await readTextFile(mainPath)
  const [header, frontMatter] = FRONT_MATTER.exec(text) ?? []
  if (!header) throw new Error('SKILL.md must begin with a name and a description between two lines of ---')
  const files = allFiles.filter((file) => file !== mainFile)
  const body = text.slice(header.length).trim()
  return { name, description: parseDescription(frontMatter!), directory, body, files, isListComplete }
}
