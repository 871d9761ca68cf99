import { hash, randomBytes } from 'node:crypto'
import * as users from '../../core/runs/users.ts'
import type { Settings } from '../../core/settings/settings.ts'
import { AndonError, InvalidInput, type ValidationIssue } from '../../core/util/errors.ts'
import { createValidator, prefixIssuePaths } from '../../core/util/schema.ts'
import type { UserStore } from '../store/user-store.ts'
import type { LoginRateLimiter } from './login-rate-limiter.ts'
import { hashPassword, verifyPassword } from './password.ts'

const validateNewUser = createValidator(users.newUserSchema)
const validatePassword = createValidator(users.passwordSchema)

const normalizeName = (name: string): string => name.trim().normalize('NFKC').toLowerCase()
const hashToken = (token: string): string => hash('sha256', token)
const createNotFoundError = (username: string): AndonError =>
  new AndonError('NotFound', `There is no user ${JSON.stringify(username)}`)

function throwIfInvalid(issues: readonly ValidationIssue[]): void {
  if (issues.length > 0) throw new InvalidInput(issues)
}

function validateUser({ username, email, role }: users.User): ValidationIssue[] {
  const isValidName = /^[\p{L}\p{N}][\p{L}\p{M}\p{N}._-]*$/u.test(username)
  const isDemotedAdmin = username === users.ADMIN.username && role !== 'admin'
  const rules: [isViolated: boolean, key: string, msg: string][] = [
    [!isValidName, 'username', 'must start with a letter or digit, and hold only those, ".", "_" and "-"'],
    [email !== null && !/^[^\s@\p{C}]+@[^\s@\p{C}]+$/u.test(email), 'email', 'must be an address such as name@host'],
    [isDemotedAdmin, 'role', 'must be admin for the user that API_TOKEN acts as'],
  ]
  return rules.flatMap(([isViolated, key, msg]) => (isViolated ? [{ type: 'value_error', loc: [key], msg }] : []))
}

/** Manages accounts and login tokens. The store holds only hashes of passwords and tokens. */
export class StoredAccounts implements users.AccountAdmin {
  readonly #store: UserStore
  readonly #settings: Settings
  #rateLimiter: Promise<LoginRateLimiter> | undefined

  constructor(store: UserStore, settings: Settings) {
    this.#store = store
    this.#settings = settings
  }

  async add(input: users.NewUser): Promise<users.User> {
    throwIfInvalid(validateNewUser(input))
    const username = normalizeName(input.username)
    const role = input.role ?? (username === users.ADMIN.username ? 'admin' : 'operator')
    const user = { username, email: input.email ? normalizeName(input.email) : null, role }
    throwIfInvalid(validateUser(user))
    if (await this.#store.add({ ...user, passwordHash: await hashPassword(input.password) })) return user
    throw new AndonError('Conflict', 'That username or email is taken, now or by a removed user; choose another')
  }

  list(): Promise<users.User[]> {
    return this.#store.list()
  }

  async setPassword(username: string, password: string): Promise<void> {
    throwIfInvalid(prefixIssuePaths(['password'], validatePassword(password)))
    if (!(await this.#store.setPassword(normalizeName(username), await hashPassword(password))))
      throw createNotFoundError(username)
  }

  async remove(username: string): Promise<void> {
    if (!(await this.#store.setPassword(normalizeName(username), null))) throw createNotFoundError(username)
  }

  /** `address` is the caller's IP address, for the rate limit. */
  async login(input: string, password: string, address: string): Promise<users.Login> {
    const name = normalizeName(input)
    this.#rateLimiter ??= import('./login-rate-limiter.ts').then((module) => new module.LoginRateLimiter())
    const rateLimiter = await this.#rateLimiter
    await rateLimiter.recordAttempt(name, address)
    const account = await this.#store.find(name)
    const token = randomBytes(32).toString('base64url')
    const expiresAt = Math.round(Date.now() + this.#settings.LOGIN_SECONDS * 1000)
    const isPasswordValid = await verifyPassword(password, account?.passwordHash)
    if (!account || !isPasswordValid || !(await this.#store.addToken(hashToken(token), account, expiresAt))) {
      throw new AndonError('Unauthorized', 'The username or the password is wrong')
    }
    await rateLimiter.resetAttempts(name, address)
    const user = { username: account.username, email: account.email, role: account.role }
    return { access_token: token, token_type: 'bearer', expires_at: new Date(expiresAt).toISOString(), user }
  }

  logout(token: string): Promise<void> {
    return this.#store.removeToken(hashToken(token))
  }

  findTokenHolder(token: string): Promise<users.Principal | undefined> {
    return this.#store.findTokenHolder(hashToken(token))
  }
}
