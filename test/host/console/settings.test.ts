import { writeFileSync } from 'node:fs'
import { join } from 'node:path'
import t from 'tap'
import { clickButton, getCard, launchChromium, needsChromium, openPage, signIn } from '../../support/browser.ts'
import { createMcpConfigFile, createReferenceServerConfig } from '../../support/mcp-servers.ts'
import { createTempDirectory } from '../../support/temp-directory.ts'
import { startToolHost, TOKEN } from '../../support/tool-host.ts'
import { waitUntil } from '../../support/wait-until.ts'
import { FAST_WATCH_SETTINGS, replyWithFileReport } from '../../support/watchers.ts'

async function removeCard(page, name) {
  await clickButton(getCard(page, name), 'Remove')
  await clickButton(page.getByRole('dialog'), 'Remove')
  await getCard(page, name).waitFor({ state: 'detached' })
}

t.test('an admin sets up a server, a tool and a watched directory in the console', needsChromium, async (t) => {
  const browser = await launchChromium()
  t.teardown(() => browser.close())
  const files = createMcpConfigFile({ absent: { command: join(createTempDirectory(), 'no-such-program') } })
  const { api, url } = await startToolHost(t, { script: replyWithFileReport, files, settings: FAST_WATCH_SETTINGS })
  const page = await openPage(t, browser, `${url}/#/settings/servers`)
  await signIn(page, TOKEN)
  await getCard(page, 'absent').getByText('ENOENT').waitFor()
  await getCard(page, 'Skills').getByText('shift-report').waitFor()

  const { command, args } = createReferenceServerConfig('memory')
  await clickButton(page, 'Add a server')
  await page.getByLabel('Name').fill('memory')
  await page.getByLabel('Command').fill(command)
  await page.getByLabel('Arguments').fill(`${args[0]}\n\n`)
  await page.getByLabel('Variables').fill('no equals sign')
  await clickButton(page, 'Add')
  await page.getByText('Line 1 needs a name').waitFor()
  await page.getByLabel('Variables').fill('MEMORY_FILE_PATH = ${DATA_DIR}/memory.jsonl')
  await clickButton(page, 'Add')
  await getCard(page, 'memory').getByText('read_graph').waitFor()

  await page.getByRole('link', { name: 'Your tools' }).click()
  await page.getByLabel('memory__read_graph').uncheck()
  await page.getByLabel('Default agent').selectOption('autonomous')
  const findDisabledTool = async () =>
    (await api.get('/api/available-tools')).body.tools.find(({ enabled }) => !enabled)
  t.equal((await waitUntil(findDisabledTool)).name, 'memory__read_graph')
  await waitUntil(async () => (await api.get('/api/agent-type')).body.agent_type === 'autonomous')

  const path = createTempDirectory()
  await page.getByRole('link', { name: 'Watched folders' }).click()
  await clickButton(page, 'Watch a folder')
  await page.getByLabel('Name').fill('lab')
  await page.getByLabel('Folder on the host').fill('lab')
  await page.getByLabel('Goal for each new file').fill('Report on it')
  await page.getByLabel('Folder for the reports').fill(join(path, 'reports'))
  await page.getByLabel('memory__create_entities').check()
  await clickButton(page, 'Save')
  await page.getByText('path must be an absolute path').waitFor()
  await page.getByLabel('Folder on the host').fill(path)
  await clickButton(page, 'Save')
  await getCard(page, 'lab').waitFor()
  writeFileSync(join(path, 'sample-1.csv'), '4.2')
  await page.getByRole('row', { name: 'sample-1.csv completed' }).waitFor()

  await clickButton(page, 'Change')
  await page.getByLabel('Goal for each new file').fill('Be brief')
  // A poll of the list must not reset the edited field.
  await page.waitForResponse(/watched-directories/)
  await clickButton(page, 'Save')
  await clickButton(page, 'Turn off')
  await getCard(page, 'lab').getByText('off', { exact: true }).waitFor()
  t.match((await api.get('/api/watched-directories')).body.directories, [
    { prompt: 'Be brief', enabled: false, allowed_tools: ['memory__create_entities'] },
  ])

  await removeCard(page, 'lab')
  await page.getByRole('link', { name: 'MCP servers' }).click()
  await removeCard(page, 'memory')
})
