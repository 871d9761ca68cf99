import t from 'tap'
import { runAndon } from '../support/cli.ts'
import { startLlmHost } from '../support/llm-host.ts'
import {
  createBatchScript,
  getRequestKind,
  parseRequestData,
  replyWithPlan,
  replyWithRoute,
} from '../support/model-server.ts'
import { createPluginPackage } from '../support/plugins.ts'
import { createTempDirectory } from '../support/temp-directory.ts'

const SOURCE = `export async function run({ llm, upstream }) {
  const schema = { type: 'object', required: ['drifting'], properties: { drifting: { type: 'boolean' } } }
  const answer = await llm.complete({ prompt: 'Is it drifting?', data: upstream('policy').violations, schema })
  return { ...answer, sandboxed: typeof process === 'undefined' }
}`

const PLAN_REPLIES = {
  structured: (agents) => replyWithPlan(agents),
  tools: (agents) => ({ calls: agents.map((agent) => ({ name: `run_${agent}_agent` })) }),
}

const DATA_DIR = createTempDirectory()
const manifest = { description: 'Flags a rising defect rate', dependsOn: ['policy'], permissions: { llm: true } }
const installation = await runAndon(
  ['plugin', 'add', createPluginPackage('drift', SOURCE, { andon: manifest }), '--yes'],
  {
    env: { DATA_DIR },
  },
)
t.equal(installation.code, 0, installation.stderr)

for (const [LLM_PLANNER, createPlanReply] of Object.entries(PLAN_REPLIES)) {
  t.test(`an installed plugin is offered to the ${LLM_PLANNER} planner, and runs only when chosen`, async (t) => {
    const { api, model } = await startLlmHost(t, { settings: { DATA_DIR, LLM_PLANNER } })
    const runWithPlan = (agents) => {
      const router = replyWithRoute('CRITICAL', ['ticketing', 'drift'])
      model.script = createBatchScript({ router, planner: createPlanReply(agents), agent: '{"drifting": true}' })
      return api.run()
    }
    t.same((await runWithPlan(['drift'])).extra_agents, { drift: { drifting: true, sandboxed: true } })
    t.match(parseRequestData(model.requests.find(({ messages }) => messages[0].content.includes('Is it drifting?'))), [
      { label: 'Rupture' },
    ])

    const plannerRequest = model.requests.find((body) => getRequestKind(body) === 'planner')
    const tool = plannerRequest.tools?.find((entry) => entry.function.name === 'run_drift_agent').function
    t.equal((tool ?? parseRequestData(plannerRequest).tools.run_drift_agent).description, manifest.description)
    t.match(await runWithPlan(['ticketing']), { status: 'completed', extra_agents: undefined, warnings: undefined })
  })
}
