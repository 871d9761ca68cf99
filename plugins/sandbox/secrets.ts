const MASK = '[secret]'
/** Masking a shorter value would corrupt ordinary text and hide nothing. */
const MIN_SECRET_LENGTH = 4

/** The secrets that a plugin has read. They are kept across calls, since the plugin can keep them too. */
export class KnownSecrets {
  /** Sorted longest first, so that a secret that contains another is masked completely. */
  #encodings: string[] = []

  constructor(secrets: readonly string[] = []) {
    for (const secret of secrets) this.add(secret)
  }

  add(secret: string): string {
    if (secret.length < MIN_SECRET_LENGTH) return secret
    const encodings = [secret, JSON.stringify(secret).slice(1, -1), encodeURIComponent(secret)]
    this.#encodings = [...new Set([...this.#encodings, ...encodings])].sort((a, b) => b.length - a.length)
    return secret
  }

  containsSecret(text: string): boolean {
    return this.#encodings.some((encoding) => text.includes(encoding))
  }

  /** Returns a copy of `value` with the secrets masked in all strings and keys. */
  mask<Value>(value: Value): Value
  mask(value: unknown): unknown {
    if (typeof value === 'string') return this.#encodings.reduce((text, secret) => text.replaceAll(secret, MASK), value)
    if (Array.isArray(value)) return value.map((item) => this.mask(item))
    if (typeof value !== 'object' || value === null) return value
    return Object.fromEntries(Object.entries(value).map(([key, item]) => [this.mask(key), this.mask(item)]))
  }
}
