import { join } from 'node:path'
import t from 'tap'
import { CLI_PATH, startNode } from '../../support/cli.ts'
import {
  ADMIN_TOKEN,
  createLabelledCall,
  createToolCall,
  getToolResults,
  replyWithCalls,
  scriptTurns,
  startGoalHost,
  WRITE_TOOL,
} from '../../support/goals.ts'
import { startHost } from '../../support/host.ts'
import { reservePort } from '../../support/ports.ts'
import { createTempDirectory } from '../../support/temp-directory.ts'
import { waitUntil } from '../../support/wait-until.ts'

const createWriteCalls = (...labels) => replyWithCalls(...labels.map((label) => createLabelledCall(WRITE_TOOL, label)))

function startGoalCommand(t, { url }, args, env = { API_TOKEN: ADMIN_TOKEN }) {
  const running = startNode([CLI_PATH, 'goal', ...args], { env: { PORT: new URL(url).port, ...env } })
  t.teardown(() => running.stop('SIGKILL'))
  return { ...running, waitForPrompt: () => waitUntil(() => running.output.stderr.includes('Run it?')) }
}

t.test(
  'andon goal approves, denies or edits a call, repeats the prompt after invalid input, and denies at end of input',
  async (t) => {
    const running = await startGoalHost(t, scriptTurns(createWriteCalls('a', 'b', 'c', 'd'), 'Done.'))
    const { child, exited } = startGoalCommand(t, running, ['Do', 'it', '--json'])
    child.stdin.end(
      `YES\r\nn too late\nnotify\n{"detections": 5}\n${JSON.stringify(createLabelledCall(WRITE_TOOL, 'edited').arguments)}\n`,
    )
    const { code, stdout, stderr } = await exited
    t.same([code, JSON.parse(stdout).query, running.executedCalls], [0, 'Do it', ['write:a', 'write:edited']])
    t.match(stderr, /is not y, n or a JSON object[^]*arguments\.detections/)
    t.match(getToolResults(running.model.requests[1]), ['"a"', 'too late', 'edited', 'Nobody was there'])
  },
)

t.test('andon goal exits with 2 on a question, which is answered with --session and --file', async (t) => {
  const running = await startGoalHost(t, [
    replyWithCalls(createToolCall('need_more_info', { question: 'Which \x1B[2Jfile?\r\n\tSay.' })),
  ])
  const questionResult = await startGoalCommand(t, running, ['Sum it up']).exited
  t.same([questionResult.code, questionResult.stdout], [2, 'Which \\u001b[2Jfile?\n\tSay.\n'])
  const [, session] = /--session (\S+)/.exec(questionResult.stderr)

  running.model.script = scriptTurns(
    replyWithCalls(createToolCall('read_session_file', { name: 'Maß 1.csv' })),
    (body) => getToolResults(body).at(-1),
  )
  const file = join(createTempDirectory({ 'Maß 1.csv': '1;2' }), 'Maß 1.csv')
  t.match(await startGoalCommand(t, running, ['This one', '--session', session, '--file', file]).exited, {
    code: 0,
    stdout: '1;2',
  })
  t.match(JSON.stringify(running.model.requests.at(-1).messages), 'Sum it up')

  running.model.script = [replyWithCalls(createToolCall('list_runs'))]
  t.match(await startGoalCommand(t, running, ['Loop']).exited, { code: 1, stderr: 'andon: stuck' })
})

t.test('andon goal follows a goal across a host restart, and accepts an approval from another client', async (t) => {
  const running = await startGoalHost(t, scriptTurns(createWriteCalls('a'), 'Done.'), {
    settings: { PORT: await reservePort() },
  })
  const { waitForPrompt, exited } = startGoalCommand(t, running, ['Do it'])
  await waitForPrompt()
  await running.restart()
  await running.admin.approve((await waitUntil(() => running.admin.listApprovals().catch(() => false)))[0])
  t.match(await exited, { code: 0, stdout: 'Done.', stderr: 'approved by admin' })
})

t.test('andon goal cancels the goal on SIGINT', async (t) => {
  const running = await startGoalHost(t, [createWriteCalls('a')])
  const { waitForPrompt, stop } = startGoalCommand(t, running, ['Do it'])
  await waitForPrompt()
  const [{ run_id }] = await running.admin.listApprovals()
  t.equal((await stop('SIGINT')).code, 130)
  t.equal((await running.admin.waitForResult(run_id)).outcome, 'cancelled')
})

t.test('andon goal reports a missing model, token, file or host', async (t) => {
  const running = await startHost(t, { settings: { PORT: await reservePort() } })
  const { DATA_DIR } = running.settings
  const assertFailure = async (args, env, stderr) =>
    t.match(await startGoalCommand(t, running, args, env).exited, { code: 1, stderr })
  await assertFailure(['Hi'], { DATA_DIR }, /^andon: Goals need a model: set LLM_MODE=llm/)
  await assertFailure(['Hi'], { DATA_DIR: createTempDirectory() }, 'DATA_DIR/admin.token')
  await assertFailure(
    ['Hi', '--file', join(DATA_DIR, 'absent.csv')],
    { DATA_DIR },
    /^andon: .*no such file.*absent\.csv/,
  )
  await running.host.close()
  await assertFailure(['Hi'], { DATA_DIR }, 'start `andon serve`')
})
