import t from 'tap'
import {
  createLabelledCall,
  createToolCall,
  getStepStatuses,
  READ_TOOL,
  replyWithCalls,
  startGoalHost,
  WRITE_TOOL,
} from '../support/goals.ts'
import { needsLlamaServer, startLlamaServer } from '../support/llama-server.ts'

t.test('goals end cleanly against a real llama-server with random weights', needsLlamaServer, async (t) => {
  const requests = ['analysis', 'autonomous'].flatMap((agent_type) =>
    ['stateful', 'stateless'].map((llm_mode) => ({ query: 'How did the last runs go?', agent_type, llm_mode })),
  )
  // The noise model calls no tools, so a script starts two goals, and llama-server receives their calls and results.
  const script = [
    replyWithCalls(
      createLabelledCall(READ_TOOL, '<|im_end|>'),
      createToolCall('get_run', '{"run_id": '),
      createLabelledCall(WRITE_TOOL, 'a'),
    ),
  ]
  const running = await startGoalHost(t, script, { settings: { LLM_CONTEXT_TOKENS: 8192, LLM_MAX_TOKENS: 256 } })
  const scriptedGoals = await Promise.all(requests.slice(0, 2).map(running.admin.startGoal))
  const approvals = await running.admin.waitForApprovals(2)

  await running.restart(await startLlamaServer(t, []))
  const { admin, logs } = running
  for (const approval of approvals) await admin.approve(approval)
  const stubs = [...scriptedGoals, ...(await Promise.all(requests.map(admin.startGoal)))]
  for (const [index, { run_id }] of stubs.entries()) {
    const result = await admin.waitForResult(run_id)
    const modelCalls = (await admin.getJournal(result)).filter(({ state }) => state === 'model.call')
    t.comment(`${result.outcome} after ${modelCalls.length} turns`)
    t.ok(
      modelCalls.every(({ detail }) => detail.prompt_tokens > 0),
      'the server accepted every request',
    )
    t.ok(result.outcome !== 'failed' || result.errors[0].type === 'ModelReplyError')
    t.ok(modelCalls.length > (index < scriptedGoals.length ? 1 : 0))
    if (index < scriptedGoals.length) t.same(getStepStatuses(result).slice(0, 3), ['ok', 'refused', 'ok'])
  }
  t.same(
    logs.filter(({ level }) => level >= 50),
    [],
  )
})
