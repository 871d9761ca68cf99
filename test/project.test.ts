import { subscribe } from 'node:diagnostics_channel'
import { existsSync, globSync, readFileSync } from 'node:fs'
import { dirname, join } from 'node:path/posix'
import { marked } from 'marked'
import t from 'tap'
import { SETTINGS } from '../core/settings/settings.ts'
import { ERROR_TYPES } from '../core/util/errors.ts'
import { startHost } from './support/host.ts'

/** Returns the Markdown tokens of `type` in the file at `path`, at any depth. */
function findTokens(path, type) {
  const tokens = []
  void marked.walkTokens(marked.lexer(readFileSync(path, 'utf8')), (token) => {
    if (token.type === type) tokens.push(token)
  })
  return tokens
}

/** Returns the table rows of a page as `{names, secondCell}`. `names` are the code spans of the first cell. */
function readTableRows(path) {
  return findTokens(path, 'table')
    .flatMap((table) => table.rows)
    .map(([first, second]) => ({
      names: first.tokens.filter(({ type }) => type === 'codespan').map(({ text }) => text),
      secondCell: second.text,
    }))
}

function findUndocumentedNames(path, names) {
  const documentedNames = new Set(readTableRows(path).flatMap((row) => row.names))
  return names.filter((name) => !documentedNames.has(name))
}

/** Returns the anchor that GitHub generates for each heading of a page. */
function listAnchors(path) {
  return findTokens(path, 'heading').map(({ text }) =>
    text
      .toLowerCase()
      .replaceAll(/[^\p{L}\p{N}_ -]/gu, '')
      .replaceAll(' ', '-'),
  )
}

/** Replaces the parameters of a route, written as `:name` or `{name}`, with `{}`. */
const removeParameterNames = (route) => route.replaceAll(/:\w+|\{\w+\}/g, '{}')

t.test('the settings reference has a row for every setting', async (t) => {
  t.strictSame(findUndocumentedNames('docs/settings.md', Object.keys(SETTINGS)), [])
})

t.test('the troubleshooting page has a row for every error type', async (t) => {
  t.strictSame(findUndocumentedNames('docs/troubleshooting.md', Object.keys(ERROR_TYPES)), [])
})

t.test('the route reference lists exactly the registered routes, each with its access level', async (t) => {
  const routes = []
  subscribe('fastify.initialization', ({ fastify }) => fastify.addHook('onRoute', (route) => void routes.push(route)))
  // Enables GET /api/inspect. The host does not connect to this URL.
  await startHost(t, { settings: { STATELY_INSPECT_URL: 'http://127.0.0.1/inspect' } })

  const registeredRoutes = routes.flatMap(({ method, url, config }) => {
    const path = url.replace(/^\/docs\/static\/.*/, '/docs/static/*')
    // The manual calls the level `batch` "local".
    const access = config?.access ?? 'admin'
    const methods = [method].flat().filter((name) => name !== 'HEAD')
    return methods.map((name) => removeParameterNames(`${name} ${path} ${access}`))
  })
  const documentedRoutes = readTableRows('docs/api.md').flatMap(({ names, secondCell }) =>
    names.filter((name) => /^[A-Z]+ \//.test(name)).map((name) => removeParameterNames(`${name} ${secondCell}`)),
  )
  t.ok(registeredRoutes.includes('POST /agents/run aqh'), 'the hook records the routes')
  const [registered, documented] = [new Set(registeredRoutes), new Set(documentedRoutes)]
  t.strictSame([...registered.difference(documented)], [], 'registered, but not documented')
  t.strictSame([...documented.difference(registered)], [], 'documented, but not registered')
})

t.test('every relative link in the manual points to an existing file and heading', async (t) => {
  const brokenLinks = globSync(['*.md', 'docs/**/*.md']).flatMap((page) =>
    [...findTokens(page, 'link'), ...findTokens(page, 'image')]
      .filter(({ href }) => {
        if (URL.canParse(href)) return false
        const [relativePath, anchor] = href.split('#')
        const path = relativePath ? join(dirname(page), relativePath) : page
        return !existsSync(path) || (anchor !== undefined && !listAnchors(path).includes(anchor))
      })
      .map(({ href }) => `${page}: ${href}`),
  )
  t.strictSame(brokenLinks, [])
})
