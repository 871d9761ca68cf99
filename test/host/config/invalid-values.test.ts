import t from 'tap'
import { readSettings } from '../../../core/settings/settings.ts'
import { runAndon } from '../../support/cli.ts'
import { createTempDirectory } from '../../support/temp-directory.ts'

t.test('MQTT_HOST accepts only a host name or an IP address', async (t) => {
  for (const MQTT_HOST of ['mqtt://broker', 'broker:1883', '10.0.0.5:1883', '[::1]', 'tcp://line:pw@broker:1883']) {
    t.throws(() => readSettings({ MQTT_HOST }), /MQTT_HOST must be only a host name or an address/)
  }
  for (const MQTT_HOST of ['mqtt_broker', 'broker.plant.example', '10.0.0.5', '::1', 'fe80::1%eth0']) {
    t.match(readSettings({ MQTT_HOST }), { MQTT_HOST })
  }
})

t.test('an unquoted webhook placeholder is rejected, instead of being sent as an empty object', async (t) => {
  const runCheck = (text) => {
    const yaml = `use_case_id: test\nwebhooks:\n  - url: https://chat.invalid/\n    body:\n      text: ${text}\n`
    return runAndon(['check'], {
      cwd: createTempDirectory(),
      env: { USE_CASE_CONFIGS_DIR: createTempDirectory({ 'agents.yaml': yaml }) },
    })
  }
  t.match(await runCheck('{{summary}}'), { code: 1, stderr: /agents\.yaml:5:14: put the text .* in quotes/ })
  t.match(await runCheck("'{{summary}}'"), { code: 0 })
})
