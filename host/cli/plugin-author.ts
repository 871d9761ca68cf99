import { existsSync } from 'node:fs'
import { cp, readdir, readFile, writeFile } from 'node:fs/promises'
import { basename, isAbsolute, join, resolve } from 'node:path'
import { quote } from 'shlex'
import { validateAgentName } from '../../core/agents/registry.ts'
import { AndonError } from '../../core/util/errors.ts'
import { resolvePackagePath } from '../../core/util/package.ts'
import { runBuildTask } from '../../plugins/install/builder.ts'
import { findNameConflict } from '../../plugins/install/conflicts.ts'
import { computeIntegrity } from '../../plugins/install/plugin-store.ts'

const TEMPLATE = resolvePackagePath('plugins/sdk/template')
const TEMPLATE_AGENT = 'my-agent'

/** Quotes `directory` for a shell. A bare name gets `./`, or it would resolve to an npm package if missing. */
function toPathArgument(directory: string): string {
  return quote(isAbsolute(directory) || /^\.\.?(?:[/\\]|$)/.test(directory) ? directory : `./${directory}`)
}

export async function runNewCommand(directory: string): Promise<void> {
  if (existsSync(directory) && (await readdir(directory)).length > 0) {
    throw new AndonError('Conflict', `${directory} is not empty; name a new directory`)
  }
  const agent = basename(resolve(directory))
    .toLowerCase()
    .replace(/^andon-plugin-/, '')
    .replace(/[^a-z\d_]+/g, '-')
    .replace(/^-|-$/g, '')
  const renderTemplate = async (file: string): Promise<string> =>
    (await readFile(join(TEMPLATE, file), 'utf8')).replaceAll(TEMPLATE_AGENT, agent)
  const nameError = validateAgentName(agent) ?? findNameConflict(agent)
  if (nameError) throw new AndonError('Conflict', `The agent is named after the directory, and ${nameError}`)

  await cp(TEMPLATE, directory, { recursive: true })
  for (const file of ['package.json', 'README.md']) await writeFile(join(directory, file), await renderTemplate(file))
  // npm omits .gitignore files from the published package, so the template cannot contain one.
  await writeFile(join(directory, '.gitignore'), 'node_modules\n*.tgz\n')
  console.log(`Made the plugin andon-plugin-${agent} in ${directory}. Edit index.ts, then:`)
  const path = toPathArgument(directory)
  console.log(`  andon plugin test ${path}\n  andon plugin add ${path}`)
}

export async function runPackCommand(spec: string): Promise<void> {
  const { manifest, bytes } = await runBuildTask('packTarball', { spec })
  const file = `${manifest.name.replace('@', '').replace('/', '-')}-${manifest.version}.tgz`
  await writeFile(file, bytes)
  console.log(`Wrote ${file}. It installs without a network:`)
  console.log(`  andon plugin add ./${file} --integrity ${computeIntegrity(bytes)}`)
}
