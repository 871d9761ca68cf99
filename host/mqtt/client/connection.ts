import { connect as connectTcp, isIP, type Socket } from 'node:net'
import { connect as connectTls } from 'node:tls'
import { MqttClient, type IClientOptions, type IPublishPacket } from 'mqtt'
import { DeliveryError } from '../../../core/incidents/outbox.ts'
import type { Settings } from '../../../core/settings/settings.ts'
import { getErrorMessage } from '../../../core/util/errors.ts'
import { computeShortHash } from '../../../core/util/text.ts'
import { BoundedSocket } from '../bounded-socket.ts'
import { getPublishedTopics, type BrokerOptions } from '../broker-interface.ts'
import { limitClientPacketCaches } from '../packet-caches.ts'
import type { TlsFiles } from '../tls-files.ts'
import { SendWindow } from './send-window.ts'

/** The fixed header of an MQTT 3.1.1 CONNACK. In MQTT 5 the remaining length is at least 3. */
const MQTT_3_CONNACK_HEADER = Buffer.of(0x20, 2)
const PUBACK = 0x40
const PUBREC = 0x50
const NEVER_EXPIRES = 0xffff_ffff
const UNSUPPORTED_PROTOCOL_VERSION = 132
const UNSUPPORTED_VERSION_CODES = new Set<unknown>([1, UNSUPPORTED_PROTOCOL_VERSION])
const UNSUPPORTED_WILL_CODES = new Set<unknown>([154, 155])
const SESSION_TAKEN_OVER = 142
const CONNECT_TIMEOUT_MS = 10_000
const CLOSE_TIMEOUT_MS = 1000
const STATUS_OPTIONS = { qos: 1, retain: true } as const

/** Passed to the `customHandleAcks` callback, it makes mqtt.js continue reading without sending an acknowledgement. */
const ACKNOWLEDGED_LATER = new Error('acknowledged later')

export interface ConnectOptions {
  version: 4 | 5
  will: boolean
}

export interface CloseReason {
  cause: string
  /** The broker rejected the protocol version, or closed the connection without a response, as 3.1.1 brokers may. */
  shouldDowngradeProtocol: boolean
  willRejected: boolean
  takenOver: boolean
}

function openSocket({ MQTT_HOST: host = '', MQTT_PORT: port }: Settings, tls: TlsFiles | undefined): Socket {
  return tls ? connectTls({ ...tls, host, port, servername: isIP(host) ? undefined : host }) : connectTcp(port, host)
}

/**
 * Destroys `stream` with an unsupported-version error if the broker's first packet is an MQTT 3.1.1 CONNACK. mqtt.js
 * would parse that packet as MQTT 5, and either report a malformed packet or continue in the wrong protocol version.
 */
function rejectMqtt3Connack(socket: Socket, stream: BoundedSocket): void {
  let header = Buffer.alloc(0)
  const inspectChunk = (chunk: Buffer): void => {
    header = Buffer.concat([header, chunk.subarray(0, MQTT_3_CONNACK_HEADER.length - header.length)])
    if (header.length < MQTT_3_CONNACK_HEADER.length) return
    socket.off('data', inspectChunk)
    if (!header.equals(MQTT_3_CONNACK_HEADER)) return
    const error = new Error('the broker answered an MQTT 5 CONNECT with an MQTT 3.1.1 CONNACK')
    stream.destroy(Object.assign(error, { code: UNSUPPORTED_PROTOCOL_VERSION }))
  }
  socket.prependListener('data', inspectChunk)
}

function createClientOptions(settings: Settings, { version: protocolVersion, will }: ConnectOptions): IClientOptions {
  // A broker queues, and soon drops, messages beyond the Receive Maximum, so request the largest value.
  const properties = { sessionExpiryInterval: NEVER_EXPIRES, receiveMaximum: 0xffff }
  return {
    protocolVersion,
    properties: protocolVersion === 5 ? properties : undefined,
    clientId: settings.MQTT_BATCH_CLIENT_ID,
    username: settings.MQTT_USERNAME,
    password: settings.MQTT_PASSWORD,
    keepalive: settings.MQTT_KEEPALIVE,
    will: will ? { topic: getPublishedTopics(settings).status, payload: 'offline', ...STATUS_OPTIONS } : undefined,
    clean: false,
    reconnectPeriod: 0,
    resubscribe: false,
    connectTimeout: CONNECT_TIMEOUT_MS,
  }
}

/** Returns the MQTT 5 subscription identifier of `filter`, which is the same in every process. */
function computeSubscriptionId(filter: string): number {
  return Number.parseInt(computeShortHash(filter, 7), 16) || 1
}

/**
 * If topic filters overlap, a broker may send a message once for each filter, consecutively, as Mosquitto does. The
 * returned function tells whether a packet is such a duplicate of the previous one.
 */
function createDuplicateDetector(): (packet: IPublishPacket) => boolean {
  let previous: IPublishPacket | undefined
  let identifiers: unknown[] = []
  return (packet) => {
    const identifier = packet.properties?.subscriptionIdentifier
    const isDuplicate =
      typeof identifier === 'number' &&
      !identifiers.includes(identifier) &&
      previous?.topic === packet.topic &&
      (previous.payload as Buffer).equals(packet.payload as Buffer)
    identifiers = isDuplicate ? [...identifiers, identifier] : [identifier]
    previous = packet
    return isDuplicate
  }
}

/** One connection to an external broker. It never reconnects, because packet ids are valid for one connection only. */
export class Connection {
  /** Resolves to false if the connection closed before the broker accepted it. */
  readonly accepted: Promise<boolean>
  readonly closed: Promise<CloseReason>
  readonly #stream: BoundedSocket
  readonly #client: MqttClient
  readonly #statusTopic: string | undefined
  readonly #sendWindow: SendWindow

  constructor({ settings, backlog, queue }: BrokerOptions, tls: TlsFiles | undefined, connectOptions: ConnectOptions) {
    // Without a will, a retained `online` status would remain after a crash.
    this.#statusTopic = connectOptions.will ? getPublishedTopics(settings).status : undefined
    this.#sendWindow = new SendWindow(queue, () => this.isOpen && this.#client.sendPing())
    const socket = openSocket(settings, tls)
    const stream = (this.#stream = new BoundedSocket(socket, backlog, settings.MQTT_MAX_PAYLOAD_BYTES))
    if (connectOptions.version === 5) rejectMqtt3Connack(socket, stream)
    limitClientPacketCaches()
    const client = (this.#client = new MqttClient(() => stream, createClientOptions(settings, connectOptions)))

    const enqueuePacket = backlog.createAckQueue(createDuplicateDetector())
    const receivePacket = (packet: IPublishPacket): void => enqueuePacket(packet, () => this.#acknowledge(packet))
    client.on('message', (_topic, _payload, packet) => receivePacket(packet))
    // At QoS 2, handleMessage runs only after PUBREC. The constructor accepts this option for MQTT 5 only.
    client.options.customHandleAcks = (_topic, _payload, packet: IPublishPacket, done) => {
      receivePacket(packet)
      done(ACKNOWLEDGED_LATER)
    }

    let firstError: (Error & { code?: unknown }) | undefined
    let isConnected = false
    let hasResponded = false
    let disconnectCode: number | undefined
    const recordError = (error: Error): void => {
      if (error !== ACKNOWLEDGED_LATER) firstError ??= error
    }
    stream.on('error', recordError)
    client.on('error', recordError).on('disconnect', ({ reasonCode }) => (disconnectCode = reasonCode))
    socket.once(tls ? 'secureConnect' : 'connect', () => (isConnected = true)).once('data', () => (hasResponded = true))

    this.closed = new Promise((resolve) => {
      stream.once('close', () => {
        // mqtt.js would keep these messages for a reconnection, and never settle their promises.
        for (const id of Object.keys(client.outgoing)) client.removeOutgoingMessage(Number(id))
        const cause = firstError
          ? getErrorMessage(firstError).trim()
          : `the broker closed the connection${disconnectCode ? ` (reason ${disconnectCode})` : ''}`
        const shouldDowngradeProtocol =
          UNSUPPORTED_VERSION_CODES.has(firstError?.code) || (isConnected && !hasResponded)
        const willRejected = connectOptions.will && UNSUPPORTED_WILL_CODES.has(firstError?.code)
        resolve({ cause, shouldDowngradeProtocol, willRejected, takenOver: disconnectCode === SESSION_TAKEN_OVER })
      })
    })
    this.accepted = new Promise((resolve) => {
      client.once('connect', ({ properties }) => {
        this.#sendWindow.resize(properties?.receiveMaximum ?? Infinity)
        resolve(true)
      })
      void this.closed.then(() => resolve(false))
    })
  }

  get isOpen(): boolean {
    return this.#client.connected && this.#stream.writable
  }

  /** Resolves to the QoS that the broker granted. */
  async subscribe(filter: string, qos: 0 | 1 | 2): Promise<number> {
    const supportsIdentifiers = this.#client.serverProperties?.subscriptionIdentifiersAvailable !== false
    const properties = supportsIdentifiers ? { subscriptionIdentifier: computeSubscriptionId(filter) } : undefined
    const [grant] = await this.#client.subscribeAsync(filter, { qos, properties })
    return grant!.qos
  }

  async unsubscribe(filter: string): Promise<void> {
    await this.#client.unsubscribeAsync(filter)
  }

  publish(topic: string, text: string, options: { qos: 1; retain?: boolean } = { qos: 1 }): Promise<void> {
    return this.#sendWindow.send(async () => {
      try {
        if (!this.isOpen) throw new Error('not open')
        await this.#client.publishAsync(topic, text, options)
      } catch (error) {
        const cause = this.isOpen ? getErrorMessage(error) : 'the connection to the broker was lost'
        // mqtt.js gives no code to the error for a packet above the Maximum Packet Size of the broker.
        throw new DeliveryError(cause, { refused: /Packet Size/.test(cause) })
      }
    })
  }

  async setStatus(status: 'online' | 'offline'): Promise<void> {
    if (this.#statusTopic) await this.publish(this.#statusTopic, status, STATUS_OPTIONS)
  }

  /** `deleteSession` has an effect only with MQTT 5. */
  async close({ deleteSession = false }: { deleteSession?: boolean } = {}): Promise<void> {
    const closeTimer = setTimeout(() => this.#stream.destroy(), CLOSE_TIMEOUT_MS)
    // A broker discards the will after a DISCONNECT.
    await this.setStatus('offline').catch(() => {})
    this.#client.end(!this.isOpen, deleteSession ? { properties: { sessionExpiryInterval: 0 } } : {})
    await this.closed
    clearTimeout(closeTimer)
  }

  #acknowledge({ qos, messageId = 0 }: IPublishPacket): void {
    const type = qos === 2 ? PUBREC : PUBACK
    if (this.#stream.writable) this.#stream.write(Buffer.of(type, 2, messageId >> 8, messageId & 0xff))
  }
}
