import { readFileSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import t from 'tap'
import { DEFAULTS_DIR } from '../../core/settings/settings.ts'
import { createRegistryFile, RUPTURE, startHost } from '../support/host.ts'
import { BUILTINS, startLlmHost } from '../support/llm-host.ts'
import { createBatchScript, getRequestKind, parseRequestData } from '../support/model-server.ts'
import { createTempDirectory } from '../support/temp-directory.ts'

const schema = { type: 'object', required: ['n'], properties: { n: { type: 'integer' } } }
const findRequest = (model, text) => model.requests.findLast((body) => JSON.stringify(body.messages).includes(text))
const createLlmAgent = (run) => ({ permissions: { llm: true }, run })

t.test('the worked example runs once its block in the default agents.yaml is uncommented', async (t) => {
  const defaultYaml = readFileSync(join(DEFAULTS_DIR, 'config/agents.yaml'), 'utf8')
  const yaml = defaultYaml.replace(/^# agent_registry:\n(#  .*\n)+/m, (block) => block.replace(/^# /gm, ''))
  const { api, model } = await startLlmHost(t, {
    files: { 'agents.yaml': yaml },
    settings: { USE_CASE_PROMPTS_DIR: undefined },
    replies: { agent: '```json\n{"checks": []}\n```' },
  })
  const { status, extra_agents, policy } = await api.run()
  t.equal(status, 'completed')
  t.strictSame(extra_agents, {
    sensor_correlation: {
      agent: 'sensor_correlation',
      mode: 'llm',
      output: { checks: [] },
      summary: policy.summary,
      upstream_used: ['policy'],
    },
  })
  t.same(parseRequestData(findRequest(model, 'pressure, flow, acoustic')).upstream, { policy })
})

t.test(
  'each built-in agent returns its rule fields and model text from its prompt section, and calls are in the metrics',
  async (t) => {
    const files = createRegistryFile(BUILTINS)
    const prompts = ['SYSTEM', 'POLICY', 'ANALYSIS', 'EVIDENCE', 'TICKETING']
      .map((name) => `[${name}]\n${name}!`)
      .join('\n')
    const agent = ({ messages }) => messages[0].content.match(/\w+!/g).join(' ')
    const { api } = await startLlmHost(t, { files, prompts, replies: { agent } })
    const [result, rules] = [await api.run(), await (await startHost(t, { files })).api.run()]
    t.strictSame(result.policy, {
      ...rules.policy,
      mode: 'llm',
      policy: 'SYSTEM! POLICY!',
      summary: result.policy.summary,
    })
    t.match(result.policy.summary, { by_class: [{ label: 'Rupture', count: 1 }] })
    t.strictSame(result.analysis, { ...rules.analysis, mode: 'llm', report: 'SYSTEM! ANALYSIS!' })
    t.strictSame(result.evidence, { ...rules.evidence, mode: 'llm', evidence: 'SYSTEM! EVIDENCE!' })
    t.strictSame(result.ticket, {
      ...rules.ticket,
      ticket_id: result.ticket.ticket_id,
      mode: 'llm',
      ticket: 'SYSTEM! TICKETING!',
    })
    t.equal(result.warnings, undefined)

    const { text } = await api.get('/metrics')
    t.match(text, 'andon_model_calls_total{purpose="router",outcome="ok"} 1')
    t.match(text, /andon_model_tokens_total{purpose="ticketing",kind="prompt"} [1-9]/)
    t.match(text, 'andon_model_call_seconds_count{purpose="planner"} 1')
  },
)

t.test('a generic agent uses its config block, and an invalid reply fails it and skips its dependents', async (t) => {
  const block = { instructions: 'Count them.', max_tokens: 33, output_schema: schema }
  const registry = [
    ...BUILTINS,
    { name: 'count', module: 'builtin:generic' },
    { name: 'after', module: 'builtin:generic', depends_on: ['count'] },
  ]
  const { host, model } = await startLlmHost(t, {
    files: createRegistryFile(registry, { count: block }),
    replies: { agent: 'It is {"n": 2}.' },
  })
  t.hasStrict((await host.run(RUPTURE)).extra_agents, {
    count: { output: { n: 2 } },
    after: { output: 'It is {"n": 2}.' },
  })
  t.match(findRequest(model, 'Count them.'), { max_tokens: 33, response_format: { json_schema: { schema } } })

  model.script = createBatchScript({ agent: '{"n": "two"}' })
  t.match(await host.run(RUPTURE), {
    status: 'error',
    ticket: { priority: 'HIGH' },
    errors: [
      { agent: 'count', type: 'ModelReplyError' },
      { agent: 'after', status: 'skipped' },
    ],
  })
})

t.test('prompts do not grow with the batch, and fit the context whatever its labels', async (t) => {
  const { host, model } = await startLlmHost(t)
  const measurePromptSizes = async (length, label) => {
    model.requests.length = 0
    const detections = Array.from({ length }, (_, id) => ({
      id: id % 100,
      label: label(id),
      confidence: 0.5 + (id % 50) / 100,
    }))
    t.equal((await host.run({ detections })).warnings, undefined)
    return model.requests.map(({ messages }) => Buffer.byteLength(messages.map(({ content }) => content).join('')))
  }
  const sum = (list) => list.reduce((a, b) => a + b)
  const getTypicalLabel = (id) => (id % 2 ? 'Rupture' : 'Obstacle')
  // The margin of 100 bytes allows for counts with more digits.
  t.ok(
    sum(await measurePromptSizes(20_000, getTypicalLabel)) < sum(await measurePromptSizes(200, getTypicalLabel)) + 100,
  )
  t.ok(
    Math.max(...(await measurePromptSizes(2000, (id) => (id ? `${id}${'裂'.repeat(300)}` : 'Rupture')))) <=
      3 * (4096 - 1024),
  )
  t.match(parseRequestData(model.requests.find((body) => getRequestKind(body) === 'router')).by_class[0], {
    label: 'Rupture',
  })
})

t.test('context.llm validates its input, and enforces the permission and the token budget', async (t) => {
  let probe
  const { host, model } = await startLlmHost(t, {
    files: createRegistryFile([{ name: 'probe' }, { name: 'ungranted' }]),
    prompts: '[PROBE]\nMine.\n[OTHER]\nTheirs.',
    settings: { LLM_AGENT_TOKEN_BUDGET: 3000 },
    modules: {
      probe: createLlmAgent(async (context) => ({
        value: await probe(context).catch((error) => `${error.name}: ${error.message}`),
      })),
      ungranted: {
        run: async ({ llm }) => ({
          available: llm.available,
          error: await llm.complete({ prompt: 'Hi' }).catch(String),
        }),
      },
    },
    replies: { agent: '{"n": 1}' },
  })
  const runProbe = async (nextProbe) => ((probe = nextProbe), (await host.run(RUPTURE)).extra_agents.probe.value)
  t.same(await runProbe(async (context) => [context.llm.available, context.prompt(), context.prompt('OTHER')]), [
    true,
    'Mine.',
    'Theirs.',
  ])
  t.equal(await runProbe(({ llm }) => llm.complete({ prompt: 'Hi' })), '{"n": 1}')
  t.same(await runProbe(({ llm }) => llm.complete({ prompt: 'Hi', schema })), { n: 1 })
  t.match(await runProbe(({ llm }) => llm.complete('Hi')), /^InvalidInput: llm.complete must be an object/)
  t.match(
    await runProbe(({ llm }) => llm.complete({ prompt: 'Hi', schema: { type: 'nothing' } })),
    /schema cannot be used/,
  )
  t.match(await runProbe(({ llm }) => llm.complete({ prompt: 'Hi '.repeat(5000) })), /raise LLM_CONTEXT_TOKENS/)
  t.match(
    await runProbe(async (context) => {
      for (;;) await context.llm.complete({ prompt: 'Hi' })
    }),
    /used up LLM_AGENT_TOKEN_BUDGET/,
  )

  model.requests.length = 0
  await runProbe((context) =>
    Promise.allSettled(Array.from({ length: 50 }, () => context.llm.complete({ prompt: 'Hi' }))),
  )
  t.equal(
    model.requests.filter((body) => getRequestKind(body) === 'agent').length,
    3,
    'concurrent calls share the budget',
  )
  t.match((await host.run(RUPTURE)).extra_agents.ungranted, { available: false, error: /lacks the "llm" permission/ })
})

t.test("an agent's timeout excludes only the wait for a model slot", async (t) => {
  const callModel = async ({ llm }) => ({ text: await llm.complete({ prompt: 'Hi' }) })
  const { host } = await startLlmHost(t, {
    files: createRegistryFile([
      { name: 'queued', required: true, timeout_seconds: 5 },
      { name: 'stuck', required: true, timeout_seconds: 5 },
    ]),
    modules: {
      queued: createLlmAgent(callModel),
      stuck: createLlmAgent((context) => callModel(context).then(() => new Promise(() => {}))),
    },
    settings: { LLM_CONCURRENCY: 1 },
    replies: { router: { content: 'Hm', delayMs: 5500 } },
  })
  const { extra_agents, errors } = await host.run(RUPTURE)
  t.same(extra_agents.queued, { text: 'Some prose.' })
  t.match(errors, [{ agent: 'stuck', type: 'AgentTimeout' }])
})

t.test('an edit of the prompt file applies to the next run', async (t) => {
  const { api, model, settings } = await startLlmHost(t, { files: createRegistryFile(BUILTINS) })
  writeFileSync(join(settings.USE_CASE_PROMPTS_DIR, 'test.txt'), '[SYSTEM]\nAnswer in French.')
  await api.run()
  t.ok(model.requests.every(({ messages }) => messages[0].content.startsWith('Answer in French.')))
})

t.test('an invalid LLM configuration fails startup with an error that names it', async (t) => {
  const files = createRegistryFile(BUILTINS)
  const createGenericRegistry = (block) => createRegistryFile([{ name: 'g', module: 'builtin:generic' }], { g: block })
  await t.rejects(startHost(t, { settings: { LLM_MODE: 'LLM' } }), /needs LLM_BASE_URL[^]*needs LLM_MODEL_NAME/)
  await t.rejects(startLlmHost(t, { settings: { LLM_EXTRA_BODY: '{"stream":true}' } }), /LLM_EXTRA_BODY must be/)
  await t.rejects(
    startLlmHost(t, { files, settings: { USE_CASE_PROMPTS_DIR: createTempDirectory() } }),
    /test.txt: no such file/,
  )
  await t.rejects(startLlmHost(t, { files, prompts: 'Be brief.' }), /it has no section/)
  await t.rejects(startLlmHost(t, { files: createGenericRegistry({ max_tokens: 0 }) }), /max_tokens must be >= 1/)
  await t.rejects(
    startLlmHost(t, { files: createGenericRegistry({ output_schema: { type: 'text' } }) }),
    /schema cannot be used/,
  )
})
