import { existsSync, readFileSync } from 'node:fs'
import { join } from 'node:path'
import t from 'tap'
import { clickButton, getCard, launchChromium, needsChromium, openPage, signIn } from '../../support/browser.ts'
import { runAndon } from '../../support/cli.ts'
import {
  ADMIN_TOKEN,
  createLabelledCall,
  createToolCall,
  getToolResults,
  replyAchieved,
  replyWithCalls,
  scriptTurns,
  startGoalHost,
  WRITE_TOOL,
} from '../../support/goals.ts'
import { RUPTURE, startHost } from '../../support/host.ts'
import {
  createFaultyServerConfig,
  createMcpConfigFile,
  createReferenceServerConfig,
} from '../../support/mcp-servers.ts'
import { createPluginPackage } from '../../support/plugins.ts'
import { createTempDirectory } from '../../support/temp-directory.ts'
import { startToolHost, TOKEN } from '../../support/tool-host.ts'
import { waitUntil } from '../../support/wait-until.ts'

const PHONE = { viewport: { width: 360, height: 740 } }
const PLUGIN = `export const run = () => ({ drifting: true, sandboxed: typeof process === 'undefined' })`

const getStep = (page, name, state) =>
  page
    .getByRole('listitem')
    .filter({ has: page.getByText(name, { exact: true }) })
    .filter({ has: page.getByText(state, { exact: true }) })
const getHorizontalOverflow = (page) => page.evaluate(() => document.documentElement.scrollWidth - innerWidth)

async function sendGoal(page, goal) {
  await page.getByRole('textbox', { name: 'Goal' }).fill(goal)
  await clickButton(page, 'Send')
}

t.test('goals in the console', needsChromium, async (t) => {
  const browser = await launchChromium()
  t.teardown(() => browser.close())

  await t.test('a goal lists runs, calls a sandboxed plugin, waits for approval and writes a report', async (t) => {
    const [DATA_DIR, reportDirectory] = [createTempDirectory(), createTempDirectory()]
    const installResult = await runAndon(['plugin', 'add', createPluginPackage('drift', PLUGIN), '--yes'], {
      env: { DATA_DIR },
    })
    t.equal(installResult.code, 0, installResult.stderr)
    const path = join(reportDirectory, 'shift.md')
    const { promise: replyReleased, resolve: releaseReply } = Promise.withResolvers()
    const script = scriptTurns(
      {
        content: 'I will look at the runs first.',
        ...replyWithCalls(createToolCall('list_runs'), createToolCall('read_session_file', { name: 'notes.txt' })),
      },
      () =>
        replyReleased.then(() =>
          replyWithCalls(createToolCall('run_drift_agent', RUPTURE), createToolCall('memory__read_graph')),
        ),
      (body) =>
        replyWithCalls(
          createToolCall('files__write_file', { path, content: getToolResults(body).slice(0, 3).join('\n') }),
        ),
      replyAchieved('The report is in <b>shift.md</b>.'),
    )
    const files = createMcpConfigFile({
      files: createReferenceServerConfig('filesystem', [reportDirectory]),
      memory: createReferenceServerConfig('memory', [], { MEMORY_FILE_PATH: join(reportDirectory, 'memory.jsonl') }),
    })
    const { api, url, createOperator, waitForServerStatus } = await startToolHost(t, {
      script,
      files,
      settings: { DATA_DIR, LLM_CONTEXT_TOKENS: 16_384 },
    })
    const { run_id } = await api.run()
    await Promise.all([
      createOperator('olga'),
      waitForServerStatus('files', 'connected'),
      waitForServerStatus('memory', 'connected'),
    ])

    const page = await openPage(t, browser, `${url}/#/goals`)
    await clickButton(page, 'With an account')
    await page.getByLabel('Username').fill('olga')
    await page.getByLabel('Password').fill('a long password')
    await clickButton(page, 'Sign in')
    await page
      .getByLabel('Attach files')
      .setInputFiles({ name: 'notes.txt', mimeType: 'text/plain', buffer: Buffer.from('Belt 2 squeaks') })
    await page.getByRole('textbox', { name: 'Goal' }).fill('Write the shift report')
    await page.keyboard.press('Enter')

    await getStep(page, 'list_runs', 'ok').waitFor()
    await page.getByText('thinking', { exact: true }).waitFor()
    releaseReply()
    const approval = getCard(page, 'Allow files__write_file?')
    await approval.waitFor()
    await getStep(page, 'memory__read_graph', 'ok').waitFor()
    t.notOk(existsSync(path))

    await page.reload()
    const content = approval.getByLabel('content')
    await content.fill(`${await content.inputValue()}\nChecked by Olga`)
    await clickButton(approval, 'Approve')
    await page.getByText('The report is in <b>shift.md</b>.', { exact: true }).waitFor()
    await getStep(page, 'files__write_file', 'edited and approved by olga').waitFor()
    t.match(readFileSync(path, 'utf8').split('\n'), [run_id, 'Belt 2 squeaks', '"sandboxed":true', 'Checked by Olga'])

    const downloadEvent = page.waitForEvent('download')
    await clickButton(page, 'notes.txt')
    t.equal(readFileSync(await (await downloadEvent).path(), 'utf8'), 'Belt 2 squeaks')
  })

  await t.test('on a phone, a user edits and denies calls, cancels a goal and deletes its session', async (t) => {
    const CALL_LOG = join(createTempDirectory({ calls: '' }), 'calls')
    const createWriteCall = (line) => createToolCall('plant__write', { line, note: 'a\r\nb', wide: 'x'.repeat(300) })
    const script = scriptTurns(replyWithCalls(createWriteCall('one'), createWriteCall('two')), { hang: true })
    const files = createMcpConfigFile({ plant: createFaultyServerConfig({ CALL_LOG }) })
    const { url, model, waitForServerStatus } = await startToolHost(t, { script, files })
    await waitForServerStatus('plant', 'connected')
    const page = await openPage(t, browser, `${url}/#/goals`, PHONE)
    await signIn(page, TOKEN)
    await sendGoal(page, 'Write two lines')
    const approvals = getCard(page, 'Allow plant__write?')
    const [first, second] = [approvals.nth(0), approvals.nth(1)]

    await clickButton(second, 'Edit as JSON')
    for (const [text, expectedError] of [
      ['{"line": ', /not valid JSON/],
      ['{"line": 2}', /line must be text/],
    ]) {
      await second.getByLabel('Arguments as JSON').fill(text)
      await clickButton(second, 'Approve')
      await second.getByText(expectedError).waitFor()
    }
    t.equal(await getHorizontalOverflow(page), 0)
    await second.getByLabel('Reason for denying').fill('One is enough')
    await page.keyboard.press('Enter')
    await second.waitFor({ state: 'detached' })
    await first.getByLabel('line').fill('first')
    await clickButton(first, 'Approve')
    // The page may still show the `thinking` state of the first turn.
    await waitUntil(() => model.requests.length === 2)
    await page.getByText('thinking', { exact: true }).waitFor()
    t.equal(readFileSync(CALL_LOG, 'utf8'), `write ${JSON.stringify(createWriteCall('first').arguments)}\n`)
    await clickButton(page, 'Stop')
    await page.getByText('cancelled', { exact: true }).waitFor()

    model.script = ['Noted.']
    await page.getByLabel('Context').fill('Line 7')
    await Promise.all([
      page.waitForResponse((response) => response.request().method() === 'PATCH'),
      clickButton(page, 'Save'),
    ])
    await sendGoal(page, 'And now?')
    await page.getByText('Noted.').waitFor()
    t.match(JSON.stringify(model.requests.at(-1).messages), /One is enough.*Line 7/)

    await clickButton(page, 'Delete')
    await clickButton(page.getByRole('dialog'), 'Delete')
    await page.getByText('Your first goal starts one').waitFor()
  })

  await t.test('an upload over UPLOAD_MAX_BYTES shows an error and preserves the goal text', async (t) => {
    const { url, model } = await startToolHost(t, { settings: { UPLOAD_MAX_BYTES: 1000 } })
    const page = await openPage(t, browser, `${url}/#/goals`)
    await signIn(page, TOKEN)
    await page
      .getByLabel('Attach files')
      .setInputFiles({ name: 'film.mp4', mimeType: 'video/mp4', buffer: Buffer.alloc(8_000_000) })
    await sendGoal(page, 'Watch this')
    await page.getByRole('alert').getByText('UPLOAD_MAX_BYTES').waitFor()
    t.same([await page.getByRole('textbox', { name: 'Goal' }).inputValue(), model.requests], ['Watch this', []])
  })

  await t.test('the goals page names the required settings if no model is configured', async (t) => {
    const page = await openPage(t, browser, `${(await startHost(t)).url}/#/goals`)
    t.match(await page.locator('.empty').textContent(), /Goals need a model.*LLM_MODE=llm/)
  })
})

t.test(
  "in another user's session, an admin cannot edit the context but can approve a call over REST",
  needsChromium,
  async (t) => {
    const goalHost = await startGoalHost(t, scriptTurns(replyWithCalls(createLabelledCall(WRITE_TOOL, 'a')), 'Done.'))
    const operator = await goalHost.createOperator('day-shift')
    const goal = await operator.startGoal()
    await operator.waitForApprovals()
    const browser = await launchChromium()
    t.teardown(() => browser.close())
    const page = await openPage(t, browser, `${goalHost.url}/#/goals/${goal.session_id}`)
    await signIn(page, ADMIN_TOKEN)
    await page.getByText("This session is day-shift's.").waitFor()
    t.equal(await page.getByLabel('Context').isEditable(), false)

    const { detail } = (await goalHost.admin.getJournal(goal)).find(({ state }) => state === 'approval.requested')
    await goalHost.admin.approve(detail)
    t.has(await operator.waitForResult(goal.run_id), { outcome: 'achieved' })
    t.strictSame(goalHost.executedCalls, ['write:a'])
  },
)
