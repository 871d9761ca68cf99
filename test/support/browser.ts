import { existsSync } from 'node:fs'
import { delimiter, join } from 'node:path'
import { chromium } from 'playwright-core'

const executablePath = (process.env.PATH ?? '')
  .split(delimiter)
  .flatMap((directory) => ['chromium', 'chromium-browser', 'google-chrome'].map((name) => join(directory, name)))
  .find((path) => existsSync(path))

/** Options for a test that needs Chromium. Without it the test is skipped, except in CI, where it fails. */
export const needsChromium = {
  skip: executablePath || process.env.CI === 'true' ? false : 'Chromium is not installed (apt-get install chromium)',
}

/** Launches the system's Chromium with DNS disabled, so it can only connect to IP addresses. */
export function launchChromium() {
  if (!executablePath) throw new Error('Chromium is not installed (apt-get install chromium)')
  return chromium.launch({
    executablePath,
    args: ['--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1'],
  })
}

/**
 * Opens `url` in a new browser context that closes at teardown. Requests to hosts other than 127.0.0.1 are blocked. A
 * blocked request, an uncaught error or a Content-Security-Policy violation fails the test.
 */
export async function openPage(t, browser, url, options = {}) {
  const context = await browser.newContext({ viewport: { width: 1280, height: 900 }, locale: 'en-GB', ...options })
  context.setDefaultTimeout(60_000)
  const pageErrors = []
  await context.route(
    ({ hostname }) => hostname !== '127.0.0.1',
    (route) => {
      pageErrors.push(`A request to ${route.request().url()}`)
      return route.abort()
    },
  )
  const page = await context.newPage()
  page.on('pageerror', (error) => pageErrors.push(error.stack))
  page.on(
    'console',
    (message) => /Content.Security.Policy|Trusted/i.test(message.text()) && pageErrors.push(message.text()),
  )
  t.teardown(async () => {
    await context.close()
    if (pageErrors.length > 0) throw new Error(pageErrors.join('\n'))
  })
  await page.goto(url)
  return page
}

export const getCard = (page, name) => page.getByRole('region', { name, exact: true })

export const getButton = (parent, name) => parent.getByRole('button', { name, exact: true })
export const clickButton = (parent, name) => getButton(parent, name).click()

/** Submits `token` in the console's sign-in form. */
export async function signIn(page, token) {
  await page.getByLabel('Token').fill(token)
  await page.getByRole('button', { name: 'Sign in' }).click()
  await page.getByRole('button', { name: 'Sign out' }).waitFor()
}
