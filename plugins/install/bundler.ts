import { existsSync } from 'node:fs'
import { isBuiltin } from 'node:module'
import { isAbsolute, join, relative, sep } from 'node:path'
import { Ajv } from 'ajv'
import standalone from 'ajv/dist/standalone/index.js'
import { build, type BuildFailure, type BuildOptions, type Message, type Plugin } from 'esbuild'
import { AndonError, getErrorMessage } from '../../core/util/errors.ts'
import type { JsonObject } from '../../core/util/json.ts'
import { formatMebibytes } from '../../core/util/limits.ts'
import { BUNDLE_GLOBALS } from '../sandbox/guest.ts'
import { PLUGIN_LIMITS } from '../sandbox/limits.ts'
import type { Program } from '../sandbox/program.ts'

const CODE_FILE = /\.(?:[cm]?[jt]sx?|json)$/
const MAX_REPORTED_ERRORS = 10

export interface PluginSources {
  /** No file outside this directory is bundled. Both `root` and `directory` are real paths. */
  root: string
  /** The package directory. `entry` and the paths in stack traces are relative to it. */
  directory: string
  entry: string
}

/** Rejects files outside `root`. esbuild passes real paths, so a symbolic link cannot bypass the check. */
function createRootGuard(root: string): Plugin {
  return {
    name: 'confined',
    setup: (builder) =>
      builder.onLoad({ filter: /^/, namespace: 'file' }, ({ path }) => {
        const relativePath = relative(root, path)
        if (relativePath.startsWith(`..${sep}`) || isAbsolute(relativePath)) {
          const text = `${path} is outside the plugin directory; copy it in, or list its package in dependencies`
          return { errors: [{ text }] }
        }
        if (CODE_FILE.test(path)) return undefined
        return { errors: [{ text: `${relativePath} is not JavaScript, TypeScript or JSON` }] }
      }),
  }
}

/** Rejects imports of URLs, which esbuild would leave in the bundle, where they are syntax errors. */
const urlImportGuard: Plugin = {
  name: 'no-urls',
  setup: (builder) =>
    builder.onResolve({ filter: /^(https?:)?\/\// }, ({ kind }) => {
      const text = 'a plugin cannot import from a URL; copy the module in, or list its package in dependencies'
      return kind === 'import-statement' ? { errors: [{ text }] } : undefined
    }),
}

function explainBuildError({ text, location }: Message): string {
  const unresolved = /^Could not resolve "(.*)"$/.exec(text)?.[1]
  if (unresolved === undefined) return text
  if (unresolved.startsWith('node:') || isBuiltin(unresolved)) {
    return `"${unresolved}" is unsupported: a plugin has none of Node's modules, only its context`
  }
  if (location?.file === '<stdin>') {
    return `its entry "${unresolved}" is not in the package; check andon.entry, and that "files", .npmignore or .gitignore does not leave it out`
  }
  return /^[./#]/.test(unresolved) ? text : `${text}; list its package in dependencies, the only list that is installed`
}

function formatBuildError(message: Message): string {
  const { location } = message
  const position =
    location && location.file !== '<stdin>' ? `${location.file}:${location.line}:${location.column + 1}: ` : ''
  return `\n  - ${position}${explainBuildError(message)}`
}

async function runEsbuild(
  { root, directory }: PluginSources,
  contents: string,
  options: BuildOptions,
): Promise<{ texts: string[]; files: string[] }> {
  try {
    const { outputFiles, metafile } = await build({
      ...ISOLATE_BUILD_OPTIONS,
      ...options,
      stdin: { contents, resolveDir: directory },
      absWorkingDir: directory,
      outfile: 'andon-bundle.js',
      format: 'esm',
      sourcesContent: false,
      write: false,
      metafile: true,
      plugins: [createRootGuard(root), urlImportGuard],
    })
    const files = Object.keys(metafile.inputs).map((file) => join(directory, file))
    const texts = outputFiles.toSorted((a, b) => a.path.length - b.path.length).map(({ text }) => text)
    return { texts, files: files.filter(existsSync) }
  } catch (error) {
    const { errors } = error as Partial<BuildFailure>
    if (!errors) throw error
    const list = errors.slice(0, MAX_REPORTED_ERRORS).map(formatBuildError).join('')
    throw new AndonError('InstallError', `The plugin does not build:${list}`)
  }
}

const createEntryImport = ({ entry }: PluginSources): string =>
  `import * as plugin from ${JSON.stringify(`./${entry}`)};`

/** Bundles `sources.entry` and its imports into one script. `files` lists the input files. */
export async function bundleProgram(
  sources: PluginSources,
  outputSchema?: JsonObject,
): Promise<{ program: Program; files: string[] }> {
  // A module without imports or exports is a valid body for an async function, even with top-level await.
  const { texts, files } = await runEsbuild(sources, `${createEntryImport(sources)} __andonExports = plugin`, {
    banner: { js: `'use strict'; globalThis.${BUNDLE_GLOBALS.bundle} = async () => { let __andonExports;` },
    footer: { js: 'return __andonExports }' },
    sourcemap: 'external',
  })
  const [code, map] = texts as [string, string]
  if (Buffer.byteLength(code) > PLUGIN_LIMITS.bundleBytes) {
    const limit = formatMebibytes(PLUGIN_LIMITS.bundleBytes)
    throw new AndonError('InstallError', `The plugin and its dependencies make more than ${limit} of code; import less`)
  }
  return { program: { code, map, prelude: await buildPrelude(code, outputSchema) }, files }
}

/** Bundles `sources.entry` and its imports into one module, with an inline source map for stack traces. */
export async function bundleModule(sources: PluginSources): Promise<string> {
  const contents = `${createEntryImport(sources)} export default [plugin, plugin.default].find((it) => it?.run)`
  const { texts } = await runEsbuild(sources, contents, { sourcemap: 'inline' })
  return texts[0]!
}

export const ISOLATE_BUILD_OPTIONS = {
  bundle: true,
  platform: 'browser',
  conditions: ['worker', 'module'],
  target: 'node26',
  supported: { 'dynamic-import': false },
  define: { global: 'globalThis', 'import.meta': '{}', 'process.env.NODE_ENV': '"production"' },
  tsconfigRaw: {},
  logLevel: 'silent',
} as const satisfies BuildOptions

/** Each polyfill adds milliseconds to the creation of a context, so only those that a plugin names are included. */
const POLYFILLS = {
  URL: "require('core-js-pure/stable/url')",
  URLSearchParams: "require('core-js-pure/stable/url-search-params')",
  structuredClone: "require('core-js-pure/stable/structured-clone')",
  atob: "require('core-js-pure/stable/atob')",
  btoa: "require('core-js-pure/stable/btoa')",
  TextEncoder: "require('@exodus/bytes/encoding-lite.js').TextEncoder",
  TextDecoder: "require('@exodus/bytes/encoding-lite.js').TextDecoder",
}

/** Compiles `schema` to code that runs in the sandbox, where catastrophic backtracking blocks only this plugin. */
function compileOutputValidator(schema: JsonObject): string {
  const ajv = new Ajv({ strict: false, validateSchema: false, logger: false, code: { source: true } })
  try {
    const code = standalone.default(ajv, ajv.compile({ ...schema, $async: false }))
    return `{ const module = {}; ${code}; globalThis.${BUNDLE_GLOBALS.checkOutput} = module.exports }`
  } catch (error) {
    throw new AndonError('InstallError', `andon.outputSchema is not a usable JSON Schema: ${getErrorMessage(error)}`)
  }
}

/** Builds, from Andon's own dependencies, the script that runs before the plugin's `code`. */
export async function buildPrelude(code: string, outputSchema?: JsonObject): Promise<string> {
  const usedPolyfills = Object.entries(POLYFILLS).filter(([name]) => new RegExp(`\\b${name}\\b`).test(code))
  const statements = usedPolyfills.map(([name, value]) => `globalThis.${name} = ${value};`)
  if (outputSchema) statements.push(compileOutputValidator(outputSchema))
  if (statements.length === 0) return ''
  const stdin = { contents: statements.join('\n'), resolveDir: import.meta.dirname }
  // The browser builds of the polyfills depend on the globals that they are meant to provide.
  const neutralPlatformOptions = { platform: 'neutral', mainFields: ['main'], conditions: [] } satisfies BuildOptions
  const options = { ...ISOLATE_BUILD_OPTIONS, ...neutralPlatformOptions, stdin }
  const { outputFiles } = await build({ ...options, format: 'iife', minify: true, write: false })
  return outputFiles[0]!.text
}
