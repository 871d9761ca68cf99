import t from 'tap'
import { CLI_PATH, startNode } from '../support/cli.ts'
import { ADMIN_TOKEN, createUserClient } from '../support/goals.ts'
import { startHost } from '../support/host.ts'
import { REPORT_TOOLS, setUpReportGoal } from '../support/report-goal.ts'
import { waitUntil } from '../support/wait-until.ts'

const { settings, receiver, readReport } = await setUpReportGoal(t)
const { url } = await startHost(t, { settings })
const admin = createUserClient(url, ADMIN_TOKEN)
const runBatch = async () => (await admin.run()).run_id

t.test(
  'through REST, a goal reads runs, calls sandboxed plugins, waits for approval and writes a report',
  async (t) => {
    const latestRunId = await runBatch()
    const requestCount = receiver.requests.length
    const { run_id } = await admin.startGoal({ query: 'Write the shift report' })
    const [notifyApproval] = await admin.waitForApprovals()
    t.same([notifyApproval.tool_name, receiver.requests.length], ['run_notify_agent', requestCount])
    await admin.approve(notifyApproval)
    const [writeApproval] = await admin.waitForApprovals()
    t.same([writeApproval.tool_name, readReport()], ['files__write_file', undefined])
    await admin.approve(writeApproval, {
      ...writeApproval.arguments,
      content: `# Checked\n${writeApproval.arguments.content}`,
    })
    t.hasStrict(await admin.waitForResult(run_id), { outcome: 'achieved', tools_used: REPORT_TOOLS })
    t.match(JSON.parse(readReport().split('\n')[1]), [
      { created_at: /Z$/, severity: 'CRITICAL', detected: { Rupture: 1 } },
    ])
    t.match(
      readReport(),
      new RegExp(`^# Checked\n.*${latestRunId}.*\n{"trend":"rising","sandboxed":true}\n{"sent":true}$`),
    )
  },
)

t.test('`andon goal` writes the report, with live steps and approval prompts', async (t) => {
  const latestRunId = await runBatch()
  const env = { PORT: new URL(url).port, API_TOKEN: ADMIN_TOKEN }
  const { child, output, exited } = startNode([CLI_PATH, 'goal', 'Write the shift report'], { env })
  for (const tool of REPORT_TOOLS.slice(2)) {
    await waitUntil(() => output.stderr.includes(`${tool} needs your approval`))
    t.match(output.stderr, '< run_trend_agent ok: {"trend":"rising"')
    t.notMatch(readReport() ?? '', latestRunId)
    child.stdin.write('y\n')
  }
  t.match(await exited, { code: 0, stdout: /^The report is written.\n$/ })
  t.match(readReport(), latestRunId)
})
