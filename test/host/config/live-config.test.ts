import { pino } from 'pino'
import t from 'tap'
import { readSettings } from '../../../core/settings/settings.ts'
import { LiveConfig } from '../../../host/config/live-config.ts'
import { builtinAgents } from '../../../plugins/builtin/index.ts'

t.test('in a cluster, a plugin change applies within the same event loop iteration', async (t) => {
  let version = 1
  const plugins = { getStamp: () => String(version), readRegistryItems: async () => [], getDomainItems: () => [] }
  const settings = readSettings({ DATABASE_URL: 'postgres://127.0.0.1/unused', MQTT_DISABLED: 'true' })
  const options = { settings, environment: {}, plugins, sources: [builtinAgents] }
  const config = new LiveConfig(options, pino({ enabled: false }))
  const before = [config.getCurrent(), config.getCurrent()]
  version = 2
  const [first, second, changed] = await Promise.all([...before, config.getCurrent()])
  t.equal(second, first)
  t.not(changed, first)
})
