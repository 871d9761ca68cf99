import type { Registry } from '../../core/agents/registry.ts'
import { computeRoute } from '../../core/agents/route.ts'
import type { Config } from '../../core/config/config.ts'
import { SEVERITIES } from '../../core/rules/severity.ts'
import type { Settings } from '../../core/settings/settings.ts'
import { formatRegistryAsMermaid, formatStatechartAsMermaid } from '../../core/views/mermaid.ts'
import { listMachines, toStatechart } from '../../core/views/statechart.ts'
import { runMachine } from '../../machines/run.ts'
import { loadConfig } from '../config/load-config.ts'
import { prepareHost } from '../create-host.ts'

const formatDiagramSection = (title: string, diagram: string): string =>
  `## ${title}\n\n\`\`\`mermaid\n${diagram}\n\`\`\``

/** Returns Markdown with a Mermaid diagram of each machine, and one of the agents. */
function formatGraphs(registry: Registry): string {
  const charts = listMachines(runMachine).map(toStatechart)
  return [
    ...charts.map((chart) => formatDiagramSection(`The ${chart.id} machine`, formatStatechartAsMermaid(chart))),
    formatDiagramSection('The agent graph', formatRegistryAsMermaid(registry)),
  ].join('\n\n')
}

function formatConfigSummary({ registry, domains, shared, notes, warnings }: Config, settings: Settings): string[] {
  const order = Array.from(registry.values(), ({ name, module, dependsOn }, index) => {
    return `  ${index + 1}. ${name} (${module})${dependsOn.length > 0 ? `, after ${dependsOn.join(', ')}` : ''}`
  })
  const routes = SEVERITIES.map((severity) => `  ${severity.padEnd(8)}  ${computeRoute(severity, registry).join(', ')}`)
  const remarks = [...warnings, ...notes].map((remark) => `  ${remark}`)
  return [
    `The configuration is valid: ${settings.AGENTS_CONFIG_PATH}`,
    `Use case ${shared.use_case_id}, LLM_MODE=${settings.LLM_MODE}, AGENT_MODE=${settings.AGENT_MODE}`,
    '\nExecution order',
    ...order,
    ...(settings.AGENT_MODE === 'routing' ? ['\nRoutes', ...routes] : []),
    '\nDomains of questions',
    ...domains.map(({ domain, module, enabledFlag: flag }) => `  ${domain} (${module})${flag ? `, if ${flag}` : ''}`),
    ...(remarks.length > 0 ? ['\nNotes', ...remarks] : []),
  ]
}

export async function runCheckCommand({ graph }: { graph?: boolean }): Promise<void> {
  const { settings, environment, configOptions, shutdown } = await prepareHost({})
  try {
    const config = await loadConfig(configOptions)
    if (settings.LLM_MODE === 'llm')
      await (await import('../goals/tools/mcp-registry.ts')).validateMcpConfigFile(settings, environment)
    console.log(graph ? formatGraphs(config.registry) : formatConfigSummary(config, settings).join('\n'))
  } finally {
    await shutdown.run()
  }
}
