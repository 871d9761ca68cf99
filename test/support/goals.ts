import { createApiClient, createRegistryFile, startHost } from './host.ts'
import { startModelServer } from './model-server.ts'
import { createTempDirectory } from './temp-directory.ts'
import { waitUntil } from './wait-until.ts'

export const ADMIN_TOKEN = 'admin-token'
export const WRITE_TOOL = 'run_write_agent'
export const READ_TOOL = 'run_read_agent'

export const createToolCall = (name, args = {}) => ({ name, arguments: args })
export const replyWithCalls = (...toolCalls) => ({ calls: toolCalls })
/** Creates a call of `WRITE_TOOL` or `READ_TOOL`, whose agents record `label`. */
export const createLabelledCall = (name, label) => createToolCall(name, { detections: [{ label, confidence: 0.5 }] })
export const replyAchieved = (summary = 'Done.') => replyWithCalls(createToolCall('goal_achieved', { summary }))

/** Returns the tool results in a model request. */
export const getToolResults = ({ messages }) =>
  messages.filter(({ role }) => role === 'tool').map(({ content }) => content)
export const getToolNames = ({ tools }) => tools.map((tool) => tool.function.name)
export const getStepStatuses = (result) => result.execution_history.map(({ status }) => status)

/** Creates a model script that selects from `replies` by turn number, so it works across goals and restarts. */
export function scriptTurns(...replies) {
  return (body) => {
    const goalMessages = body.messages.slice(body.messages.findLastIndex(({ role }) => role === 'user'))
    const reply = replies[Math.min(goalMessages.filter(({ role }) => role === 'assistant').length, replies.length - 1)]
    return typeof reply === 'function' ? reply(body) : reply
  }
}

/** Creates an API client that sends `token` and has methods for the goal routes. */
export function createUserClient(url, token) {
  const headers = { authorization: `Bearer ${token}` }
  const api = createApiClient(url, headers)
  async function startGoal(request = {}) {
    const { status, body, text } = await api.post('/api/process-query', { query: 'Do it', ...request })
    if (status !== 202) throw new Error(text)
    return body
  }
  const listApprovals = async () => (await api.get('/api/pending-tool')).body.approvals
  return {
    ...api,
    headers,
    startGoal,
    runGoal: async (request?) => api.waitForResult((await startGoal(request)).run_id),
    listApprovals,
    /** Waits until exactly `count` approvals are pending. */
    waitForApprovals: (count = 1) =>
      waitUntil(() => listApprovals().then((pending) => pending.length === count && pending)),
    approve: ({ approval_id }, args?) => api.post('/api/confirm-tool', { approval_id, arguments: args }),
    deny: ({ approval_id }, reason?) => api.post('/api/deny-tool', { approval_id, reason }),
    getJournal: async ({ run_id }) => (await api.get(`/api/logs?run_id=${run_id}`)).body.entries,
    async upload(files, sessionId?) {
      const form = new FormData()
      for (const [name, content] of Object.entries(files)) form.append('file', new Blob([content]), name)
      if (sessionId) form.set('session_id', sessionId)
      const response = await fetch(`${url}/api/upload`, { method: 'POST', headers, body: form })
      return { status: response.status, body: await response.json() }
    },
  }
}

/**
 * Starts a host with a scripted model, `READ_TOOL` and `WRITE_TOOL`. Each tool call appends `read:<label>` or
 * `write:<label>` to `executedCalls` and returns `hooks.onCall(label)`. `restart` replaces `host`, `url`, `api` and
 * `admin`.
 */
export async function startGoalHost(t, script, { settings, files, ...options } = {}) {
  const model = await startModelServer(t, script)
  const executedCalls = []
  const hooks = { onCall: (label): unknown => ({ label }) }
  const createAgent = (name, permissions) => ({
    permissions: { detections: true, ...permissions },
    async run({ detections }) {
      const label = (await detections.summary()).by_class[0]?.label
      executedCalls.push(`${name}:${label}`)
      return hooks.onCall(label)
    },
  })
  const modules = { read: createAgent('read', {}), write: createAgent('write', { state: true }) }
  const running = {
    model,
    executedCalls,
    hooks,
    async restart(changes = {}) {
      await running.host.close()
      await openHost({ settings: { ...running.settings, ...changes } })
    },
    async createOperator(username) {
      const account = { username, password: 'correct horse' }
      await running.admin.post('/api/users', account)
      return createUserClient(running.url, (await running.api.post('/api/auth/login', account)).body.access_token)
    },
  }
  async function openHost(hostOptions) {
    const started = await startHost(t, { ...hostOptions, modules })
    return Object.assign(running, started, { admin: createUserClient(started.url, ADMIN_TOKEN) })
  }
  return openHost({
    ...options,
    files: { ...createRegistryFile([{ name: 'read' }, { name: 'write' }]), ...files },
    settings: {
      ...model.env,
      API_TOKEN: ADMIN_TOKEN,
      USE_CASE_PROMPTS_DIR: createTempDirectory({ 'test.txt': '[SYSTEM]\nBe brief.' }),
      ...settings,
    },
  })
}
