import { randomUUID } from 'node:crypto'
import type { Cluster } from '../../../core/runs/cluster.ts'
import { waitForAbort } from '../../../core/util/concurrency.ts'
import { startIntake, type Intake, type MqttOptions } from './intake.ts'
import { drainSession } from './orphaned-session.ts'

/**
 * Starts the MQTT intake of a cluster host. Each host has its own session in a shared subscription to batch events. The
 * leader also uses the session of MQTT_BATCH_CLIENT_ID, for the status topic and for the detector sources, whose
 * windows must not be split between hosts.
 */
export async function startSharedIntake(options: MqttOptions, cluster: Cluster): Promise<Intake> {
  const { settings, election } = options
  const { MQTT_BATCH_CLIENT_ID: group, MQTT_BATCH_TOPIC: topic } = settings
  const batchFilter = `$share/${group.replaceAll(/[/+#]/g, '-')}/${topic}`
  // The status topic describes the whole cluster, so these connections have no will.
  const withClientId = (clientId: string): MqttOptions => ({
    ...options,
    settings: { ...settings, MQTT_BATCH_CLIENT_ID: clientId, MQTT_PUBLISH: false },
  })

  // A broker keeps a dead host's unacknowledged events in its session, and Mosquitto keeps assigning it new ones.
  const hostClientId = `${group}-${randomUUID().slice(0, 8)}`
  let startup: Promise<Intake> | undefined
  const failover = await cluster.registerFailover('mqtt', hostClientId, async (orphanedClientId, signal) => {
    // The orphaned subscription may be the last one, and a broker drops events that have no subscriber.
    if ((await startup)?.getHealth().state !== 'ok') throw new Error('This host has not subscribed yet')
    await drainSession(withClientId(orphanedClientId), batchFilter, signal)
  })
  startup = startIntake(withClientId(hostClientId), { batchFilter, sources: false })
  const hostIntake = await startup.catch(async (error: unknown) => {
    await failover.close()
    throw error
  })

  let leaderIntake: Intake | undefined
  const leadership = election.runAsLeader('mqtt', async (signal) => {
    const intake = (leaderIntake = await startIntake(options, { sources: true }))
    await waitForAbort(signal)
    leaderIntake = undefined
    await intake.close()
  })

  return {
    ...hostIntake,
    getHealth: () => (leaderIntake && hostIntake.getHealth().state === 'ok' ? leaderIntake : hostIntake).getHealth(),
    async close() {
      await Promise.all([hostIntake.close(), leadership.close()])
      await failover.close()
    },
  }
}
