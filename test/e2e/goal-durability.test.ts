import t from 'tap'
import { spawnHost } from '../support/cli.ts'
import { ADMIN_TOKEN, createUserClient, getStepStatuses, getToolResults } from '../support/goals.ts'
import { setUpReportGoal } from '../support/report-goal.ts'
import { waitUntil } from '../support/wait-until.ts'

t.test('a goal completes when its host is killed at each step, and repeats no finished call', async (t) => {
  const setup = await setUpReportGoal(t)
  const { settings, steps, receiver, model } = setup
  let host, admin
  async function restart() {
    await host?.stop('SIGKILL')
    host = await spawnHost(t, { settings })
    admin = createUserClient(host.url, ADMIN_TOKEN)
  }
  const countRequests = (step) => steps.filter((requestedStep) => requestedStep === step).length
  const killDuring = (step) => waitUntil(() => countRequests(step) > 0).then(restart)
  setup.intercept = (step) => (countRequests(step) === 1 ? { hang: true } : undefined)
  receiver.answer = () => undefined

  await restart()
  const stub = await admin.startGoal()
  for (const step of ['turn 1', 'turn 2', 'trend', 'turn 3']) await killDuring(step)

  const pendingApprovals = await admin.waitForApprovals()
  await restart()
  t.same(await admin.listApprovals(), pendingApprovals)
  await admin.approve(pendingApprovals[0])
  await waitUntil(() => receiver.requests.length > 0)
  await restart()

  await killDuring('turn 4')
  t.match(getToolResults(model.requests.at(-1)).at(-1), 'Its outcome is unknown')
  const [writeApproval] = await admin.waitForApprovals()
  await admin.approve(writeApproval)
  await killDuring('turn 5')

  const result = await admin.waitForResult(stub.run_id)
  t.same([result.outcome, getStepStatuses(result)], ['achieved', ['ok', 'ok', 'unknown', 'ok', 'ok']])
  t.equal(setup.readReport(), writeApproval.arguments.content)
  await waitUntil(async () =>
    (await admin.get('/agents/runs')).body.every(({ status }) => /completed|error/.test(status)),
  )
  t.equal(receiver.requests.length, 1, 'the interrupted write call is not repeated')
  t.same(
    steps,
    ['turn 1', 'turn 2', 'trend', 'turn 3', 'turn 4', 'turn 5'].flatMap((step) => [step, step]),
    'only interrupted model calls are repeated',
  )
  const startEntries = (await admin.getJournal(stub)).filter(({ state }) => state === 'tool.started')
  t.same(
    startEntries.map(({ detail }) => detail.tool_name).filter((name) => name !== 'run_trend_agent'),
    ['list_runs', 'run_notify_agent', 'files__write_file', 'goal_achieved'],
  )
})
