import { existsSync, readdirSync } from 'node:fs'
import { basename, join } from 'node:path'
import type { AgentEntry, Registry } from '../../core/agents/registry.ts'
import { parsePrompts, getPromptSection, type Prompts } from '../../core/llm/prompt-file.ts'
import type { Settings } from '../../core/settings/settings.ts'
import { ConfigError } from '../../core/util/errors.ts'
import { readConfigFile } from './config-files.ts'

/** Lists every prompt file, because the one in use is known only after `agents.yaml` has been read. */
export function listPromptFiles({ LLM_MODE, USE_CASE_PROMPTS_DIR: directory }: Settings): string[] {
  try {
    return LLM_MODE === 'llm'
      ? readdirSync(directory).flatMap((name) => (name.endsWith('.txt') ? join(directory, name) : []))
      : []
  } catch {
    return []
  }
}

function listSectionNotes(path: string, prompts: Prompts, sections: string[], optional: string[]): string[] {
  const missing = sections.filter((name) => !prompts.get(name.toUpperCase()))
  const used = new Set([...sections, ...optional].map((name) => name.toUpperCase()))
  const unused = [...prompts.keys()].filter((name) => !used.has(name) && !getPromptSection(new Map(), name))
  return [
    ...(missing.length > 0 ? [`${path}: it lacks these sections, so defaults apply: ${missing.join(', ')}`] : []),
    ...(unused.length > 0 ? [`${path}: no agent has these sections as its prompt_section: ${unused.join(', ')}`] : []),
  ]
}

/** LLM mode requires the prompt file of `useCaseId`. In fallback mode only plugins read it, so errors become notes. */
export async function loadPrompts(
  settings: Settings,
  useCaseId: string,
  registry: Registry,
  domains: readonly AgentEntry[],
): Promise<{ prompts: Prompts; notes: string[] }> {
  const isRequired = settings.LLM_MODE === 'llm'
  const name = `${useCaseId}.txt`
  const path = join(settings.USE_CASE_PROMPTS_DIR, name)
  if (!isRequired && !existsSync(path)) return { prompts: new Map(), notes: [] }
  try {
    if (basename(name) !== name) throw new ConfigError([`use_case_id names the prompt file, so it cannot hold a "/"`])
    const sections = Array.from(registry.values(), (entry) => entry.promptSection)
    const optional = domains.map((entry) => entry.promptSection)
    const prompts = parsePrompts(await readConfigFile(path, 'USE_CASE_PROMPTS_DIR'), [...sections, ...optional])
    if (prompts.size === 0)
      throw new ConfigError([`${path}: it has no section; start one with a line such as [SYSTEM]`])
    return { prompts, notes: isRequired ? listSectionNotes(path, prompts, ['SYSTEM', ...sections], optional) : [] }
  } catch (error) {
    if (isRequired || !(error instanceof ConfigError)) throw error
    return { prompts: new Map(), notes: [...error.issues] }
  }
}
