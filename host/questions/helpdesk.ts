// The helpdesk is a goal with additional tools, and a rule-based fallback that takes turns without a model.
import { createErrorResult, createJsonResult } from '../../core/agents/tool.ts'
import type { Config } from '../../core/config/config.ts'
import { MAX_TURNS, type Goal, type GoalRun } from '../../core/goals/goal.ts'
import { getStricterConfirmation } from '../../core/goals/policy.ts'
import { createObjectSchema, GOAL_ACHIEVED, NEED_MORE_INFO, type GoalTool } from '../../core/goals/tools.ts'
import type { Step, Transcript } from '../../core/goals/transcript.ts'
import type { Incident } from '../../core/incidents/incidents.ts'
import { getPromptSection } from '../../core/llm/prompt-file.ts'
import { HELPDESK_DOMAIN } from '../../core/questions/domains.ts'
import type { Manuals } from '../../core/questions/manuals.ts'
import { MAX_QUERY_LENGTH } from '../../core/questions/question.ts'
import { SEVERITIES, type Severity } from '../../core/rules/severity.ts'
import type { JsonObject } from '../../core/util/json.ts'
import { LIMITS } from '../../core/util/limits.ts'
import { truncateText } from '../../core/util/text.ts'
import { toTitle } from '../goals/sessions.ts'
import type { CallContext } from '../goals/tool-calls.ts'
import type { FallbackTurn, RunTools } from '../goals/tools/toolbox.ts'
import type { IncidentService } from '../incidents/incidents.ts'
import type { IncidentStore } from '../store/incident-store.ts'
import { createManualSearchTool, QUERY_SCHEMA } from './domain-tools.ts'

const FILE_ANYWAY_INSTRUCTIONS = 'The operator has seen the existing issues, and wants a new ticket all the same.'
const FALLBACK_CALL_ID_PREFIX = 'plain'
/** The fallback needs one turn each to search, to file the ticket and to answer. */
const FALLBACK_TURN_COUNT = 3

const getFullQuery = ({ query, helpdesk }: Goal): string =>
  helpdesk!.previousQuery ? `${helpdesk!.previousQuery}\n${query}` : query
const createReply = (content: string): FallbackTurn => ({ content, tool_calls: [] })
const formatDuplicateNotice = ({ id, label, device, status }: Issue): string =>
  `No ticket was filed, since incident ${id} is ${status} and seems to be the same matter: "${label}" (${device}).`

const listSteps = ({ turns }: Transcript): Step[] => turns.flatMap((turn) => turn.steps)
const isFallbackStep = ({ call }: Step): boolean => call.id.startsWith(FALLBACK_CALL_ID_PREFIX)
// The JSON is the last line, because a notice about edited arguments may precede it.
const parseResult = ({ result }: Step): unknown => JSON.parse(result!.text.split('\n').at(-1)!)

/** The fallback takes over if the model is stuck or nearly out of turns, so that the ticket is still filed. */
function shouldBypassModel({ agentType }: Goal, transcript: Transcript): boolean {
  const remainingTurns = MAX_TURNS[agentType] - transcript.turnCount
  return remainingTurns <= FALLBACK_TURN_COUNT || transcript.isStuck || listSteps(transcript).some(isFallbackStep)
}

/** Searches for an open incident, and drafts a ticket from the query if none matches. May follow model turns. */
function createFallbackTurn(goal: Goal, transcript: Transcript): FallbackTurn {
  const { fileAnyway } = goal.helpdesk!
  const query = truncateText(getFullQuery(goal), MAX_QUERY_LENGTH - 1)
  const steps = listSteps(transcript)
  const createCallTurn = (name: string, args: JsonObject): FallbackTurn => ({
    content: '',
    tool_calls: [{ id: FALLBACK_CALL_ID_PREFIX + String(steps.length).padStart(4, '0'), name, arguments: args }],
  })
  // Ignore the model's invalid drafts, which never reached the operator for approval.
  const ticketSteps = steps.filter((step) => step.call.name === FILE_TICKET)
  const drafts = ticketSteps.filter((step) => isFallbackStep(step) || step.result!.status !== 'refused')
  const results = drafts.filter((step) => step.result!.status === 'ok').map(parseResult) as FileTicketResult[]
  const ticket = results.find(({ filed }) => filed)?.incident
  if (ticket) return createReply(`The ticket was filed as incident ${ticket.id}.`)
  if (results[0]) return createReply(formatDuplicateNotice(results[0].incident))
  const failure = drafts.at(-1)?.result
  if (failure?.status === 'unknown')
    return createReply('The ticket may or may not have been filed; look at the incidents.')
  if (failure) return createReply(`No ticket was filed. ${failure.text}`)

  const search = steps.find((step) => step.call.name === SEARCH_ISSUES && isFallbackStep(step))
  if (!search && !fileAnyway) return createCallTurn(SEARCH_ISSUES, { query })
  const [match] = search?.result!.status === 'ok' ? (parseResult(search) as Issue[]) : []
  if (match) return createReply(formatDuplicateNotice(match))
  const title = toTitle(query, MAX_TITLE_LENGTH)
  return createCallTurn(FILE_TICKET, { title, description: query, priority: 'MEDIUM' })
}

/** If `previous` is a helpdesk goal that ended with a question, returns the helpdesk goal that handles `reply`. */
export function createHelpdeskFollowUp(previous: GoalRun, reply: Goal): Goal | undefined {
  const original = previous.input.goal
  if (!original.helpdesk || previous.outcome?.report.outcome !== 'needs_info') return undefined
  const helpdesk = { ...original.helpdesk, previousQuery: truncateText(getFullQuery(original), MAX_QUERY_LENGTH) }
  const confirmation = getStricterConfirmation(original.confirmation, reply.confirmation)
  return { ...original, query: reply.query, confirmation, helpdesk }
}

/** Limits a goal to the tools in the helpdesk's entry. A name also matches an MCP tool `<server>__<name>`. */
export function createHelpdeskRunTools(
  run: GoalRun,
  config: Config,
  defaults: RunTools,
  helpdeskTools: readonly GoalTool[],
): RunTools {
  const { goal } = run.input
  const { tools: names, fileAnyway } = goal.helpdesk!
  const isListed = ({ name }: GoalTool): boolean =>
    [GOAL_ACHIEVED, NEED_MORE_INFO].includes(name) ||
    names.some((listedName) => name === listedName || name.endsWith(`__${listedName}`))
  const extraInstructions = fileAnyway ? [FILE_ANYWAY_INSTRUCTIONS] : []
  const filterTools = (tools: GoalTool[]): GoalTool[] => [...helpdeskTools, ...tools].filter(isListed)
  return {
    listTools: async () => filterTools(await defaults.listTools()),
    listToolsAfterReconnect: async (name, signal) => filterTools(await defaults.listToolsAfterReconnect(name, signal)),
    getInstructions: async () => [getPromptSection(config.prompts, 'HELPDESK'), ...extraInstructions],
    shouldBypassModel: (transcript) => shouldBypassModel(goal, transcript),
    createFallbackTurn: (transcript) => createFallbackTurn(goal, transcript),
  }
}

const SEARCH_ISSUES = 'search_existing_issues'
const FILE_TICKET = 'file_ticket'
const MAX_TITLE_LENGTH = 120

/** A ticket is stored as an incident of this device. */
const TICKET_DEVICE = HELPDESK_DOMAIN
const ACTIVE_STATUSES = ['open', 'acknowledged'] as const
const MIN_RELEVANCE = 0.6
const MAX_MATCHES = 3

type Issue = Pick<Incident, 'id' | 'device' | 'label' | 'status' | 'priority'>

interface FileTicketResult {
  filed: boolean
  /** The new ticket if `filed`, and otherwise the existing incident that matches it. */
  incident: Issue
}

const toIssue = ({ id, device, label, status, priority }: Incident): Issue => ({ id, device, label, status, priority })
const extractNumbers = (text: string): string[] => text.match(/\d+/g)?.map((digits) => digits.replace(/^0+/, '')) ?? []

/** Prevents a problem with "camera 2" from matching the same problem with "camera 3". */
function haveCompatibleNumbers(query: string, text: string): boolean {
  const [queryNumbers, textNumbers] = [new Set(extractNumbers(query)), new Set(extractNumbers(text))]
  return queryNumbers.isSubsetOf(textNumbers) || queryNumbers.isSupersetOf(textNumbers)
}

async function findMatchingIssues(incidents: IncidentStore, query: string): Promise<Issue[]> {
  const [{ TextIndex }, page] = await Promise.all([
    import('../../core/questions/text-index.ts'),
    incidents.list({ statuses: ACTIVE_STATUSES, limit: LIMITS.page }),
  ])
  const index = new TextIndex<{ heading: string; text: string; incident: Incident }>()
  for (const incident of page.incidents) {
    const { device, label, first_evidence } = incident
    const heading = device === TICKET_DEVICE ? label : `${label} ${device}`
    index.add({ heading, text: first_evidence.description?.slice(0, 500) ?? '', incident })
  }
  return index
    .search(query, index.size)
    .filter(({ item, relevance }) => relevance >= MIN_RELEVANCE && haveCompatibleNumbers(query, item.heading))
    .slice(0, MAX_MATCHES)
    .map(({ item }) => toIssue(item.incident))
}

function createFileTicketTool(service: IncidentService): GoalTool {
  const incidents = service.store
  return {
    name: FILE_TICKET,
    description: 'Files a ticket, once a person has approved it. Everybody who sees incidents can read it',
    parameters: createObjectSchema(
      {
        title: { type: 'string', pattern: '\\S', maxLength: MAX_TITLE_LENGTH + 1 },
        description: { type: 'string', maxLength: 2 * MAX_QUERY_LENGTH },
      },
      { priority: { type: 'string', enum: SEVERITIES } },
    ),
    readOnly: false,
    async run(args, { run, owner }: CallContext) {
      const { title, description, priority } = args as { title: string; description: string; priority?: Severity }
      const label = toTitle(title.trim(), Infinity)
      // A duplicate may have been filed during the approval, and the model may not have searched.
      const [existing] = run.input.goal.helpdesk!.fileAnyway ? [] : await findMatchingIssues(incidents, label)
      if (existing) return createJsonResult({ filed: false, incident: existing } satisfies FileTicketResult)

      const at = Date.now()
      const occurrence = { run_id: run.id, seen_at: new Date(at).toISOString(), priority: priority ?? 'MEDIUM' }
      const evidence = { ...occurrence, description, reported_by: owner }
      const occurrences = [{ device: TICKET_DEVICE, label, action: 'RESPOND', at, evidence }]
      await service.commitChange((dispatch) => incidents.report(run, { ...dispatch, occurrences, at }))
      const [incident] = (await incidents.list({ device: TICKET_DEVICE, label, limit: 1 })).incidents
      if (!incident) return createErrorResult('The ticket was not stored')
      return createJsonResult({ filed: true, incident: toIssue(incident) } satisfies FileTicketResult)
    },
  }
}

export function createHelpdeskTools(incidents: IncidentService, manuals: Manuals): GoalTool[] {
  return [
    createManualSearchTool('retry_kb', manuals),
    {
      name: SEARCH_ISSUES,
      description: 'Finds the open incidents and tickets that are about the same matter',
      parameters: QUERY_SCHEMA,
      readOnly: true,
      run: async ({ query }) => createJsonResult(await findMatchingIssues(incidents.store, query as string)),
    },
    createFileTicketTool(incidents),
  ]
}
