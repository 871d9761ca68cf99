import type { ManualSearchResult } from '../../core/questions/manuals.ts'
import type { Agent } from '../sdk/index.ts'

const NOT_COVERED = 'The manuals do not seem to cover this question.'

export const kbAnswer: Agent = {
  permissions: { llm: true },
  async run(context) {
    const { query, tools, llm } = context
    const { text, isError } = await tools.call('search_manuals', { query })
    if (isError) throw new Error(text)
    const { resolved, passages } = JSON.parse(text) as ManualSearchResult
    if (!resolved) return { mode: 'fallback', answer: NOT_COVERED, sources: [], nearest: passages, kb_resolved: false }

    // A model failure is recorded in the run's warnings, and the best passage is the fallback answer.
    const request = { prompt: context.prompt() || context.prompt('KB_ANSWER'), data: { query, passages } }
    const generatedAnswer = llm.available ? await llm.complete(request).catch(() => undefined) : undefined
    const answer = generatedAnswer ?? passages[0]!.text
    return { mode: generatedAnswer ? 'llm' : 'fallback', answer, sources: passages, kb_resolved: true }
  },
}
