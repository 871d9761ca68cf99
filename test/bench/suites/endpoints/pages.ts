import { readFileSync } from 'node:fs'
import { launchChromium, needsChromium, openPage, signIn } from '../../../support/browser.ts'
import { COVERED_QUESTION } from '../../../support/questions.ts'
import { createDefectBatch, TASK_GOAL } from './history.ts'

const PAGES_SOURCE = readFileSync(new URL('../../../../host/console/app/pages.ts', import.meta.url), 'utf8')

/** By route, the selectors of elements that appear only once the page has its data. */
const READY_SELECTORS = {
  '': ['.runs a', '.y-axis span'],
  'runs/{batch}': ['.statechart [aria-current]'],
  'runs/{goal}': ['.statechart [aria-current]'],
  incidents: ['tbody a'],
  'incidents/{incident}': [':text("First evidence")'],
  ask: ['h1:text("Ask")'],
  'ask/{question}': [':text("See the run")'],
  goals: ['.sessions li'],
  'goals/{session}': ['.exchange .answer strong', '.sessions li'],
  delivery: ['main section'],
  plugins: [':text("No plugins are installed")'],
  start: [':text("From a file")'],
  settings: [':text("list_runs")'],
  'settings/servers': [':text("There are no MCP servers")'],
  'settings/folders': [':text("inbox")'],
  inspector: [`h2:text("Stately's inspector")`],
  'sign-in': ['main form'],
}

/** Times a full load of each page, as a signed-in admin whose browser has cached the assets. */
export async function timePages({ scope, url, env, admin, stopwatch }) {
  if (needsChromium.skip) return
  const batch = createDefectBatch()
  const goal = await admin.runGoal({ query: TASK_GOAL })
  await admin.runGoal({ session_id: goal.session_id })
  const ids = {
    batch: (await admin.run(batch)).run_id,
    incident: (await admin.get(`/incidents?device=${batch.device}`)).body[0].id,
    question: (await admin.post('/agents/ask', { query: COVERED_QUESTION })).body.run_id,
    goal: goal.run_id,
    session: goal.session_id,
  }
  const browser = await launchChromium()
  scope.teardown(() => browser.close())
  const page = await openPage(scope, browser, `${url}/#/goals`)
  await signIn(page, env.API_TOKEN)
  for (const [route, selectors] of Object.entries(READY_SELECTORS)) {
    await page.goto('about:blank')
    await stopwatch.time(`console #/${route}`, async () => {
      await page.goto(`${url}/#/${route.replace(/{(\w+)}/, (_, name) => ids[name])}`)
      for (const selector of selectors) await page.locator(selector).first().waitFor()
    })
    // After startup, the host aggregates older runs in the background for the longer charts.
    if (route === '')
      await stopwatch.time('console #/, then until the chart of a day', () =>
        admin.get('/api/console/activity?span=24h'),
      )
  }
  const paths = Array.from(PAGES_SOURCE.matchAll(/path: '(.*?)'/g), ([, path]) => path)
  stopwatch.requireAll(paths.map((path) => `console #/${path === 'runs' ? 'runs/{batch}' : path}`))
}
