/** The sections of a use case's prompt file, by name in capitals. */
export type Prompts = ReadonlyMap<string, string>

const DEFAULT_SECTIONS: Prompts = new Map(
  Object.entries({
    SYSTEM:
      'You assist the operators of an automated inspection line. Be brief and exact, and state only what the data shows.',
    ROUTER: `Rate the severity of this batch of detections, and choose the agents that should work on it.
CRITICAL: a confident detection of a critical class, or more than 50 detections. Use every agent.
HIGH: any detection of a critical class, or more than 20 detections. Use every agent.
MEDIUM: more than 5 detections, or a confidence of 0.6 or more. An audit trail is not needed.
LOW: anything less. A policy check and a ticket are enough.`,
    PLANNER: `Plan the work on this batch of detections. Each tool runs one agent.
Keep the agents of the proposed route, the most urgent first. Leave one out only if this batch gives it nothing to do.`,
    POLICY:
      'Explain the policy verdict in a few sentences: which classes pass their thresholds, and why the recommended action follows.',
    ANALYSIS:
      'Write a short report on the detections: which classes dominate, how confident they are, and where to look first.',
    EVIDENCE: 'Write a short audit note that records what was detected, and which frames should be kept as evidence.',
    TICKETING:
      'Write a maintenance ticket: a one-line title, what was found, and what to do. Keep the given priority and action.',
    GOAL: `You assist the operators of an automated inspection line. Meet the user's goal with the tools, and state only what their results show.
When it is met, call goal_achieved or answer in plain text. If only the user can tell you something that you need, call need_more_info.`,
    GOAL_AUTONOMOUS: `You work unattended for an automated inspection line, and nobody can answer a question. Meet the goal with the tools, and state only what their results show.
Then call goal_achieved with your whole report, which also says what you could not do.`,
    DOMAIN_ROUTER:
      "Choose the domain that should get an operator's query. Give your confidence, from 0 to 1, that it is the right one.",
    KB_ANSWER:
      'Answer the query in a few sentences, from the passages alone. Keep every number and warning that applies. If they do not answer it, say so.',
    HELPDESK: `You are the helpdesk, and the goal is a question that was escalated. First try retry_kb with other words, and answer if that settles it.
Otherwise call search_existing_issues, and name an incident that is the same matter instead of filing another. If there is none, call file_ticket.`,
  }),
)

/** Returns the section `name`, its built-in default, or an empty string. */
export function getPromptSection(prompts: Prompts, name: string): string {
  const key = name.toUpperCase()
  return prompts.get(key) || (DEFAULT_SECTIONS.get(key) ?? '')
}

/**
 * Splits `text` at each line `[NAME]`. Built-in names and `expectedNames` match in any letter case; other bracketed
 * lines, such as `[see below]`, are content. Text before the first section is ignored.
 */
export function parsePrompts(text: string, expectedNames: readonly string[] = []): Prompts {
  const knownNames = new Set([...DEFAULT_SECTIONS.keys(), ...expectedNames.map((name) => name.toUpperCase())])
  const sections = new Map<string, string[]>()
  let lines: string[] = []
  for (const line of text.split(/\r\n?|\n/)) {
    const name = /^\[([^\]]+)]$/.exec(line.trim())?.[1]?.trim() ?? ''
    const key = name.toUpperCase()
    if (knownNames.has(key) || /^[A-Z\d_]+$/.test(name)) sections.set(key, (lines = sections.get(key) ?? []))
    else lines.push(line.trimEnd())
  }
  return new Map(Array.from(sections, ([name, section]) => [name, section.join('\n').trim()]))
}
