import { RateLimiterMemory } from 'rate-limiter-flexible'
import { AndonError } from '../../core/util/errors.ts'

const WINDOW_SECONDS = 60

/** Limits password guesses for one account, and the password hashes that one address can trigger. */
export class LoginRateLimiter {
  readonly #byAccount = new RateLimiterMemory({ points: 10, duration: WINDOW_SECONDS })
  readonly #byAddress = new RateLimiterMemory({ points: 60, duration: WINDOW_SECONDS })

  /** Counts a login attempt. The account's count is per address, so that nobody can lock out another user. */
  async recordAttempt(name: string, address: string): Promise<void> {
    try {
      await this.#byAddress.consume(address)
      await this.#byAccount.consume(`${address} ${name}`)
    } catch {
      throw new AndonError('TooManyLogins', 'Too many login attempts; wait a minute', { retryable: true })
    }
  }

  async resetAttempts(name: string, address: string): Promise<void> {
    await this.#byAccount.delete(`${address} ${name}`)
  }
}
