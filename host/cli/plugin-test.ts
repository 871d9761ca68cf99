import { writeFile } from 'node:fs/promises'
import { join } from 'node:path'
import type { Agent } from '../../core/agents/agent.ts'
import { DEFAULT_REGISTRY } from '../../core/agents/registry.ts'
import type { RunResult } from '../../core/batches/batch-run.ts'
import { ConfigDocument } from '../../core/config/config-document.ts'
import { getAgentBlock, type AgentsFile } from '../../core/config/config.ts'
import { FALLBACK_DOMAIN } from '../../core/questions/domains.ts'
import type { QuestionResult } from '../../core/questions/question.ts'
import { DEFAULTS_DIR } from '../../core/settings/settings.ts'
import { AndonError } from '../../core/util/errors.ts'
import { getOwnValue, stringifyJson, type JsonObject } from '../../core/util/json.ts'
import type { Logger } from '../../core/util/logger.ts'
import { createValidator } from '../../core/util/schema.ts'
import { runBuildTask } from '../../plugins/install/builder.ts'
import { toRegistryItem, validateAgentConfig } from '../../plugins/install/conflicts.ts'
import { DirectoryPluginStore } from '../../plugins/install/directory-store.ts'
import { describeGrants } from '../../plugins/install/grants.ts'
import { Installer } from '../../plugins/install/installer.ts'
import type { Manifest } from '../../plugins/install/manifest.ts'
import { openInstallation } from '../plugins/installation.ts'
import { confirmGrants } from './plugin-manage.ts'
import { escapeTerminalLines, escapeTerminalText, formatTerminalJson } from './report.ts'
import { createTempDataDirectory, readBatch, withTemporaryHost } from './run.ts'

export interface TestOptions {
  input?: string
  config?: string
  upstream?: string
  query?: string
  yes?: boolean
}

type TestConfig = { file: AgentsFile; modules: Record<string, Agent> }

const validateObject = createValidator({ type: 'object' })

function parseYamlOption(name: string, text: string | undefined): JsonObject | undefined {
  return text === undefined ? undefined : (new ConfigDocument(name, text, 'yaml').read(validateObject) as JsonObject)
}

/** Returns a logger that prints the entries of `agent`, and discards the host's. */
function createAgentLogger(agent: string, isEnabled: boolean = false): Logger {
  const createLogMethod =
    (level: string) =>
    (first: string | { data?: string }, message: string = ''): void => {
      const text = typeof first === 'string' ? first : `${message} ${first.data ?? ''}`
      if (isEnabled) console.error(`${level}: ${escapeTerminalLines(text)}`)
    }
  const child = (fields: JsonObject): Logger => createAgentLogger(agent, fields.agent === agent)
  const [debug, info, warn, error] = ['debug', 'info', 'warn', 'error'].map(createLogMethod)
  return { debug, info, warn, error, child } as Logger
}

/** Returns the rules of `file`, with a registry of only the plugin and its dependencies (built-ins or stubs). */
function createTestConfig(manifest: Manifest, file: AgentsFile, options: TestOptions): TestConfig {
  const { use_case_id, analysis, policy, evidence, ticketing } = file
  const stubOutputs = parseYamlOption('--upstream', options.upstream) ?? {}
  const dependencies = new Set(manifest.dependsOn)
  const modules: Record<string, Agent> = {}
  const registry = [toRegistryItem(manifest)]
  for (const name of dependencies) {
    const builtin = Object.hasOwn(stubOutputs, name) ? undefined : DEFAULT_REGISTRY.find((item) => item.name === name)
    builtin?.depends_on?.forEach((dependency) => dependencies.add(dependency))
    modules[`stub:${name}`] = { run: () => (getOwnValue(stubOutputs, name) ?? {}) as JsonObject }
    registry.push(builtin ?? { name, module: `stub:${name}` })
  }
  const block = { [manifest.agent]: parseYamlOption('--config', options.config) ?? getOwnValue(file, manifest.agent) }
  // The fallback domain receives every question, so the plugin is called regardless of routing.
  const domain = { name: manifest.agent, module: registry[0]!.module, domain: FALLBACK_DOMAIN }
  const agents = manifest.domain ? { agent_registry: [], domain_agents: [domain] } : { agent_registry: registry }
  return { file: { ...block, use_case_id, analysis, policy, evidence, ticketing, ...agents }, modules }
}

/** Installs the plugin `spec` into a temporary host, and makes one run. Returns the exit code. */
export async function runTestCommand(spec: string, options: TestOptions): Promise<number> {
  const detections = await readBatch([options.input ?? join(DEFAULTS_DIR, 'samples/simulated-line.csv')])
  const bundle = await runBuildTask('buildPlugin', { spec })
  const { agent, permissions, domain, tools } = bundle.manifest
  const { query } = options
  if (Boolean(domain) !== Boolean(query)) {
    throw new AndonError('InvalidInput', 'A plugin with a domain needs --query, and no other takes it')
  }
  const { file, modules } = createTestConfig(bundle.manifest, await openInstallation(process.env).readAgents(), options)
  const { issues } = validateAgentConfig(bundle.manifest, agent, getAgentBlock(file, agent))
  if (issues.length > 0) {
    throw new AndonError('InvalidInput', `The plugin needs settings, which --config gives: ${issues.join('; ')}`)
  }

  const dataDirectory = createTempDataDirectory('plugin')
  const installer = new Installer(new DirectoryPluginStore(dataDirectory), async () => file)
  await installer.install(bundle, spec, async (manifest) => {
    // HTTP requests, secrets and tools have real effects in a test too, so they need approval.
    if (options.yes || !(permissions.http?.length || permissions.secrets?.length || tools?.length)) return
    console.error(['It may:', ...describeGrants(manifest)].join('\n  - '))
    await confirmGrants('Grant this for one run?')
  })
  const path = join(dataDirectory, 'agents.yaml')
  await writeFile(path, stringifyJson(file))
  const settings = { AGENTS_CONFIG_PATH: path, AGENT_MODE: 'sequential' }
  const result = await withTemporaryHost<QuestionResult | RunResult>(
    (host) => (query ? host.ask(query) : host.run({ detections })),
    { settings, modules, pluginsFrom: { DATA_DIR: dataDirectory }, logger: createAgentLogger(agent) },
  )

  for (const { message } of result.errors) console.error(`andon: ${escapeTerminalText(message)}`)
  if (result.errors.length > 0) return 1
  console.log(formatTerminalJson('query' in result ? result : result.extra_agents?.[agent]))
  return 0
}
