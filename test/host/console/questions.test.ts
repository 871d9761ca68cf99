import t from 'tap'
import {
  clickButton,
  getButton,
  getCard,
  launchChromium,
  needsChromium,
  openPage,
  signIn,
} from '../../support/browser.ts'
import { API_TOKEN, COVERED_QUESTION, startAskHost, UNCOVERED_QUESTION } from '../../support/questions.ts'

async function askQuestion(page, query) {
  await page.getByLabel('Your question').fill(query)
  await page.keyboard.press('Enter')
  await getCard(page, 'Answer').getByText(query, { exact: true }).waitFor()
}

t.test('the Ask page', needsChromium, async (t) => {
  const browser = await launchChromium()
  t.teardown(() => browser.close())

  await t.test('the Ask page cites a source, and offers escalation only if the host allows it', async (t) => {
    const { url, settings } = await startAskHost(t)
    const page = await openPage(t, browser, `${url}/#/ask`)
    const escalateButton = getButton(page, 'Escalate to the helpdesk')
    await askQuestion(page, COVERED_QUESTION)
    t.match(await getCard(page, 'Answer').innerText(), /microfibre.*Cleaning the lens · cameras\.md, line 7/s)
    t.equal(await escalateButton.count(), 0)
    await askQuestion(page, '<img src=x onerror=alert(1)>')
    await escalateButton.waitFor()
    t.equal(await page.locator('main img').count(), 0)
    settings.HELPDESK_AGENT_ENABLED = false
    await escalateButton.waitFor({ state: 'detached' })

    await page.getByRole('link', { name: 'See the run' }).click()
    await page.locator('[data-agent="kb_answer"][data-state="completed"]').waitFor()
    t.match(await getCard(page, 'Route').innerText(), /Asked for\s+kb_answer.*no keyword matched/s)
  })

  await t.test('escalation files a ticket after sign-in and approval; a repeat refers to that ticket', async (t) => {
    const { url, listIncidents } = await startAskHost(t)
    const page = await openPage(t, browser, `${url}/#/ask`)
    await askQuestion(page, UNCOVERED_QUESTION)
    await clickButton(page, 'Escalate to the helpdesk')
    await signIn(page, API_TOKEN)
    await page.getByLabel('description').fill('Since <b>noon</b>')
    t.strictSame(await listIncidents(), [])
    await clickButton(page, 'Approve')
    await page.getByRole('link', { name: /^INC-/ }).click()
    await getCard(page, 'Ticket').getByText('Since <b>noon</b>').waitFor()

    await page.getByRole('link', { name: /^helpdesk-/ }).click()
    await page.getByRole('img', { name: "The loop's machine: concluded" }).waitFor()
    await page.getByRole('slider').fill('2')
    await page.getByRole('img', { name: "The loop's machine: thinking" }).waitFor()
    await page.getByRole('img', { name: "The run's machine: running.looping" }).waitFor()

    // Blocks the event loop, so that the slider's delayed URL update and the link click are due together.
    await page.getByRole('slider').evaluate((slider) => {
      slider.value = '1'
      slider.dispatchEvent(new Event('input', { bubbles: true }))
      setTimeout(() => document.querySelector('nav a[href="#/ask"]').click(), 100)
      for (const start = Date.now(); Date.now() - start < 300;);
    })
    await askQuestion(page, 'label printer prints blanks')
    await clickButton(page, 'Escalate to the helpdesk')
    await clickButton(page, 'File a ticket anyway')
    await clickButton(page, 'Deny')
    await getButton(page, 'Escalate again').waitFor()
    t.equal((await listIncidents()).length, 1)
  })
})
