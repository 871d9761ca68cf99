import { readFileSync } from 'node:fs'
import { createUserClient } from './goals.ts'
import { startHost } from './host.ts'

/** Loads one split of the model-labelled questions. A null `section` means that the sample manuals have no answer. */
export function loadLabelledQuestions(split: 'tuning' | 'held-out') {
  const lines = readFileSync(new URL(`../fixtures/questions/${split}.jsonl`, import.meta.url), 'utf8')
  return lines
    .trim()
    .split('\n')
    .map((line) => JSON.parse(line))
}

export const API_TOKEN = 'admin-token'
export const COVERED_QUESTION = 'How do I clean the camera lens?'
export const UNCOVERED_QUESTION = 'The label printer on line 2 prints blank labels'

/** Starts a host with the router and the helpdesk enabled. The returned `settings` are its live environment. */
export async function startAskHost(t, { settings, ...options } = {}) {
  const defaults = { API_TOKEN, ROUTER_ENABLED: true, HELPDESK_AGENT_ENABLED: true }
  const started = await startHost(t, { ...options, settings: { ...defaults, ...settings } })
  const admin = createUserClient(started.url, API_TOKEN)
  return {
    ...started,
    admin,
    ask: async (query, apiClient = started.api) => (await apiClient.post('/agents/ask', { query })).body,
    route: async (query) => (await started.api.post('/agents/route', { query })).body,
    escalate: ({ run_id }, body?, apiClient = admin) => apiClient.post(`/agents/runs/${run_id}/escalate`, body),
    listIncidents: async () => (await started.api.get('/incidents')).body,
    async createOperator(username) {
      const account = { username, password: 'correct horse' }
      await admin.post('/api/users', account)
      return createUserClient(started.url, (await started.api.post('/api/auth/login', account)).body.access_token)
    },
  }
}

export const createEchoSpec = (overrides = {}) => ({
  name: 'echo',
  domain: 'echo',
  description: 'Says it back',
  keywords: ['echo', 'say it back'],
  module: () => ({ run: ({ query }) => ({ answer: `echo: ${query}` }) }),
  ...overrides,
})
