import { setTimeout as sleep } from 'node:timers/promises'
import { createErrorResult, createJsonResult } from '../../../core/agents/tool.ts'
import type { Config } from '../../../core/config/config.ts'
import { toTaskView } from '../../../core/goals/goal.ts'
import { createObjectSchema, LOOP_TOOLS, QUEUE_TASK, type GoalTool } from '../../../core/goals/tools.ts'
import { INCIDENT_STATUSES, type IncidentStatus } from '../../../core/incidents/incidents.ts'
import { createAgentTools, createRunTools, type BatchToolOptions } from '../../batches/batch-tools.ts'
import type { Store } from '../../store/index.ts'
import type { SessionFileStore } from '../session-files.ts'
import type { CallContext } from '../tool-calls.ts'
import { readTextPage } from './text-page.ts'

const DEFAULT_PAGE_SIZE = 20
const TASK_POLL_INTERVAL_MS = 200
const HOUR_MS = 3_600_000
const PAGE_HEADER_LENGTH = 100

const stringSchema = { type: 'string' }
const objectSchema = { type: 'object' }
const offsetSchema = { type: 'integer', minimum: 0, maximum: 2 ** 50 }

interface BuiltInToolOptions extends BatchToolOptions {
  store: Store
  fileStore: SessionFileStore
  queueTask: (context: CallContext, description?: string) => Promise<string>
}

function createTaskTools({ store: { goals }, queueTask }: BuiltInToolOptions): GoalTool[] {
  return [
    {
      name: QUEUE_TASK,
      description: 'Runs another tool in the background; its result goes to the session',
      parameters: createObjectSchema({ tool: stringSchema }, { arguments: objectSchema, description: stringSchema }),
      // Approval depends on the inner tool, and a repeat after a crash finds the task already stored.
      readOnly: true,
      run: async ({ description }, context: CallContext) =>
        createJsonResult({ task_id: await queueTask(context, description as string | undefined) }),
    },
    {
      name: 'list_tasks',
      description: "Lists the session's tasks with their results, once they have ended or wait_seconds is over",
      parameters: createObjectSchema({}, { wait_seconds: { type: 'number', minimum: 0, maximum: 300 } }),
      readOnly: true,
      async run({ wait_seconds: seconds = 0 }, { sessionId, runId, signal }) {
        const deadline = performance.now() + (seconds as number) * 1000
        for (;;) {
          const tasks = await goals.runs.list({ sessionId }, { kind: 'task', limit: DEFAULT_PAGE_SIZE })
          const hasActiveTask = tasks.some(({ id, outcome }) => !outcome && id !== runId)
          if (!hasActiveTask || performance.now() >= deadline) return createJsonResult(tasks.map(toTaskView))
          await sleep(TASK_POLL_INTERVAL_MS, undefined, { signal })
        }
      },
    },
  ]
}

function createFileTools({ store: { goals }, fileStore }: BuiltInToolOptions): GoalTool[] {
  return [
    {
      name: 'list_session_files',
      description: 'Lists the uploaded files, with the paths that other tools need',
      parameters: createObjectSchema({}),
      readOnly: true,
      async run(_args, { sessionId }) {
        const files = await goals.sessions.listFiles(sessionId)
        const entries = files.map(({ name, size }) => ({ name, size, path: fileStore.getFilePath(sessionId, name) }))
        return createJsonResult(entries)
      },
    },
    {
      name: 'read_session_file',
      description: 'Reads an uploaded text file, a page at a time',
      parameters: createObjectSchema({ name: stringSchema }, { offset: offsetSchema }),
      readOnly: true,
      async run({ name, offset = 0 }, { sessionId, maxResultLength }) {
        const normalizedName = (name as string).normalize()
        const file = (await goals.sessions.listFiles(sessionId)).find((candidate) => candidate.name === normalizedName)
        if (!file) return createErrorResult(`The session has no file ${JSON.stringify(name)}; see list_session_files`)
        const path = fileStore.getFilePath(sessionId, file.name)
        const page = await readTextPage(path, offset as number, maxResultLength - PAGE_HEADER_LENGTH)
        if (!page) return createErrorResult(`This is not a text file. Its path, for other tools, is ${path}`)
        const header =
          page.end < file.size ? `[The file has ${file.size} bytes; read on with offset ${page.end}]\n` : ''
        return { text: header + page.text, isError: false }
      },
    },
  ]
}

function createIncidentTools({ incidents }: Store): GoalTool[] {
  return [
    {
      name: 'list_incidents',
      description: 'Lists incidents, each one defect class or system failure on one device, the newest first',
      parameters: createObjectSchema(
        {},
        {
          status: { type: 'string', enum: INCIDENT_STATUSES },
          device: stringSchema,
          seen_within_hours: { type: 'number', minimum: 0, maximum: 1e6 },
          limit: { type: 'integer', minimum: 1, maximum: 200 },
        },
      ),
      readOnly: true,
      async run(args) {
        type Filter = { status?: IncidentStatus; device?: string; seen_within_hours?: number; limit?: number }
        const { status, device, seen_within_hours: hours, limit = DEFAULT_PAGE_SIZE } = args as Filter
        // Models send "" and 0 for filters that they do not use, which must not produce an empty result.
        const since = hours ? Math.floor(Date.now() - hours * HOUR_MS) : undefined
        const page = await incidents.list({ statuses: status && [status], device: device || undefined, since, limit })
        const summaries = page.incidents.map(({ first_evidence: _first, worst_evidence: _worst, ...summary }) =>
          Object.fromEntries(Object.entries(summary).filter(([, value]) => value !== null)),
        )
        return createJsonResult({ incidents: summaries, more: page.next !== undefined })
      },
    },
    {
      name: 'get_incident',
      description: 'Reads an incident with its evidence',
      parameters: createObjectSchema({ id: stringSchema }),
      readOnly: true,
      async run({ id }) {
        const incident = await incidents.find(id as string)
        return incident ? createJsonResult(incident) : createErrorResult('Incident not found')
      },
    },
  ]
}

export function createBuiltInTools(options: BuiltInToolOptions, config: Config): GoalTool[] {
  return [
    ...LOOP_TOOLS,
    ...createTaskTools(options),
    ...createFileTools(options),
    ...createRunTools(options).filter(({ readOnly }) => readOnly),
    ...createIncidentTools(options.store),
    ...createAgentTools(options, config),
  ]
}
