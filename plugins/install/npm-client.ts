import { pipeline } from 'node:stream/promises'
import Arborist from '@npmcli/arborist'
import Config from '@npmcli/config'
import npmDefinitions from '@npmcli/config/lib/definitions/index.js'
import parseSpec from 'npm-package-arg'
import pacote from 'pacote'
import ssri from 'ssri'
import { extract, type ReadEntry } from 'tar'
import { AndonError, getErrorMessage } from '../../core/util/errors.ts'
import { formatMebibytes } from '../../core/util/limits.ts'
import { PLUGIN_LIMITS } from '../sandbox/limits.ts'
import { stripUrlCredentials } from './credentials.ts'

const BLOCK_BYTES = 4096
const NO_INTEGRITY_MESSAGE =
  'a directory or git URL has no integrity to check; pack it first, or end the URL with #<commit>'
const MESSAGES_BY_CODE: Record<string, string> = {
  EINTEGRITY: 'it does not match its checksum, so it was damaged or tampered with',
  ECONNRESET: 'the connection was reset; try again',
  TAR_ABORT: 'the archive is damaged',
  Z_DATA_ERROR: 'the archive is damaged',
  Z_BUF_ERROR: 'the archive is truncated',
  TAR_BAD_ARCHIVE: 'the archive is damaged',
  TAR_ENTRY_INVALID: 'the archive is damaged',
}

interface NpmClient {
  unpack(spec: string, directory: string, integrity?: string): Promise<void>
  installDependencies(directory: string): Promise<void>
}

function createFetchError(subject: string, error: unknown, disallowedCause: string): AndonError {
  const { code = '', tarCode = '', stderr = '' } = error as { code?: string; tarCode?: string; stderr?: string }
  const explanation = MESSAGES_BY_CODE[code] ?? MESSAGES_BY_CODE[tarCode]
  const reason = String(code).startsWith('EALLOW') ? disallowedCause : explanation
  const cause = reason ? `${reason} (${getErrorMessage(error)})` : `${getErrorMessage(error)} ${stderr}`.trim()
  return new AndonError('InstallError', stripUrlCredentials(`Cannot get ${subject}: ${cause}`))
}

function assertPackageSize(byteCount: number): void {
  const { packageBytes } = PLUGIN_LIMITS
  if (byteCount > packageBytes) throw new Error(`it unpacks to more than ${formatMebibytes(packageBytes)}`)
}

/** Reads `tarball` to its end, and rejects if it does not match `integrity` or is larger than `packageBytes`. */
async function readVerifiedTarball(tarball: NodeJS.ReadableStream, integrity?: string): Promise<Uint8Array[]> {
  const chunks: Uint8Array[] = []
  let byteCount = 0
  // pacote's own check is not used, since it prefers the registry's hash to `integrity`.
  await pipeline(tarball, ssri.integrityStream({ integrity }), async (input: AsyncIterable<Uint8Array>) => {
    for await (const chunk of input) {
      assertPackageSize((byteCount += chunk.length))
      chunks.push(chunk)
    }
  })
  return chunks
}

/** Extracts only regular files, so that no link can point outside `cwd`. */
async function unpackFiles(tarball: NodeJS.ReadableStream, cwd: string, integrity?: string): Promise<void> {
  let byteCount = 0
  const filter = (_path: string, { type, size }: ReadEntry): boolean => {
    assertPackageSize((byteCount += size + BLOCK_BYTES))
    return type.endsWith('File')
  }
  // `extract` can stop reading at the end-of-archive marker, so the integrity check must finish first.
  const input = await readVerifiedTarball(tarball, integrity)
  await extract({ input, cwd, strip: 1, strict: true, preserveOwner: false, filter })
}

/** Uses the operator's npm settings (registry, tokens, proxy, certificates), and never runs a script. */
export async function createNpmClient(cache: string): Promise<NpmClient> {
  const config = new Config({ ...npmDefinitions, npmPath: cache, argv: [] })
  await config.load()
  const options = { ...config.flat, cache, ignoreScripts: true, retry: { retries: 1, minTimeout: 500 }, Arborist }
  // npm's defaults refuse git and tarball URLs. The operator names `spec`, so only an explicit setting refuses them here.
  const unpackOptions = {
    ...options,
    ...(config.isDefault('allow-git') && { allowGit: 'all' }),
    ...(config.isDefault('allow-remote') && { allowRemote: 'all' }),
  }
  return {
    async unpack(spec, directory, integrity) {
      try {
        if (integrity && ['git', 'directory'].includes(parseSpec(spec).type)) throw new Error(NO_INTEGRITY_MESSAGE)
        await pacote.tarball.stream(spec, (tarball) => unpackFiles(tarball, directory, integrity), unpackOptions)
      } catch (error) {
        throw createFetchError(spec, error, "npm's allow-* settings refuse this type of source")
      }
    },
    async installDependencies(path) {
      // A dependency on a path would copy the host's files into the bundle, and one on a URL would call any server.
      const registryOnlyOptions = { allowDirectory: 'none', allowFile: 'none', allowGit: 'none', allowRemote: 'none' }
      const flags = { global: false, dryRun: false, packageLockOnly: false, audit: false, binLinks: false, save: false }
      const settings = { ...options, ...registryOnlyOptions, ...flags, path }
      try {
        await new Arborist(settings).reify(settings)
      } catch (error) {
        const disallowedCause = 'a plugin may depend only on packages of the registry'
        throw createFetchError("the plugin's dependencies", error, disallowedCause)
      }
    },
  }
}
