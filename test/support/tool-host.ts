import { createApiClient, startHost } from './host.ts'
import { startModelServer } from './model-server.ts'
import { waitUntil } from './wait-until.ts'

export const TOKEN = 'the-admin-token-of-these-tests'
export const AGENTS = { 'agents.yaml': 'use_case_id: pipeline-defect-detection' }

export const createAdminClient = (url) => createApiClient(url, { authorization: `Bearer ${TOKEN}` })

/** A model script that makes one call per turn from the goal's first line, a JSON list of `[name, arguments]`. */
export function replyWithListedCalls({ messages }) {
  const goalIndex = messages.findLastIndex(({ role }) => role === 'user')
  const turn = messages.slice(goalIndex).filter(({ role }) => role === 'tool').length
  const [name, args] = JSON.parse(messages[goalIndex].content.split('\n')[0])[turn] ?? []
  return name ? { calls: [{ name, arguments: args }] } : 'Done.'
}

/** Creates methods that submit goals for `replyWithListedCalls` through the client `api`. */
export function createGoalClient(api) {
  const start = async (...calls) => (await api.post('/api/process-query', { query: JSON.stringify(calls) })).body.run_id
  const getHistory = async (runId) => (await api.waitForResult(runId)).execution_history
  return {
    start,
    getHistory,
    run: async (...calls) => getHistory(await start(...calls)),
    waitForApproval: () => waitUntil(async () => (await api.get('/api/pending-tool')).body.approvals[0]),
    approve: ({ approval_id }) => api.post('/api/confirm-tool', { approval_id }),
  }
}

/** Starts a host with a model, a minimal `agents.yaml` and `files`. The returned `api` sends the admin token. */
export async function startToolHost(t, { files, settings, script = replyWithListedCalls } = {}) {
  const model = await startModelServer(t, script)
  const running = await startHost(t, {
    files: { ...AGENTS, ...files },
    settings: { API_TOKEN: TOKEN, ...settings, ...model.env },
  })
  const api = createAdminClient(running.url)
  const getServer = async (name) =>
    (await api.get('/api/mcp-servers')).body.servers.find((candidate) => candidate.name === name)
  return {
    ...running,
    model,
    api,
    goals: createGoalClient(api),
    /** Waits until the MCP server `name` has `status`, and returns its state. */
    waitForServerStatus: (name, status) =>
      waitUntil(() => getServer(name).then((state) => state?.status === status && state)),
    createOperator: async (username) => {
      const account = { username, password: 'a long password' }
      await api.post('/api/users', account)
      const { access_token } = (await api.post('/api/auth/login', account)).body
      return createApiClient(running.url, { authorization: `Bearer ${access_token}` })
    },
  }
}
