import { writeFileSync } from 'node:fs'
import { join } from 'node:path'
import t from 'tap'
import { getCard, launchChromium, needsChromium, openPage } from '../../support/browser.ts'
import { createRegistryFile, RUPTURE, startHost } from '../../support/host.ts'
import { BUILTINS, startLlmHost } from '../../support/llm-host.ts'
import { connect, TOPIC } from '../../support/mqtt.ts'
import { reservePort } from '../../support/ports.ts'
import { waitUntil } from '../../support/wait-until.ts'

const waitForRunState = (page, state) =>
  page.getByRole('img', { name: `The run's machine: ${state}`, exact: true }).waitFor()
const waitForAgentState = (page, name, state) => page.locator(`[data-agent="${name}"][data-state="${state}"]`).waitFor()
const getAgentStates = (page) =>
  page
    .locator('[data-agent]')
    .evaluateAll((nodes) => Object.fromEntries(nodes.map(({ dataset }) => [dataset.agent, dataset.state])))

async function publishEvent(t, mqtt, event) {
  const producer = await connect(t, mqtt)
  await producer.publishAsync(TOPIC, JSON.stringify({ status: 'completed', ...event }), { qos: 1 })
}

t.test("a run's page", needsChromium, async (t) => {
  const browser = await launchChromium()
  t.teardown(() => browser.close())

  await t.test('the run page shows each state live, and replays it after a restart with other agents', async (t) => {
    const [summary, sensor] = [Promise.withResolvers(), Promise.withResolvers()]
    const modules = {
      sensor: {
        timeoutSeconds: null,
        async run({ log }) {
          log.info('Asking the sensor')
          await sensor.promise
          throw new RangeError('The sensor is out of range')
        },
      },
      report: { run: () => ({}) },
    }
    const files = createRegistryFile([
      ...BUILTINS,
      { name: 'sensor', depends_on: ['policy'] },
      { name: 'report', depends_on: ['sensor'] },
    ])
    const rows = [{ id: 1, label: 'Rupture', confidence: 0.93 }]
    const first = await startHost(t, {
      files,
      modules,
      rows,
      settings: { PORT: await reservePort(), MQTT_DISABLED: false, STORAGE_READ_TIMEOUT_SECONDS: 120 },
    })
    first.storage.intercept = (request, response) => {
      first.storage.intercept = undefined
      void summary.promise.then(() => request.socket.server.emit('request', request, response))
      return true
    }
    const page = await openPage(t, browser, first.url)
    await page.getByText('No runs yet').waitFor()
    const id = 'line/1 #?%+&é'
    await publishEvent(t, first.mqtt, { run_id: id, device: 'camera-1', start_id: 0, end_id: 1 })
    await page.getByRole('row').filter({ hasText: 'running' }).getByRole('link', { name: id }).click()
    await waitForRunState(page, 'running.routing')
    await waitForAgentState(page, 'policy', 'waiting')
    summary.resolve()
    await waitForRunState(page, 'running.executing')
    await waitForAgentState(page, 'sensor', 'running')
    await getCard(page, 'Ticket').getByText('1 detections found; 1 policy violations.').waitFor()
    await waitForAgentState(page, 'evidence', 'completed')
    sensor.resolve()
    await waitForRunState(page, 'error')
    t.equal(await page.locator('.statechart [aria-current]').getAttribute('data-state'), 'error')
    const expectedStates = {
      policy: 'completed',
      analysis: 'completed',
      evidence: 'completed',
      ticketing: 'completed',
      sensor: 'failed',
      report: 'skipped',
    }
    t.strictSame(await getAgentStates(page), expectedStates)
    t.match(
      await getCard(page, 'Agent sensor').innerText(),
      /RangeError: The sensor is out of range.*Asking the sensor/s,
    )
    await page.getByRole('button', { name: 'Input' }).click()
    await page.getByText('The output of policy').click()
    await getCard(page, 'Agent sensor').getByText('"recommendation"').waitFor()
    await page.locator('[data-agent="report"]').click()
    await getCard(page, 'Agent report').getByText('Skipped because sensor did not complete').waitFor()

    await first.host.close()
    await page.getByText('Andon does not answer').waitFor()
    writeFileSync(join(first.settings.USE_CASE_CONFIGS_DIR, 'agents.yaml'), 'use_case_id: another')
    await startHost(t, { settings: first.settings })
    await page.getByText('another').waitFor()
    await page.reload()
    await waitForRunState(page, 'error')
    t.strictSame(await getAgentStates(page), expectedStates)

    const slider = page.getByRole('slider')
    const transitions = []
    for (let step = 1; step <= Number(await slider.getAttribute('max')); step++) {
      await slider.press(step === 1 ? 'Home' : 'ArrowRight')
      await page.locator(`[aria-valuetext^="${step} of"]`).waitFor()
      const [, actorName, state] = /: (.+) → (.+)/.exec(await slider.getAttribute('aria-valuetext'))
      await (actorName === 'run' ? waitForRunState(page, state) : waitForAgentState(page, actorName, state))
      if (step === 1) t.strictSame(new Set(Object.values(await getAgentStates(page))), new Set(['waiting']))
      transitions.push(`${actorName} ${state}`)
    }
    t.equal(transitions.length, 15)
    t.strictSame(transitions.slice(0, 3), ['run queued', 'run running.routing', 'run running.executing'])
    t.strictSame(transitions.slice(-3), ['sensor failed', 'report skipped', 'run error'])

    await slider.fill('2')
    await page.waitForURL(/step=2/)
    await page.reload()
    await waitForRunState(page, 'running.routing')
    await page.getByRole('button', { name: 'Play' }).click()
    // Playback shows each step briefly, so any step after 2 is accepted.
    await waitUntil(async () => Number(await slider.inputValue()) > 2)
    t.notMatch(await page.getByRole('img', { name: "The run's machine" }).getAttribute('aria-label'), 'routing')
  })

  await t.test('the run page cancels and retries a run', async (t) => {
    let callCount = 0
    const modules = {
      slow: {
        timeoutSeconds: null,
        run: () => (++callCount === 1 ? new Promise(() => {}) : { id: 1790000000123456789n }),
      },
    }
    const { host, url } = await startHost(t, { modules, files: createRegistryFile([...BUILTINS, { name: 'slow' }]) })
    const { run_id } = await host.submit({ detections: [] })
    const page = await openPage(t, browser, `${url}/#/runs/${run_id}?agent=slow`)
    await waitForAgentState(page, 'ticketing', 'completed')
    await page.getByRole('button', { name: 'Cancel' }).click()
    await waitForAgentState(page, 'slow', 'cancelled')
    await page.getByRole('button', { name: 'Retry' }).click()
    await waitForRunState(page, 'completed')
    t.match(await getAgentStates(page), { slow: 'completed', ticketing: 'completed', evidence: 'not routed' })
    await getCard(page, 'Agent slow').getByText('"id": 1790000000123456789').waitFor()
    t.equal((await host.status(run_id)).status, 'completed')
  })

  await t.test('the run page shows the requested and the actual route, and renders markup as text', async (t) => {
    const createMarkup = (name) => `<img src=${name} onerror=alert(1)><b id=${name}>`
    const router = {
      json: { severity: 'CRITICAL', reason: createMarkup('reason'), route: ['ticketing', createMarkup('agent')] },
    }
    const { url, mqtt } = await startLlmHost(t, {
      replies: { router, agent: createMarkup('reply') },
      settings: { MQTT_DISABLED: false },
    })
    const page = await openPage(t, browser, url)
    const detections = [...RUPTURE.detections, { label: createMarkup('label'), confidence: 0.99 }]
    await publishEvent(t, mqtt, { run_id: createMarkup('id'), device: createMarkup('device'), detections })
    const assertRenderedAsText = async (parent, names) => {
      for (const name of names) await parent.getByText(createMarkup(name)).first().waitFor()
      t.equal(await page.locator('main img, b[id]').count(), 0)
    }
    await assertRenderedAsText(getCard(page, 'Runs'), ['id', 'device', 'label'])
    await assertRenderedAsText(getCard(page, 'Activity'), ['label'])
    await page.getByRole('link', { name: createMarkup('id') }).click()
    await waitForRunState(page, 'completed')
    await assertRenderedAsText(page, ['id', 'device'])
    await assertRenderedAsText(getCard(page, 'Ticket'), ['label', 'reply'])
    await assertRenderedAsText(getCard(page, 'Route'), ['reason', 'agent'])
    const [requestedRoute, actualRoute] = await getCard(page, 'Route').getByRole('list').all()
    t.strictSame(await requestedRoute.getByRole('listitem').allInnerTexts(), [
      'ticketing',
      `${createMarkup('agent')} dropped`,
    ])
    t.strictSame(await actualRoute.getByRole('listitem').allInnerTexts(), [
      'policy added',
      'analysis added',
      'ticketing',
    ])
    t.equal(
      await getCard(page, 'Timeline')
        .getByTitle(/^(router|planner|policy): ok/)
        .count(),
      3,
    )
  })

  await t.test('the run page draws and replays 100 agents with 4,500 edges', async (t) => {
    const names = Array.from({ length: 100 }, (_, index) => `a${index}`)
    const files = createRegistryFile(
      names.map((name, index) => ({ name, module: 'idle', depends_on: names.slice(0, index - (index % 10)) })),
    )
    const { host, url } = await startHost(t, { files, modules: { idle: { run: () => ({}) } } })
    const page = await openPage(t, browser, `${url}/#/runs/${(await host.run(RUPTURE)).run_id}?step=3`)
    await waitForAgentState(page, 'a99', 'waiting')
    await page.getByRole('slider').press('End')
    await waitForAgentState(page, 'a99', 'completed')
    t.strictSame(await getAgentStates(page), Object.fromEntries(names.map((name) => [name, 'completed'])))
  })
})
