import { SqlStore } from './driver.ts'

const LIST_SUBSCRIPTIONS = `
  SELECT client_id AS "clientId", topic, options_json AS "optionsJson", expiry_seconds AS "expirySeconds"
  FROM mqtt_subscriptions`
const SAVE_SUBSCRIPTION = `
  INSERT INTO mqtt_subscriptions VALUES (?, ?, ?, ?) ON CONFLICT (client_id, topic)
  DO UPDATE SET options_json = excluded.options_json, expiry_seconds = excluded.expiry_seconds`
const LIST_MESSAGES = `
  SELECT client_id AS "clientId", seq AS "sequence", topic, payload FROM mqtt_session_messages ORDER BY seq`

/** A subscription of a persistent session on the embedded MQTT broker. */
export interface StoredSubscription {
  clientId: string
  topic: string
  /** The QoS and the MQTT 5 subscription options, as JSON. */
  optionsJson: string
  /** The Session Expiry Interval of the session. 0xffffffff means that it never expires. */
  expirySeconds: number
}

/** A message that Andon published and `clientId` has not acknowledged. */
export interface StoredSessionMessage {
  clientId: string
  /** Increases in publication order, and is the same for all recipients of one message. */
  sequence: number
  topic: string
  payload: string
}

/** The persistent sessions of the embedded MQTT broker. */
export class MqttSessionStore extends SqlStore {
  listSubscriptions(): Promise<StoredSubscription[]> {
    return this.driver.read([LIST_SUBSCRIPTIONS])
  }

  async saveSubscription({ clientId, topic, optionsJson, expirySeconds }: StoredSubscription): Promise<void> {
    await this.execute(SAVE_SUBSCRIPTION, clientId, topic, optionsJson, expirySeconds)
  }

  async deleteSubscription(clientId: string, topic: string): Promise<void> {
    await this.execute('DELETE FROM mqtt_subscriptions WHERE client_id = ? AND topic = ?', clientId, topic)
  }

  async setExpiry(clientId: string, expirySeconds: number): Promise<void> {
    await this.execute('UPDATE mqtt_subscriptions SET expiry_seconds = ? WHERE client_id = ?', expirySeconds, clientId)
  }

  /** Returns all messages, ordered by `sequence`. */
  listMessages(): Promise<StoredSessionMessage[]> {
    return this.driver.read([LIST_MESSAGES])
  }

  async addMessage({ clientId, sequence, topic, payload }: StoredSessionMessage): Promise<void> {
    await this.execute('INSERT INTO mqtt_session_messages VALUES (?, ?, ?, ?)', clientId, sequence, topic, payload)
  }

  async deleteMessage(clientId: string, sequence: number): Promise<void> {
    await this.execute('DELETE FROM mqtt_session_messages WHERE client_id = ? AND seq = ?', clientId, sequence)
  }

  /** Deletes the subscriptions and messages of `clientId`. */
  async deleteSession(clientId: string): Promise<void> {
    await Promise.all([
      this.execute('DELETE FROM mqtt_session_messages WHERE client_id = ?', clientId),
      this.execute('DELETE FROM mqtt_subscriptions WHERE client_id = ?', clientId),
    ])
  }
}
