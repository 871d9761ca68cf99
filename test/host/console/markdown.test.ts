import t from 'tap'
import { getCard, launchChromium, needsChromium, openPage, signIn } from '../../support/browser.ts'
import { ADMIN_TOKEN, startGoalHost } from '../../support/goals.ts'
import { createTempDirectory } from '../../support/temp-directory.ts'
import { addWatcher, FAST_WATCH_SETTINGS } from '../../support/watchers.ts'

const REPORT = `## Shift report
**Two** faults, of ~5mm/~10mm, in \`cam_1\`; see INC-0123456789AB.
R&D says 3 < 4.

3. Stop the line
   - [x] belt
4. Call

| Camera | Faults |
| --- | ---: |
| one | 2 |

\`\`\`
a <b> *c*
\`\`\`

[camera]: dirty`

const MARKUP = ['<script>document.title = 1</script>', '<img src=x onerror="document.title = 1">', '<!-- note -->']
const UNSAFE_LINKS = ['[a](javascript:void(0))', '[b](data:text/html,b)', '[c](/api/users)', '[d](//example.invalid)']

t.test("a model's Markdown in the console", needsChromium, async (t) => {
  const browser = await launchChromium()
  t.teardown(() => browser.close())
  const { url, admin, model } = await startGoalHost(t, () => 'Done.', { settings: FAST_WATCH_SETTINGS })
  const page = await openPage(t, browser, `${url}/#/goals`, { viewport: { width: 360, height: 740 } })
  await signIn(page, ADMIN_TOKEN)
  const countLoadedScripts = () =>
    page.evaluate(() => performance.getEntriesByType('resource').filter(({ name }) => name.endsWith('.js')).length)
  const initialScriptCount = await countLoadedScripts()

  async function renderAnswer(text, readySelector) {
    model.script = () => text
    await page.goto(`${url}/#/goals/${(await admin.runGoal()).session_id}`)
    await page.locator(`.answer ${readySelector}`).first().waitFor()
    return page.locator('.answer')
  }

  await t.test('Markdown is rendered by a lazily loaded parser', async (t) => {
    const answer = await renderAnswer(REPORT, 'table')
    const getTexts = (selector) => answer.locator(selector).allInnerTexts()
    t.strictSame(await getTexts('h3, strong, code, td.right, pre'), ['Shift report', 'Two', 'cam_1', '2', 'a <b> *c*'])
    t.strictSame(await getTexts('ol[start="3"] ul li'), ['[x] belt'])
    t.match(await answer.innerText(), /~5mm\/~10mm.*\nR&D says 3 < 4\..*\[camera\]: dirty/s)
    t.equal(await answer.getByRole('link').getAttribute('href'), '#/incidents/INC-0123456789AB')
    t.equal(await countLoadedScripts(), initialScriptCount + 1)
  })

  await t.test('Markdown renders HTML as text, loads no image, and links only to HTTP(S) URLs', async (t) => {
    const webLinks = '[the manual](https://example.invalid/m) ![plot](http://example.invalid/p.png)'
    const answer = await renderAnswer([...MARKUP, ...UNSAFE_LINKS, webLinks, '*end*'].join('\n\n'), 'em')
    t.strictSame(await answer.locator('p').allInnerTexts(), [
      ...MARKUP,
      ...UNSAFE_LINKS,
      'the manual (example.invalid) plot (example.invalid)',
      'end',
    ])
    t.strictSame(
      await answer.locator(':not(p, em)').evaluateAll((elements) => elements.map(({ href, rel }) => `${href} ${rel}`)),
      ['https://example.invalid/m noopener noreferrer', 'http://example.invalid/p.png noopener noreferrer'],
    )
  })

  await t.test('wide, deeply nested and long Markdown is rendered completely', async (t) => {
    await renderAnswer(['word', '---', 'word'].map((cell) => `|${cell}`.repeat(40)).join('\n'), '.wide')
    t.equal(await page.evaluate(() => document.documentElement.scrollWidth - innerWidth), 0)
    await renderAnswer(`${'>'.repeat(15_000)} deep`, ':text("deep")')
    const longText = `*long* ${'[a]('.repeat(10_000)}`
    t.equal(await (await renderAnswer(longText, ':text("*long*")')).innerText(), longText)
  })

  await t.test('Markdown is rendered in the sessions of watched directories', async () => {
    model.script = () => '**Fine**'
    await (
      await addWatcher(admin, { path: createTempDirectory({ 'a.csv': 'a' }), include_existing: true })
    ).waitForReports(1)
    await page.goto(`${url}/#/goals`)
    await page.getByLabel('Whose sessions').selectOption('Of watched folders')
    await getCard(page, 'Sessions').getByText('inbox: a.csv').click()
    await page.locator('.answer strong').waitFor()
  })
})
