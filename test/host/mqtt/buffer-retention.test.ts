import { setFlagsFromString } from 'node:v8'
import { runInNewContext } from 'node:vm'
import t from 'tap'
import { startHost } from '../../support/host.ts'
import { connect } from '../../support/mqtt.ts'
import { waitUntil } from '../../support/wait-until.ts'

setFlagsFromString('--expose-gc')
const collectGarbage = runInNewContext('gc')
const measureBufferBytes = () => (collectGarbage(), process.memoryUsage().arrayBuffers)

t.test('a small stored message does not retain the buffer that it was read from', async (t) => {
  const { mqtt } = await startHost(t, { settings: { MQTT_DISABLED: false } })
  const offlineClient = await connect(t, mqtt, { clientId: 'offline', clean: false })
  await offlineClient.subscribeAsync('events/#', { qos: 1 })
  await offlineClient.endAsync()
  const camera = await connect(t, mqtt)
  camera.stream.setNoDelay(true)
  const [frame, initialBytes] = [Buffer.alloc(50_000), measureBufferBytes()]
  for (let count = 0; count < 1000; count++) {
    camera.publish('frames', frame)
    await camera.publishAsync(`events/${count}`, '{}', { qos: 1, retain: true })
  }
  await t.resolves(
    waitUntil(() => measureBufferBytes() - initialBytes < 10_000_000),
    'less than 10 MB of the 50 MB of frames is retained',
  )
})
