import type { EventEmitter } from 'node:events'
import { collectDefaultMetrics, Counter, Gauge, Histogram, Registry } from 'prom-client'
import type { OutboxTarget } from '../../../core/incidents/outbox.ts'
import type { ModelCall } from '../../../core/llm/chat.ts'
import type { RunStatus } from '../../../core/runs/run.ts'
import type { BatchEvents } from '../../batches/batch-work.ts'
import type { OutboxService } from '../../incidents/outbox.ts'
import type { IncidentStore } from '../../store/incident-store.ts'
import type { RunStore } from '../../store/run-store.ts'

const RUN_BUCKETS = [0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 10, 60, 300]

const AQH_GAUGES: Record<string, readonly RunStatus[]> = {
  total: ['queued', 'running', 'completed', 'error'],
  queued: ['queued'],
  running: ['running'],
  completed: ['completed'],
  failed: ['error'],
}

export interface Metrics {
  registry: Registry
  countEvent: (outcome: string) => void
}

function addCounter(registry: Registry, name: string, help: string, labelNames: string[]): Counter {
  return new Counter({ name, help, labelNames, registers: [registry] })
}

export function createMetrics(runStore: RunStore, events: BatchEvents): Metrics {
  const registry = new Registry()
  const registers = [registry]
  collectDefaultMetrics({ register: registry })

  // The gauges of one scrape share a query. If PostgreSQL fails it, the scrape gets 503 instead of stale counts.
  let counting: Promise<void> | undefined
  for (const [name, statuses] of Object.entries(AQH_GAUGES)) {
    const gauge: Gauge = new Gauge({
      name: `aqh_agent_runs_${name}`,
      help: `Retained batch runs: ${name}`,
      registers,
      async collect() {
        await (counting ??= runStore.recount().finally(() => (counting = undefined)))
        gauge.set(statuses.reduce((sum, status) => sum + runStore.getCounts()[status], 0))
      },
    })
  }
  const runsHelp = 'Runs that ended, each attempt counted'
  const runs = addCounter(registry, 'andon_runs_ended_total', runsHelp, ['status', 'source'])
  const runSeconds = new Histogram({
    name: 'andon_run_duration_seconds',
    help: 'From arrival to end',
    buckets: RUN_BUCKETS,
    registers,
  })
  const agentSeconds = new Histogram({
    name: 'andon_agent_duration_seconds',
    help: 'Agent calls, by the state that they led to',
    labelNames: ['agent', 'state'],
    buckets: RUN_BUCKETS,
    registers,
  })
  const mqttEvents = addCounter(registry, 'andon_mqtt_events_total', 'Batch events, by outcome', ['outcome'])

  events.on('runEnded', ({ run: { status, source, createdAt, finishedAt } }) => {
    runs.inc({ status, source })
    runSeconds.observe(Math.max(0, finishedAt - createdAt) / 1000)
  })
  events.on('agentEnded', (agent, state, milliseconds) => agentSeconds.observe({ agent, state }, milliseconds / 1000))
  return { registry, countEvent: (outcome) => mqttEvents.inc({ outcome }) }
}

const MODEL_BUCKETS = [0.1, 0.25, 0.5, 1, 2.5, 5, 10, 20, 40, 80, 160]

export function measureModelCalls(events: EventEmitter<{ call: [ModelCall] }>, registry: Registry): void {
  const registers = [registry]
  const callsHelp = 'Calls to the model, by how they ended'
  const calls = addCounter(registry, 'andon_model_calls_total', callsHelp, ['purpose', 'outcome'])
  const tokensHelp = 'Tokens, as the model server counts them'
  const tokens = addCounter(registry, 'andon_model_tokens_total', tokensHelp, ['purpose', 'kind'])
  const seconds = new Histogram({
    name: 'andon_model_call_seconds',
    help: 'Calls to the model, without the wait for a slot',
    labelNames: ['purpose'],
    buckets: MODEL_BUCKETS,
    registers,
  })
  events.on('call', ({ purpose, outcome, prompt_tokens, completion_tokens, duration_ms }) => {
    calls.inc({ purpose, outcome })
    tokens.inc({ purpose, kind: 'prompt' }, prompt_tokens ?? 0)
    tokens.inc({ purpose, kind: 'completion' }, completion_tokens ?? 0)
    seconds.observe({ purpose }, duration_ms / 1000)
  })
}

const getOldestAgeSeconds = ({ oldest_at: oldest }: OutboxTarget): number =>
  oldest === null ? 0 : Math.max(0, Date.now() - Date.parse(oldest)) / 1000

const TARGET_METRICS: [name: string, help: string, getValue: (target: OutboxTarget) => number][] = [
  ['pending', 'Messages that wait for delivery', ({ pending }) => pending],
  ['oldest_seconds', 'The age of the oldest waiting message', getOldestAgeSeconds],
  ['delivered_total', 'Messages that the receiver confirmed', ({ delivered }) => delivered],
  ['failures_total', 'Attempts that failed', ({ failures }) => failures],
  ['dropped_total', 'Messages that were dropped undelivered', ({ dropped }) => dropped],
]

/** Adds the metrics of incidents, the outbox and detector sources. The returned function counts a message. */
export function addDeliveryMetrics(
  registry: Registry,
  outbox: OutboxService,
  incidents: IncidentStore,
): (outcome: string) => void {
  const registers = [registry]
  // One scrape collects all of these at once, and they share its reading. A failing store must not fail the scrape.
  let pendingRead: Promise<OutboxTarget[]> | undefined
  const listTargets = (): Promise<OutboxTarget[]> =>
    (pendingRead ??= outbox
      .listTargets()
      .catch(() => [])
      .finally(() => (pendingRead = undefined)))

  for (const [name, help, getValue] of TARGET_METRICS) {
    const collect = async (): Promise<void> => {
      const current = await listTargets()
      metric.reset()
      for (const each of current) metric.inc({ target: each.target }, getValue(each))
    }
    const options = { name: `andon_outbox_${name}`, help, labelNames: ['target'], registers, collect }
    const metric: Counter | Gauge = name.endsWith('_total') ? new Counter(options) : new Gauge(options)
  }

  const unresolved: Gauge = new Gauge({
    name: 'andon_incidents',
    help: 'Incidents that are not closed',
    labelNames: ['status'],
    registers,
    async collect() {
      const counts = await incidents.countByStatus().catch(() => undefined)
      for (const status of counts ? ['open', 'acknowledged'] : []) {
        unresolved.set({ status }, counts?.find((each) => each.status === status)?.count ?? 0)
      }
    },
  })

  const help = 'Messages from detector sources, by outcome'
  const messages = addCounter(registry, 'andon_detector_messages_total', help, ['outcome'])
  return (outcome) => messages.inc({ outcome })
}
