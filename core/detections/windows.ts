/** A time span of one device's messages. It becomes one run with the same id. */
export interface Window {
  id: string
  device: string
}

/** The rows that one message adds to a window. */
export interface WindowPart {
  window: Window
  /** The rows as JSON text. */
  json: string
  /** Identifies the message for deduplication. `resend` is true if the sender flagged it as a redelivery. */
  receipt?: { key: string; resend: boolean }
  /** A tracked object counts in the first window that sees it, and in each later one in which its confidence rises. */
  track?: { key: string; confidence: number }
}
