import assert from 'node:assert/strict'
import * as fc from 'fast-check'
import t from 'tap'
import { parsePrompts } from '../../core/llm/prompt-file.ts'
import { startLlmHost } from '../support/llm-host.ts'
import { getRequestKind } from '../support/model-server.ts'
import { assertProperty, mutateDocument } from './mutations.ts'

t.test('each line of a prompt file is assigned to its section, whatever it contains', async (t) => {
  const line = fc
    .string({ unit: fc.constantFrom(...'aA_1 []#{}\t\0\u2028ß'.split('')) })
    .map((text) => text.trim())
    .filter((text) => !/^\[\s*[A-Z\d_]+\s*]$/.test(text))
  const section = fc.tuple(fc.constantFrom('SYSTEM', 'ROUTER', 'MINE', '__PROTO__'), fc.array(line))
  const property = fc.property(fc.array(section), fc.constantFrom('\n', '\r\n', '\r'), (sections, lineEnd) => {
    const text = sections.flatMap(([name, lines]) => [`[${name}]`, ...lines]).join(lineEnd)
    const getLines = (name) => sections.flatMap(([sectionName, lines]) => (sectionName === name ? lines : []))
    assert.deepEqual(parsePrompts(text), new Map(sections.map(([name]) => [name, getLines(name).join('\n').trim()])))
  })
  await assertProperty(t, 1000, property)
})

const createCompletion = (message) => ({
  choices: [{ message: { role: 'assistant', reasoning_content: 'Hm.', ...message }, finish_reason: 'stop' }],
  usage: { prompt_tokens: 1, completion_tokens: 1 },
})
const mutateReplies = (json, message = { content: JSON.stringify(json) }) =>
  fc.oneof(
    mutateDocument(json).map((content) => ({ content })),
    mutateDocument(createCompletion(message)).map((raw) => ({ raw })),
  )
const CALL = { id: 'a', type: 'function', function: { name: 'run_policy_agent', arguments: '{"reason":"a"}' } }
const PLAN = { calls: [{ agent: 'evidence', reason: 'a' }] }

for (const LLM_PLANNER of ['structured', 'tools']) {
  t.test(`a run has its ticket for any mutated model reply (${LLM_PLANNER})`, async (t) => {
    const { api, model } = await startLlmHost(t, { settings: { LLM_PLANNER } })
    const scripts = fc.record({
      router: mutateReplies({ severity: 'LOW', reason: 'a', route: ['policy', 'evidence'] }),
      planner: mutateReplies(PLAN, LLM_PLANNER === 'tools' ? { content: null, tool_calls: [CALL, CALL] } : undefined),
      agent: mutateReplies('Some prose.'),
    })
    const property = fc.property(scripts, async (script) => {
      model.script = (body) => script[getRequestKind(body)]
      const { errors, routing, ticket, warnings = [] } = await api.run()
      assert.deepEqual(errors, [])
      assert.deepEqual([routing.severity, ticket.recommended_action], ['CRITICAL', 'HALT_PIPELINE'])
      assert.doesNotMatch(warnings.join(), /TypeError|is not a function|Cannot (read|convert)/)
    })
    await assertProperty(t, 50, property)
  })
}
