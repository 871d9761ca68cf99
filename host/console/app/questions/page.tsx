import type { JSX } from 'preact'
import { useEffect, useRef } from 'preact/hooks'
import type { Passage } from '../../../../core/questions/manuals.ts'
import type { QuestionResult } from '../../../../core/questions/question.ts'
import { Card, EmptyState, JsonView, LoadError, Notice, StatusIndicator } from '../components/elements.tsx'
import { Markdown } from '../components/markdown.tsx'
import { requestJson } from '../lib/api.ts'
import { createSubmitHandler, useAction } from '../lib/hooks.ts'
import { buildHref, encodePathSegment } from '../lib/router.ts'
import { useResource } from '../lib/use-resource.ts'
import { Helpdesk } from './helpdesk.tsx'

/** Polls the result, since `escalate` changes when the host enables or disables the helpdesk. */
function Question({ id }: { id: string }): JSX.Element {
  const { data, error } = useResource<QuestionResult>(`agents/results/${encodePathSegment(id)}`, { intervalMs: 3000 })
  if (error?.status === 404) {
    return <EmptyState title="There is no such question">It may be past retention, or somebody else's.</EmptyState>
  }
  return (
    <>
      <LoadError error={error} />
      {data?.sources && <AnswerCard result={data} />}
      {data?.sources && <Helpdesk question={data} />}
    </>
  )
}

export function AskPage({ id }: { id: string }): JSX.Element {
  const action = useAction()
  const inputRef = useRef<HTMLInputElement>(null)
  useEffect(() => inputRef.current?.focus(), [])
  const submit = createSubmitHandler(action, async (getField) => {
    const { run_id } = await requestJson<QuestionResult>('agents/ask', {
      method: 'POST',
      body: { query: getField('query') },
    })
    location.assign(buildHref('ask', run_id))
  })
  return (
    <div class="stack reading">
      <h1>Ask</h1>
      <form class="inline" role="search" onSubmit={submit}>
        <input
          name="query"
          aria-label="Your question"
          placeholder={id ? 'Another question' : 'What does E204 mean?'}
          autocomplete="off"
          required
          pattern=".*\S.*"
          maxLength={4000}
          ref={inputRef}
        />
        <button class="primary" disabled={action.busy}>
          {action.busy ? 'Asking…' : 'Ask'}
        </button>
      </form>
      {action.error && <Notice>{action.error.message}</Notice>}
      {id ? <Question id={id} /> : <p class="muted">The answer comes from this line's manuals, with its source.</p>}
    </div>
  )
}

const MAX_SOURCES = 20

/** Joins the hard-wrapped lines of a manual. Line breaks in lists, tables and code are preserved. */
const unwrapLines = (text: string): string =>
  text.includes('```') ? text : text.replaceAll(/(?<=[^\n|]{60})\n(?=[^\s\d*+|>#-])/g, ' ')

/** `source` can be any JSON value, since other domains define their own sources. */
function Source({ source }: { source: unknown }): JSX.Element {
  const { file, line, heading, text } = Object(source) as Partial<Passage>
  if (typeof source === 'string') return <p class="prose">{source}</p>
  if (typeof file !== 'string' || typeof text !== 'string') return <JsonView value={source} name="source" />
  return (
    <details>
      <summary class="prose">
        {heading && `${heading} · `}
        <span class="muted">{line ? `${file}, line ${line}` : file}</span>
      </summary>
      <blockquote>
        <Markdown text={unwrapLines(text)} />
      </blockquote>
    </details>
  )
}

function SourceList({ title, sources }: { title: string; sources: unknown }): JSX.Element | null {
  if (!Array.isArray(sources) || sources.length === 0) return null
  return (
    <div>
      <h3>{title}</h3>
      {sources.slice(0, MAX_SOURCES).map((source, index) => (
        <Source key={index} source={source} />
      ))}
    </div>
  )
}

function AnswerCard({ result }: { result: QuestionResult }): JSX.Element {
  const { run_id, query, answer, kb_resolved, answered_by, error, warnings = [] } = result
  return (
    <Card title="Answer" actions={kb_resolved === false && <StatusIndicator state="unresolved" tone="warn" />}>
      <strong class="prose">{query}</strong>
      {error && <Notice>{error}</Notice>}
      {answer && <Markdown text={unwrapLines(answer)} />}
      <SourceList title="Sources" sources={result.sources} />
      <SourceList title="What came closest" sources={result.nearest} />
      {warnings.length > 0 && <Notice tone="warn">{warnings.join('\n')}</Notice>}
      <small>
        {answered_by && `From ${answered_by} · `}
        <a href={buildHref('runs', run_id)}>See the run</a>
      </small>
    </Card>
  )
}
