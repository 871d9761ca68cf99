import assert from 'node:assert/strict'
import { writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { setTimeout as sleep } from 'node:timers/promises'
import { launchChromium, needsChromium, openPage } from '../../support/browser.ts'
import { computeMedian, measureThroughput } from '../harness/measure.ts'
import type { Suite } from '../harness/suite.ts'

const BATCH = { detections: Array.from({ length: 10 }, (_, id) => ({ id, label: 'Rupture', confidence: 0.93 })) }
const LOAD = { inFlight: 64, seconds: 4 }
const STEADY_RATE = 1000

const LARGE_GRAPH = Array.from({ length: 100 }, (_, index) => ({
  name: `a${index}`,
  module: 'idle',
  depends_on: Array.from({ length: index - (index % 10) }, (_, dependency) => `a${dependency}`).slice(-10),
}))

/** Starts a host. `withPage` opens a page of its console in Chromium for the duration of a callback. */
const createTarget =
  (measureRound, config = {}) =>
  async (directory: string) => {
    const { createHost } = await import('../../../host/index.ts')
    writeFileSync(join(directory, 'agents.yaml'), JSON.stringify({ use_case_id: 'bench', ...config }))
    const paths = { DATA_DIR: join(directory, 'data'), USE_CASE_CONFIGS_DIR: directory }
    const settings = { ...paths, PORT: 0, MQTT_DISABLED: true, LOG_LEVEL: 'warn' }
    const host = await createHost({ settings, modules: { idle: { run: () => ({}) } } })
    const { url } = await host.listen()
    let browser

    async function run() {
      const { status, run_id } = await host.run(BATCH)
      assert.equal(status, 'completed')
      return run_id
    }
    // The page closes after each round, or it would use CPU time during the other targets' rounds.
    async function withPage(route, readySelector, callback) {
      browser ??= await launchChromium()
      let close
      const page = await openPage({ teardown: (cleanUp) => (close = cleanUp) }, browser, `${url}/#/${route}`)
      await page.locator(readySelector).first().waitFor()
      await sleep(1000)
      return callback(page).finally(close)
    }
    return {
      measure: () => measureRound({ run, withPage }),
      close: () => Promise.all([host.close(), browser?.close()]),
    }
  }

/** Measures in the page the time from each click until the next frame has been rendered. */
async function measureClicks(page, name, pauseMs) {
  const times = await page.getByRole('button', { name }).evaluateAll(async (buttons, pause) => {
    const durations = []
    for (let click = 0; click < 20; click++) {
      const due = performance.now() + pause
      await new Promise((resolve) => setTimeout(resolve, pause))
      buttons[click % buttons.length].click()
      await new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve)))
      durations.push(performance.now() - due)
    }
    return durations
  }, pauseMs)
  return { 'click to frame, ms': computeMedian(times), 'slowest click, ms': Math.max(...times) }
}

const getNewestRow = (page) => page.locator('.runs a').first().innerText()

async function withOverviewPage({ run, withPage }, callback) {
  await run()
  return withPage('', '.runs a', async (page) => {
    const before = await getNewestRow(page)
    const measurements = await callback(page)
    assert.notEqual(await getNewestRow(page), before)
    return measurements
  })
}

async function withSteadyLoad(run, callback) {
  const start = performance.now()
  const runs: Promise<string>[] = []
  const seconds = () => (performance.now() - start) / 1000
  const timer = setInterval(() => {
    while (runs.length < Math.min(seconds(), 8) * STEADY_RATE) runs.push(run())
  }, 5)
  const measurements = await callback().finally(() => clearInterval(timer))
  await Promise.all(runs)
  return { 'runs/s': runs.length / seconds(), ...measurements }
}

const browserTargets = {
  open: createTarget((context) => withOverviewPage(context, () => measureThroughput(context.run, LOAD))),
  'closed again': createTarget(async (context) => {
    await withOverviewPage(context, async (page) => page.getByText(await context.run()).waitFor())
    return measureThroughput(context.run, LOAD)
  }),
  'open at 1,000 runs/s': createTarget((context) =>
    withOverviewPage(context, (page) =>
      withSteadyLoad(context.run, () => measureClicks(page, /^(5 min|1 hour)$/, 200)),
    ),
  ),
  'replaying 100 agents': createTarget(
    async ({ run, withPage }) =>
      withPage(`runs/${await run()}?step=100`, '[data-agent="a99"]', async (page) => {
        const measurements = await measureClicks(page, /^next/i, 50)
        assert.equal(await page.getByRole('slider').inputValue(), '120')
        return measurements
      }),
    { agent_registry: LARGE_GRAPH },
  ),
}

export default {
  description: 'the overhead of the console on the host, with Chromium on the same machine, and its click latency',
  targets: {
    'never opened': createTarget(({ run }) => measureThroughput(run, LOAD)),
    ...(needsChromium.skip ? {} : browserTargets),
  },
  ratios: needsChromium.skip
    ? []
    : [
        { metric: 'runs/s', numerator: 'open', denominator: 'never opened', minimum: 0.85 },
        { metric: 'CPU µs/run', numerator: 'open', denominator: 'never opened' },
        { metric: 'runs/s', numerator: 'closed again', denominator: 'never opened', minimum: 0.97 },
      ],
} satisfies Suite
