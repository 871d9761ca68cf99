import { existsSync, readdirSync, statSync } from 'node:fs'
import { dirname, join, relative, sep } from 'node:path'
import { readFileStamp } from '../../core/util/file-stamp.ts'
import type { Program } from '../../plugins/sandbox/program.ts'

const DOTTED_NAME = /^[\w-]+(?:\.[\w-]+)*$/
const SCRIPT_EXTENSION = /\.[cm]?[jt]s$/
const ENTRY_SUFFIXES = ['.ts', '.js', '.mts', '.mjs', '/index.ts', '/index.js']
const PORTING_GUIDE = 'see "Porting an AQH agent" in docs/writing-plugins.md'

/** Loads agents from source files in the configs directory. Each is bundled on load, and again after an edit. */
export class AgentFiles {
  readonly #directory: string
  readonly #programs = new Map<string, Program>()
  readonly #stamps = new Map<string, string>()
  #editCount = 0

  constructor(configsDirectory: string) {
    this.#directory = configsDirectory
  }

  /** Returns a counter that increases whenever a source file of an agent has changed. */
  countEdits(): number {
    for (const [file, cached] of this.#stamps) {
      const stamp = readFileStamp(file)
      if (stamp === cached) continue
      this.#stamps.set(file, stamp)
      this.#programs.clear()
      this.#editCount++
    }
    return this.#editCount
  }

  /** Returns undefined unless `module` is a path or a dotted name. */
  async load(module: string): Promise<Program | undefined> {
    const entry = this.#resolveEntry(module)
    if (entry === undefined) return undefined
    const cached = this.#programs.get(entry)
    if (cached) return cached

    const { runBuildTask } = await import('../../plugins/install/builder.ts')
    const startedAt = Date.now()
    // A failed build does not report its input files, so watch the scripts in the entry's directory for the fix.
    const siblings = readdirSync(dirname(entry)).map((name) => join(dirname(entry), name))
    this.#watch(siblings.filter((file) => SCRIPT_EXTENSION.test(file)))
    const directory = this.#directory
    const { program, files } = await runBuildTask('buildFile', { directory, entry: relative(directory, entry) })
    const sourceFiles = files.filter((file) => !file.includes(`${sep}node_modules${sep}`))
    this.#watch(sourceFiles)
    // Clearing the stamp of a file that was edited during the build triggers another build.
    for (const file of sourceFiles) {
      const { ctimeMs } = statSync(file)
      if (ctimeMs >= startedAt && ctimeMs <= Date.now()) this.#stamps.set(file, '')
    }
    this.#programs.set(entry, program)
    return program
  }

  #watch(files: readonly string[]): void {
    for (const file of files) this.#stamps.getOrInsertComputed(file, readFileStamp)
  }

  #resolveEntry(module: string): string | undefined {
    const isPath = module.includes('/') || SCRIPT_EXTENSION.test(module) || module.endsWith('.py')
    if (!isPath && !DOTTED_NAME.test(module)) return undefined
    const base = join(this.#directory, isPath ? module : module.replaceAll('.', '/'))
    if (module.startsWith('/') || relative(this.#directory, base).split(sep)[0] === '..') {
      throw new Error(`an agent's file must be in ${this.#directory}, with a path relative to it`)
    }
    const candidates = SCRIPT_EXTENSION.test(base) ? [base] : ENTRY_SUFFIXES.map((suffix) => base + suffix)
    const entry = candidates.find((file) => existsSync(file))
    if (entry !== undefined) return entry

    this.#watch(candidates)
    if (base.endsWith('.py') || existsSync(`${base}.py`) || existsSync(join(base, '__init__.py'))) {
      throw new Error(`it is Python, and Andon runs TypeScript and JavaScript; ${PORTING_GUIDE}`)
    }
    if (!isPath && !module.includes('.')) return undefined
    throw new Error(`there is no ${candidates[0]}${isPath ? '' : `. If it is a Python module, ${PORTING_GUIDE}`}`)
  }
}
