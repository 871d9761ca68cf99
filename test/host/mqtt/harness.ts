import { execFileSync } from 'node:child_process'
import { join } from 'node:path'
import type { Test } from 'tap'
import { readSettings } from '../../../core/settings/settings.ts'
import { startMqtt } from '../../../host/mqtt/index.ts'
import { createStore, openSqlite } from '../../../host/store/index.ts'
import { createTempDirectory } from '../../support/temp-directory.ts'

/**
 * Starts the MQTT intake with a fake engine. `store` is awaited for each submitted run id, and `end` for its result.
 */
export async function startIntake(
  t: Test,
  environment = {},
  { store = (_id: string): unknown => 0, end = store } = {},
) {
  const storedRunIds: string[] = []
  const outcomes: string[] = []
  const logMessages: string[] = []
  const log = (...args: unknown[]) => void logMessages.push(String(args.at(-1)))
  const logger = { debug() {}, info: log, warn: log, error: log, child: () => logger }
  const config = { file: {} }
  const sqlStore = await createStore(await openSqlite(createTempDirectory()), { shared: false })
  t.teardown(() => sqlStore.close())
  const mqtt = await startMqtt({
    store: sqlStore,
    settings: readSettings({ MQTT_PORT: 0, ...environment }),
    logger,
    config: { getCurrent: async () => config },
    windows: { list: async () => [], pruneKeys: async () => {} },
    rejectedMessages: { prepareRejection: (_message, _topicFilter, reason) => async () => log(reason) },
    countDetectorMessage() {},
    countEvent: (outcome) => outcomes.push(outcome),
    batches: {
      async submitEvent({ runId }) {
        await store(runId)
        storedRunIds.push(runId)
        return { runId, outcome: 'accepted' }
      },
      waitForEnd: async (runId) => end(runId),
    },
  })
  t.teardown(() => mqtt.close())
  return { ...mqtt, storedRunIds, outcomes, logMessages, getLog: () => logMessages.join('\n') }
}

/** Creates a CA certificate in `directory`, and signs certificates for the server 127.0.0.1 and for a client. */
export function createCertificates(directory: string) {
  const createCertificate = (name: string, ...extraArguments: string[]) => {
    const [cert, key] = [join(directory, `${name}.crt`), join(directory, `${name}.key`)]
    const requestArguments = 'req -x509 -nodes -days 2 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1'.split(' ')
    execFileSync(
      'openssl',
      [...requestArguments, '-subj', `/CN=${name}`, '-out', cert, '-keyout', key, ...extraArguments],
      {
        stdio: 'pipe',
      },
    )
    return { cert, key }
  }
  const ca = createCertificate('ca')
  const signingArguments = ['-CA', ca.cert, '-CAkey', ca.key, '-addext', 'subjectAltName=IP:127.0.0.1']
  return {
    ca,
    server: createCertificate('server', ...signingArguments),
    client: createCertificate('client', ...signingArguments),
  }
}
