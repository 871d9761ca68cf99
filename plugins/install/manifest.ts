import { permissionsSchema, type Permissions } from '../../core/agents/capabilities.ts'
import { validateAgentName } from '../../core/agents/registry.ts'
import { domainProperties } from '../../core/questions/domains.ts'
import { AndonError, formatIssue, getErrorMessage } from '../../core/util/errors.ts'
import { exceedsDepth, isJsonObject, type JsonObject } from '../../core/util/json.ts'
import { createValidator } from '../../core/util/schema.ts'
import { PLUGIN_LIMITS } from '../sandbox/limits.ts'
import { validatePermissions } from './grants.ts'

const API_VERSION = 1
const PACKAGE_NAME = /^(?:@[a-z\d][\w.-]*\/)?[a-z\d][\w.-]*$/i
const VERSION = /^\d+\.\d+\.\d+(?:[+-][\w.+-]+)?$/
// The description is printed beside the permissions, which terminal control characters could overwrite.
const CONTROL_CHARACTER = /[\p{Cc}\p{Bidi_Control}]/u

/** The name, the version and the `andon` object of a plugin's package.json. Its keys are public and stored. */
export interface Manifest {
  name: string
  version: string
  apiVersion: number
  agent: string
  entry: string
  description?: string
  dependsOn: string[]
  permissions: Permissions
  /** If set, the plugin answers the questions of this domain and takes no part in batch runs. */
  domain?: string
  keywords?: string[]
  tools?: string[]
  configSchema?: JsonObject
  outputSchema?: JsonObject
}

export interface PackageJson {
  name: string
  version: string
  license?: unknown
  dependencies?: Record<string, string>
  andon: Omit<Manifest, 'name' | 'version'>
}

const nameSchema = { type: 'string', minLength: 1, maxLength: 214 } as const

const validateSchema = createValidator({
  type: 'object',
  required: ['name', 'version', 'andon'],
  properties: {
    name: nameSchema,
    version: nameSchema,
    dependencies: { type: 'object', additionalProperties: { type: 'string' } },
    andon: {
      type: 'object',
      required: ['apiVersion', 'agent', 'entry'],
      additionalProperties: false,
      properties: {
        apiVersion: { type: 'integer' },
        agent: nameSchema,
        entry: nameSchema,
        description: { type: 'string', maxLength: 500 },
        dependsOn: { type: 'array', default: [], maxItems: 100, items: nameSchema },
        permissions: { ...permissionsSchema, default: {} },
        ...domainProperties,
        configSchema: { type: 'object' },
        outputSchema: { type: 'object' },
      },
    },
  },
})

function createManifestError(issues: readonly string[]): AndonError {
  const list = issues.map((issue) => `\n  - ${issue}`).join('')
  return new AndonError('InstallError', `The package.json does not describe a valid Andon plugin:${list}`)
}

function validateValues({ name, version, andon }: PackageJson): string[] {
  const isDependentDomain = andon.domain && andon.dependsOn.length > 0
  const dependencyIssue = andon.dependsOn.map(validateAgentName).find(Boolean)
  const issues = {
    name: PACKAGE_NAME.test(name) ? undefined : 'must be the name of an npm package',
    version: VERSION.test(version) ? undefined : 'must be a version such as 1.0.0',
    'andon.agent': validateAgentName(andon.agent),
    'andon.dependsOn': isDependentDomain ? 'must be empty for a domain' : dependencyIssue,
    'andon.domain': !andon.domain && (andon.tools ?? andon.keywords) ? 'is needed with tools and keywords' : undefined,
    'andon.description': CONTROL_CHARACTER.test(andon.description ?? '') ? 'must be one line of plain text' : undefined,
  }
  return [
    ...Object.entries(issues).flatMap(([key, issue]) => (issue ? `${key} ${issue}` : [])),
    ...validatePermissions(andon.permissions).map((issue) => `andon.permissions.${issue}`),
  ]
}

/** Throws an `InstallError` that lists every validation issue in `source`. */
export function parsePackageJson(source: string): PackageJson {
  let value: unknown
  try {
    value = JSON.parse(source.replace(/^\uFEFF/, ''))
  } catch (error) {
    throw createManifestError([getErrorMessage(error)])
  }
  if (!isJsonObject(value) || !isJsonObject(value.andon)) throw createManifestError(['it has no "andon" object'])
  const { apiVersion } = value.andon
  if (typeof apiVersion === 'number' && apiVersion !== API_VERSION) {
    throw createManifestError([`it is written for plugin API ${apiVersion}, and this Andon has API ${API_VERSION}`])
  }
  if (exceedsDepth(value) || JSON.stringify(value.andon).length > PLUGIN_LIMITS.manifestBytes) {
    throw createManifestError([`andon is nested too deeply, or longer than ${PLUGIN_LIMITS.manifestBytes} characters`])
  }
  const schemaIssues = validateSchema(value).map(formatIssue)
  const packageJson = value as unknown as PackageJson
  const issues = schemaIssues.length > 0 ? schemaIssues : validateValues(packageJson)
  if (issues.length > 0) throw createManifestError(issues)
  return packageJson
}

export function toManifest({ name, version, andon }: PackageJson): Manifest {
  return { name, version, ...andon }
}

export function formatPluginLabel({ name, version }: Pick<Manifest, 'name' | 'version'>): string {
  return `${name}@${version}`
}
