/** An acknowledged MQTT message that could not become a run or the rows of a window. */
export interface RejectedMessage {
  id: string
  topic: string
  /** Epoch milliseconds. */
  receivedAt: number
  reason: string
  /** Null if it was too large to store. */
  payload: Uint8Array | null
}

export interface RejectedMessagePage {
  messages: RejectedMessage[]
  /** The `before` of the next page, if there are older messages. */
  next?: number
}
