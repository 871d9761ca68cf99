import { signal } from '@preact/signals'
import type { MarkedToken, Token, Tokens } from 'marked'
import type { ComponentChildren, JSX } from 'preact'
import { useEffect, useMemo } from 'preact/hooks'
import { buildHref } from '../lib/router.ts'
import './markdown.css'

export const INCIDENT_ID_PATTERN = /\b(INC-[\dA-F]{12})\b/

/** Parsing time is quadratic in the length for some inputs. */
const MAX_MARKDOWN_LENGTH = 20_000

const parser = signal<(text: string) => Token[]>()

function linkIncidentIds(text: string): ComponentChildren {
  return text
    .split(INCIDENT_ID_PATTERN)
    .map((part, index) => (index % 2 ? <a href={buildHref('incidents', part)}>{part}</a> : part))
}

/** Model output is subject to prompt injection, so a link shows its host and an image is rendered as a link. */
function renderLink({ href, text, raw }: Tokens.Link | Tokens.Image): ComponentChildren {
  const url = /^(https?:\/\/|mailto:)/i.test(href) && URL.canParse(href) && new URL(href)
  if (!url) return raw
  const label = text || href
  return (
    <>
      <a href={url.href} target="_blank" rel="noopener noreferrer">
        {label}
      </a>
      {label !== url.href && ` (${url.host || url.pathname})`}
    </>
  )
}

function renderTable({ header, rows }: Tokens.Table): JSX.Element {
  const renderRow = (cells: Tokens.TableCell[], Cell: 'th' | 'td'): JSX.Element => (
    <tr>
      {cells.map(({ tokens, align }) => (
        <Cell class={align ?? undefined}>{renderTokens(tokens)}</Cell>
      ))}
    </tr>
  )
  return (
    <div class="wide" tabIndex={0}>
      <table class="plain">
        <thead>{renderRow(header, 'th')}</thead>
        <tbody>{rows.map((cells) => renderRow(cells, 'td'))}</tbody>
      </table>
    </div>
  )
}

/** Creates elements, never raw HTML. An unknown token is rendered as its source text. */
function renderToken(token: MarkedToken): ComponentChildren {
  switch (token.type) {
    case 'space':
      return null
    case 'paragraph':
      return <p>{renderTokens(token.tokens)}</p>
    case 'heading':
      return token.depth < 3 ? <h3>{renderTokens(token.tokens)}</h3> : <h4>{renderTokens(token.tokens)}</h4>
    case 'blockquote':
      return <blockquote>{renderTokens(token.tokens)}</blockquote>
    case 'list':
      return token.ordered ? (
        <ol start={Number(token.start)}>{renderTokens(token.items)}</ol>
      ) : (
        <ul>{renderTokens(token.items)}</ul>
      )
    case 'list_item':
      return <li>{renderTokens(token.tokens)}</li>
    case 'table':
      return renderTable(token)
    case 'code':
      return <pre class="json">{token.text}</pre>
    case 'hr':
      return <hr />
    case 'br':
      return <br />
    case 'strong':
      return <strong>{renderTokens(token.tokens)}</strong>
    case 'em':
      return <em>{renderTokens(token.tokens)}</em>
    case 'del':
      // One tilde means "about".
      return token.raw.startsWith('~~') ? <del>{renderTokens(token.tokens)}</del> : token.raw
    case 'codespan':
      return <code>{linkIncidentIds(token.text)}</code>
    case 'link':
    case 'image':
      return renderLink(token)
    case 'escape':
      return token.text
    case 'text':
      return token.tokens ? renderTokens(token.tokens) : linkIncidentIds(token.text)
    default:
      return token.raw
  }
}

function renderTokens(tokens: readonly Token[]): ComponentChildren {
  return (tokens as MarkedToken[]).map(renderToken)
}

function renderMarkdown(text: string): ComponentChildren {
  try {
    return parser.value && text.length <= MAX_MARKDOWN_LENGTH && renderTokens(parser.value(text))
  } catch {
    // Deep nesting overflows the stack.
    return undefined
  }
}

/** Renders model output. `text` is shown unformatted until the lazily loaded parser is available. */
export function Markdown({ text, class: className = '' }: { text: string; class?: string }): JSX.Element {
  useEffect(() => {
    import('../lib/markdown-lexer.ts').then(({ tokenizeMarkdown }) => (parser.value = tokenizeMarkdown)).catch(() => {})
  }, [])
  const nodes = useMemo(() => renderMarkdown(text), [text, parser.value])
  return <div class={`markdown ${className}`}>{nodes || <p class="prose">{linkIncidentIds(text)}</p>}</div>
}
