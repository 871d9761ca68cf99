// The entry point of the child process that `builder.ts` starts.
import { existsSync, readFileSync, rmSync } from 'node:fs'
import { mkdir, readFile, realpath, writeFile } from 'node:fs/promises'
import { join } from 'node:path'
import semver from 'semver'
import { decodeMessage } from '../../core/detections/formats/json-text.ts'
import { AndonError, getErrorMessage } from '../../core/util/errors.ts'
import type { Program } from '../sandbox/program.ts'
import { bundleModule, bundleProgram, type PluginSources } from './bundler.ts'
import { parsePackageJson, toManifest, type Manifest, type PackageJson } from './manifest.ts'
import type { Bundle } from './plugin-store.ts'

const tasks = {
  async buildPlugin({ spec, integrity }: { spec: string; integrity?: string }, tempDirectory: string): Promise<Bundle> {
    const fetched = await fetchPackage(spec, tempDirectory, integrity)
    const manifest = toManifest(fetched.packageJson)
    const { program } = await bundleProgram(fetched, manifest.outputSchema)
    return { manifest, program }
  },

  async buildFile(input: { directory: string; entry: string }): Promise<{ program: Program; files: string[] }> {
    const root = await realpath(input.directory)
    return bundleProgram({ root, directory: root, entry: input.entry })
  },

  /** Creates a package that has no dependencies, because its single module bundles them. */
  async packTarball(input: { spec: string }, tempDirectory: string): Promise<{ manifest: Manifest; bytes: Buffer }> {
    const fetched = await fetchPackage(input.spec, tempDirectory)
    const { name, version, license, andon } = fetched.packageJson
    const packageJson = { name, version, license, type: 'module', andon: { ...andon, entry: 'plugin.js' } }
    await mkdir(join(tempDirectory, 'package'))
    await writeFile(join(tempDirectory, 'package/package.json'), `${JSON.stringify(packageJson, undefined, 2)}\n`)
    await writeFile(join(tempDirectory, 'package/plugin.js'), await bundleModule(fetched))
    const { create } = await import('tar')
    const file = join(tempDirectory, 'plugin.tgz')
    await create({ file, cwd: tempDirectory, gzip: true, portable: true, noMtime: true }, ['package'])
    return { manifest: toManifest(fetched.packageJson), bytes: await readFile(file) }
  },
}

export type BuildTasks = typeof tasks

export interface BuildRequest {
  task: keyof BuildTasks
  input: never
  tempDirectory: string
}

export type BuildReply<Value> = { value: Value } | { errorMessage: string }

async function runTask({ task, input, tempDirectory }: BuildRequest): Promise<BuildReply<unknown>> {
  try {
    return { value: await tasks[task](input, tempDirectory) }
  } catch (error) {
    return { errorMessage: getErrorMessage(error) }
  }
}

process.once('message', (request: BuildRequest) => {
  void runTask(request).then((reply) => process.send!(reply))
  // The parent was killed, so it cannot remove `tempDirectory`.
  process.once('disconnect', () => {
    rmSync(request.tempDirectory, { recursive: true, force: true, maxRetries: 3 })
    process.exit(1)
  })
})
// Ignoring SIGINT lets the disconnect handler clean up after Ctrl-C has ended the parent.
process.on('SIGINT', () => {})

const ALGORITHM_BY_BYTES: Record<number, string> = { 32: 'sha256', 48: 'sha384', 64: 'sha512' }
/** `sha256sum` prints the file's name after the digest. */
const CHECKSUM_PATTERN = /^\s*(?:(?<prefix>sha\d+)[-:])?(?:(?<hex>(?:[\da-f]{32}){2,4})|(?<base64>[\w+/-]+)=*)(?:\s|$)/i

/** Converts a hex or base64 SHA-256, -384 or -512 digest, with or without its algorithm name, to npm's SRI format. */
export function parseChecksum(text: string): string {
  const { prefix, hex, base64 = '' } = CHECKSUM_PATTERN.exec(text)?.groups ?? {}
  const digest = hex ? Buffer.from(hex, 'hex') : Buffer.from(base64, 'base64')
  const algorithm = ALGORITHM_BY_BYTES[digest.length]
  if (algorithm && algorithm === (prefix?.toLowerCase() ?? algorithm))
    return `${algorithm}-${digest.toString('base64')}`
  const hint = 'pass the hash that "andon plugin pack", sha256sum or sha512sum prints'
  throw new AndonError('InstallError', `The integrity is not a whole SHA-256, SHA-384 or SHA-512 hash; ${hint}`)
}

/** A spec of this form may be a package name or a mistyped directory. */
const BARE_NAME = /^[\w.-]+$/

type FetchedPackage = PluginSources & { packageJson: PackageJson }

async function readPackageJson(directory: string): Promise<PackageJson> {
  const text = await readFile(join(directory, 'package.json'), 'utf8').catch((error: unknown) => {
    throw new AndonError('InstallError', `The plugin has no readable package.json: ${getErrorMessage(error)}`)
  })
  return parsePackageJson(text)
}

/** Omits `andon`, which a plugin imports only for its types. */
function getRuntimeDependencies({ dependencies = {} }: PackageJson): Record<string, string> {
  return Object.fromEntries(Object.entries(dependencies).filter(([name]) => name !== 'andon'))
}

/** Any installed version satisfies a `range` that is a path, a URL or a tag. */
function hasDependencies(directory: string, packageJson: PackageJson): boolean {
  return Object.entries(getRuntimeDependencies(packageJson)).every(([name, range]) => {
    const file = join(directory, 'node_modules', name, 'package.json')
    if (!existsSync(file)) return false
    const { version = '' } = decodeMessage(readFileSync(file)) as { version?: string }
    return !semver.validRange(range) || semver.satisfies(version, range, { includePrerelease: true })
  })
}

/**
 * Downloads the plugin `spec` and its dependencies into `tempDirectory`, without running their scripts. A directory
 * that already contains its dependencies is used in place, without network access.
 */
export async function fetchPackage(spec: string, tempDirectory: string, integrity?: string): Promise<FetchedPackage> {
  // npm would treat a bare directory name as a registry package.
  const localPath = existsSync(spec) ? await realpath(spec) : undefined
  const checksum = integrity === undefined ? undefined : parseChecksum(integrity)
  if (localPath && !checksum && existsSync(join(localPath, 'package.json'))) {
    const packageJson = await readPackageJson(localPath)
    if (hasDependencies(localPath, packageJson))
      return { root: localPath, directory: localPath, entry: packageJson.andon.entry, packageJson }
  }

  const { createNpmClient } = await import('./npm-client.ts')
  const npm = await createNpmClient(join(tempDirectory, 'cache'))
  const root = join(await realpath(tempDirectory), 'work')
  const directory = join(root, 'package')
  await mkdir(directory, { recursive: true })
  await npm.unpack(localPath ?? spec, directory, checksum)
  const packageJson = await readPackageJson(directory).catch((error: unknown) => {
    if (localPath || !BARE_NAME.test(spec)) throw error
    const explanation = `The directory "${spec}" does not exist, so the name was resolved as a registry package`
    throw new AndonError('InstallError', `${explanation}. ${getErrorMessage(error)}`)
  })
  if (!hasDependencies(directory, packageJson)) {
    // A generated manifest in the parent directory bypasses the plugin's workspaces, overrides and .npmrc.
    await writeFile(join(root, 'package.json'), JSON.stringify({ dependencies: getRuntimeDependencies(packageJson) }))
    await npm.installDependencies(root)
  }
  return { root, directory, entry: packageJson.andon.entry, packageJson }
}
