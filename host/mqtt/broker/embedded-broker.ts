import { createHash, timingSafeEqual } from 'node:crypto'
import { once } from 'node:events'
import { createServer, type AddressInfo, type Server, type Socket } from 'node:net'
import { createServer as createTlsServer } from 'node:tls'
import { Aedes, type AedesOptions, type Client } from 'aedes'
import type { Settings } from '../../../core/settings/settings.ts'
import { ConfigError, getErrorMessage } from '../../../core/util/errors.ts'
import { createThrottledWarn, type Logger } from '../../../core/util/logger.ts'
import type { MqttSessionStore } from '../../store/mqtt-session-store.ts'
import type { Backlog, OrderedAckQueue } from '../backlog.ts'
import { BoundedSocket, SEND_BUFFER_FULL } from '../bounded-socket.ts'
import { formatBrokerUrl, getPublishedTopics, type Broker, type BrokerOptions } from '../broker-interface.ts'
import { MQTT_LIMITS } from '../limits.ts'
import { limitBrokerPacketCaches } from '../packet-caches.ts'
import { readTlsFiles } from '../tls-files.ts'
import { DurableSessions } from './durable-sessions.ts'
import { createPublishPacket, deferUntilSubscribed, publishPacket } from './embedded-publisher.ts'
import { deferDeliveryDuringReplay, forwardOnce } from './forwarding.ts'
import { limitRetained, limitStoredSessions } from './memory-limits.ts'

/** The CONNACK return codes that are logged as warnings: unacceptable protocol version, and not authorized. */
const LOGGED_CONNACK_CODES = new Set<unknown>([1, 5])

type PausableClient = Client & { pause(): void; resume(): void }

const hashSecret = (secret: string | Readonly<Buffer> = ''): Buffer => createHash('sha256').update(secret).digest()

function createAuthenticator({ MQTT_USERNAME, MQTT_PASSWORD }: Settings): AedesOptions['authenticate'] {
  const matches = (expected: string | undefined, actual: string | Readonly<Buffer> | undefined): boolean =>
    !expected || timingSafeEqual(hashSecret(expected), hashSecret(actual))
  return (_client, username, password, done) => {
    done(null, [matches(MQTT_USERNAME, username), matches(MQTT_PASSWORD, password)].every(Boolean))
  }
}

/** aedes would process packets that arrive between CONNECT and authentication. It resumes an accepted client itself. */
const pauseUntilAuthenticated: AedesOptions['preConnect'] = (client, _packet, done) => {
  ;(client as PausableClient).pause()
  done(null, true)
}

/** aedes acknowledges a message before it delivers it, so only this hook can store the message first. */
function createPublishHook(backlog: Backlog, logger: Logger): AedesOptions['authorizePublish'] {
  const warn = createThrottledWarn(logger)
  const ackQueues = new WeakMap<Client, OrderedAckQueue>()
  return (client, packet, done) => {
    if (packet.topic.startsWith('$SYS/')) return done(new Error('topics under $SYS/ are reserved'))
    const enqueuePacket = (client && ackQueues.get(client)) ?? backlog.createAckQueue()
    if (client) ackQueues.set(client, enqueuePacket)
    enqueuePacket(packet, done)
    if (backlog.isTooLarge(packet.payload as Buffer)) {
      const fields = { topic: packet.topic, client: client?.id }
      warn(fields, 'A message above MQTT_MAX_PAYLOAD_BYTES is not forwarded to subscribers')
      // The hook can reject a message only by closing the connection, after which the client would resend it.
      Object.assign(packet, { topic: '$SYS/discarded', payload: Buffer.alloc(0), retain: false })
    }
    if (packet.qos === 0) return done()
    // aedes stops reading, pings too, until every packet is done. Each resume() counts one as done.
    queueMicrotask(() => client && !client.closed && (client as PausableClient).resume())
  }
}

async function listen(server: Server, { HOST, MQTT_PORT }: Settings): Promise<number> {
  try {
    await once(server.listen(MQTT_PORT, HOST), 'listening')
    return (server.address() as AddressInfo).port
  } catch (error) {
    const isPortInUse = (error as NodeJS.ErrnoException).code === 'EADDRINUSE'
    throw new ConfigError([
      isPortInUse
        ? `MQTT_PORT ${MQTT_PORT} is in use on ${HOST}. If that is your broker, set MQTT_HOST to connect to it; ` +
          'otherwise choose another MQTT_PORT, or set MQTT_DISABLED=true'
        : `The embedded MQTT broker cannot listen on HOST ${HOST} and MQTT_PORT ${MQTT_PORT}: ${getErrorMessage(error)}`,
    ])
  }
}

export async function startEmbeddedBroker(
  options: BrokerOptions & { sessionStore: MqttSessionStore },
): Promise<Broker> {
  const { settings, logger, backlog, sessionStore } = options
  const tls = readTlsFiles(settings)
  limitBrokerPacketCaches()
  const aedes = await Aedes.createBroker({
    preConnect: pauseUntilAuthenticated,
    authenticate: createAuthenticator(settings),
    authorizePublish: createPublishHook(backlog, logger),
    // No limit: with one, mqemitter queues the messages of a burst, and forwardOnce needs them emitted synchronously.
    concurrency: 0,
    // A client need not wait for CONNACK. Only the packets that were read together with CONNECT wait in this queue.
    queueLimit: Infinity,
    // Acknowledgements are sent in bursts, between which a QoS 2 publisher may use every packet id.
    maxInflightInbound: 0xffff,
    maxClientsIdLength: 0xffff,
  })
  forwardOnce(aedes)
  deferDeliveryDuringReplay(aedes)
  const sessions = new DurableSessions(aedes, sessionStore, logger)
  limitStoredSessions(aedes, logger)
  limitRetained(aedes, logger)
  const logClientError = (client: Client, error: Error & { code?: string; errorCode?: number }): void => {
    const level = error.code === SEND_BUFFER_FULL || LOGGED_CONNACK_CODES.has(error.errorCode) ? 'warn' : 'debug'
    logger[level]({ client: client.id }, `Closed an MQTT connection: ${error.message}`)
  }
  aedes.on('clientError', logClientError).on('connectionError', logClientError)

  const handleConnection = (socket: Socket): void => {
    if (backlog.waitForCapacity()) socket.destroy()
    else aedes.handle(new BoundedSocket(socket, backlog, settings.MQTT_MAX_PAYLOAD_BYTES))
  }
  const server = tls
    ? createTlsServer({ ...tls, requestCert: tls.ca !== undefined }, handleConnection)
    : createServer(handleConnection)
  server.maxConnections = MQTT_LIMITS.connections
  const warn = createThrottledWarn(logger)
  const dropWarning = `Refused an MQTT connection, since ${MQTT_LIMITS.connections} are open; set MQTT_HOST to use a larger broker`
  server.on('drop', () => warn({}, dropWarning))
  // aedes closes only authenticated clients.
  const sockets = new Set<Socket>()
  server.on('connection', (socket: Socket) => sockets.add(socket.on('close', () => sockets.delete(socket))))

  const setStatus = async (status: string): Promise<void> => {
    if (!settings.MQTT_PUBLISH || aedes.closed) return
    await publishPacket(aedes, { ...createPublishPacket(getPublishedTopics(settings).status, status), retain: true })
  }

  const close = async (): Promise<void> => {
    server.close()
    await setStatus('offline')
    await new Promise<void>((resolve) => aedes.close(resolve))
    for (const socket of sockets) socket.destroy()
  }
  const start = async (): Promise<number> => {
    await sessions.restore()
    await setStatus('online')
    return listen(server, settings)
  }
  const port = await start().catch(async (error: unknown) => {
    await close()
    throw error
  })
  server.on('error', (error) => logger.error(`The embedded MQTT broker cannot accept a connection: ${error.message}`))
  const address = formatBrokerUrl(settings.HOST, port, tls !== undefined)
  return {
    address,
    getHealth: () => ({ state: 'ok', detail: `embedded, at ${address}` }),
    // Every message passes through the hook, whatever its topic.
    subscribeTo: () => {},
    publish: deferUntilSubscribed(aedes, (topic, text) => sessions.publish(topic, text)),
    close,
  }
}
