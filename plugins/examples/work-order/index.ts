import type { AgentContext, JsonObject } from 'andon/sdk'

interface Settings {
  url: string
  min_priority: string
}

interface Ticket {
  ticket_id: string
  priority: string
  summary: string
  recommended_action: string
  violations: unknown[]
}

const PRIORITIES = ['LOW', 'MEDIUM', 'HIGH', 'CRITICAL']

export async function run(context: AgentContext): Promise<JsonObject> {
  const { url, min_priority: minPriority } = context.agentConfig as unknown as Settings
  const ticket = context.upstream('ticketing') as unknown as Ticket
  if (PRIORITIES.indexOf(ticket.priority) < PRIORITIES.indexOf(minPriority)) {
    return { sent: false, summary: `No work order: the ticket is below ${minPriority}.` }
  }

  const response = await context.fetch(url, {
    method: 'POST',
    headers: {
      authorization: `Bearer ${context.secret('CMMS_TOKEN')}`,
      'content-type': 'application/json',
      // An interrupted agent runs again. This key lets the server detect the duplicate order.
      'idempotency-key': encodeURIComponent(context.idempotencyKey),
    },
    body: JSON.stringify({
      reference: ticket.ticket_id,
      asset: context.batch?.device ?? null,
      priority: ticket.priority,
      title: ticket.recommended_action,
      description: ticket.summary,
      violations: ticket.violations,
    }),
  })
  if (!response.ok) {
    throw new Error(`The maintenance system answered ${response.status}: ${(await response.text()).slice(0, 200)}`)
  }
  const { id = null } = ((await response.json().catch(() => null)) ?? {}) as { id?: unknown }
  return { sent: true, work_order_id: id, summary: `Sent ${ticket.ticket_id} as a work order.` }
}
