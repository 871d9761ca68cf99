import assert from 'node:assert/strict'
import { renameSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { setImmediate as nextTurn } from 'node:timers/promises'
import * as fc from 'fast-check'
import t from 'tap'
import { SEVERITIES } from '../../core/rules/severity.ts'
import { assertProperty } from '../fuzz/mutations.ts'
import { SOURCES, startEntryPoints } from '../support/entry-points.ts'

const CLASSES = ['Rupture', 'Hot Spot', 'Riß', '010', 'Good']
const ACTIONS = ['CONTINUE', 'MONITOR', 'REPAIR', 'HALT_PIPELINE']
const VERDICTS = ['pass', 'unknown', 'fail']
const SPELLINGS = [
  (label) => label,
  (label) => label.toUpperCase(),
  (label) => `\x1b[32m${label}.\x1b[0m`,
  (label) => ` ${label.toLowerCase().replaceAll(' ', '_')}\r`,
  (label) => `\uFEFF${label.replaceAll(' ', '-')}\0`,
  (label) => label.replace(/[A-Za-z\d]/g, (letter) => String.fromCharCode(letter.charCodeAt(0) + 0xfee0)),
]

const anyConfidence = fc.integer({ min: 0, max: 20 }).map((twentieths) => twentieths / 20)
const anyClass = fc.constantFrom(...CLASSES)
const anyClasses = fc.subarray(CLASSES, { maxLength: 2 })
const anyRow = fc.record(
  { label: anyClass, confidence: anyConfidence, x: fc.nat(99), object_id: fc.nat(3) },
  { requiredKeys: ['label', 'confidence', 'x'] },
)
const anyRows = fc.array(anyRow, { minLength: 1, maxLength: 70, size: 'max' })
const anyConfig = fc.record({
  analysis: fc.record({ min_confidence: anyConfidence }),
  policy: fc.record({
    defect_classes: fc.constant(CLASSES),
    critical_classes: anyClasses,
    non_actionable_classes: anyClasses,
    alert_threshold: anyConfidence,
  }),
  ticketing: fc.record({
    priority_rules: fc.dictionary(
      fc.constantFrom(...SEVERITIES),
      fc.record({ classes: anyClasses, confidence_threshold: anyConfidence }),
    ),
  }),
  fallback: fc.record({
    per_class_thresholds: fc.dictionary(anyClass, anyConfidence),
    actions: fc.dictionary(anyClass, fc.constantFrom(...ACTIONS)),
    default_action: fc.constantFrom(...ACTIONS),
  }),
})

const respellKeys = (object, spell) =>
  Object.fromEntries(Object.entries(object).map(([key, value]) => [spell(key), value]))

const { host, send, settings, storage } = await startEntryPoints(t)

async function applyConfig({ fallback, ...agents }) {
  const files = {
    'agents.yaml': { use_case_id: 'test', sources: SOURCES, ...agents },
    'policy_fallback.json': fallback,
  }
  for (const [name, value] of Object.entries(files)) {
    const path = join(settings.USE_CASE_CONFIGS_DIR, name)
    writeFileSync(`${path}.new`, JSON.stringify(value))
    renameSync(`${path}.new`, path)
  }
  // The host checks the files once for each turn of the event loop.
  await nextTurn()
}

/** Returns the verdict, routing and ticket of a result, without the ticket id. */
function getJudgement({ status, verdict, routing, ticket: { ticket_id: _id, ...ticket } }) {
  assert.equal(status, 'completed')
  return JSON.parse(JSON.stringify({ verdict, routing, ticket }))
}

t.test('adding a detection never lowers the verdict, the severity, the priority or the action', async (t) => {
  const getRanks = ({ verdict, routing, ticket }) => [
    VERDICTS.indexOf(verdict),
    SEVERITIES.indexOf(routing.severity),
    SEVERITIES.indexOf(ticket.priority),
    ACTIONS.indexOf(ticket.recommended_action),
  ]
  const property = fc.asyncProperty(anyConfig, anyRows, async (config, rows) => {
    await applyConfig(config)
    const prefixes = Array.from({ length: rows.length + 1 }, (_, length) => rows.slice(0, length))
    const ranks = (await Promise.all(prefixes.map((detections) => host.run({ detections })))).map(getRanks)
    assert.ok(!ranks.flat().includes(-1))
    for (const [index, currentRanks] of ranks.entries()) {
      assert.ok(
        currentRanks.every((rank, scale) => rank >= (ranks[index - 1]?.[scale] ?? 0)),
        `row ${index}: ${ranks[index - 1]?.join()} to ${currentRanks.join()}`,
      )
    }
  })
  await assertProperty(t, 100, property)
})

t.test('the order of rows and the spelling of labels, in rows and in the configuration, change nothing', async (t) => {
  const anySpelling = fc.constantFrom(...SPELLINGS)
  const anyReordering = anyRows.chain((rows) =>
    fc.tuple(fc.constant(rows), fc.shuffledSubarray(rows, { minLength: rows.length })),
  )
  const property = fc.asyncProperty(
    anyConfig,
    anyReordering,
    fc.array(anySpelling, { minLength: 3 }),
    async (config, [rows, shuffled], spellings) => {
      await applyConfig(config)
      const expected = getJudgement(await host.run({ detections: rows }))
      const { policy, fallback } = config
      const [critical_classes, non_actionable_classes] = [policy.critical_classes, policy.non_actionable_classes].map(
        (classes) => classes.map(spellings[0]),
      )
      await applyConfig({
        ...config,
        policy: { ...policy, critical_classes, non_actionable_classes },
        fallback: {
          ...fallback,
          per_class_thresholds: respellKeys(fallback.per_class_thresholds, spellings[1]),
          actions: respellKeys(fallback.actions, spellings[2]),
        },
      })
      const detections = shuffled.map((row, index) => ({
        ...row,
        label: spellings[index % spellings.length](row.label),
      }))
      assert.deepEqual(getJudgement(await host.run({ detections })), expected)
    },
  )
  await assertProperty(t, 100, property)
})

t.test('every entry point gives the same ticket', async (t) => {
  let lastId = 0
  const property = fc.asyncProperty(
    anyConfig,
    anyRows,
    fc.constantFrom(...SPELLINGS),
    async (config, plainRows, spell) => {
      await applyConfig(config)
      const min_id = lastId
      const rows = plainRows.map((row) => ({ ...row, label: spell(row.label), id: ++lastId }))
      const expected = getJudgement(await host.run({ detections: rows }))
      const text = JSON.stringify({ run_id: `run-${lastId}`, status: 'completed', device: 'cam', detections: rows })
      for (const submit of Object.values(send)) assert.deepEqual(getJudgement((await submit(text))[0]), expected)

      storage.insert(rows)
      const stored = getJudgement(await host.run({ min_id, max_id: lastId }))
      // The order of the violations is that of the service's summary.
      for (const { ticket } of [stored, expected]) {
        ticket.violations.sort((a, b) => a.label.localeCompare(b.label))
        for (const violation of ticket.violations) violation.avg_confidence = violation.avg_confidence.toFixed(9)
      }
      assert.deepEqual(stored, expected)
    },
  )
  await assertProperty(t, 40, property)
})
