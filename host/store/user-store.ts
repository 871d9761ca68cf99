import type { Account, Principal, User } from '../../core/runs/users.ts'
import { SqlStore } from './driver.ts'

const MAX_TOKENS_PER_USER = 100

const FIND = `
  SELECT username, email, role, password_hash AS "passwordHash" FROM users
  WHERE (username = ? OR email = ?) AND password_hash IS NOT NULL`
const ADD_TOKEN = 'INSERT INTO tokens SELECT ?, username, ? FROM users WHERE username = ? AND password_hash = ?'
const DELETE_OLD_TOKENS = `
  DELETE FROM tokens WHERE username = ?
  AND digest NOT IN (SELECT digest FROM tokens WHERE username = ? ORDER BY expires_at DESC LIMIT ?)`
const FIND_TOKEN_HOLDER =
  'SELECT username, role FROM tokens JOIN users USING (username) WHERE digest = ? AND expires_at > ?'

export class UserStore extends SqlStore {
  /** Returns false if `username` or `email` is in use. A removed user's name stays in use, since it owns their data. */
  async add({ username, email, role, passwordHash }: Account): Promise<boolean> {
    const sql = 'INSERT INTO users VALUES (?, ?, ?, ?) ON CONFLICT DO NOTHING'
    return (await this.execute(sql, username, email, role, passwordHash)) > 0
  }

  /** Finds an account by username or email. */
  find(name: string): Promise<Account | undefined> {
    return this.readFirstRow(FIND, name, name)
  }

  list(): Promise<User[]> {
    return this.driver.read(['SELECT username, email, role FROM users WHERE password_hash IS NOT NULL ORDER BY 1'])
  }

  /** Also revokes the user's tokens. A null `passwordHash` removes the user. Returns false for an unknown user. */
  async setPassword(username: string, passwordHash: string | null): Promise<boolean> {
    const { count } = await this.driver.write([
      ['UPDATE users SET password_hash = ? WHERE username = ? AND password_hash IS NOT NULL', passwordHash, username],
      ['UPDATE users SET email = NULL WHERE username = ? AND password_hash IS NULL', username],
      ['DELETE FROM tokens WHERE username = ?', username],
    ])
    return count > 0
  }

  /** Returns false if the account's password has changed since it was read. */
  async addToken(digest: string, { username, passwordHash }: Account, expiresAt: number): Promise<boolean> {
    const { count } = await this.driver.write([
      [ADD_TOKEN, digest, expiresAt, username, passwordHash],
      [DELETE_OLD_TOKENS, username, username, MAX_TOKENS_PER_USER],
    ])
    return count > 0
  }

  findTokenHolder(digest: string): Promise<Principal | undefined> {
    return this.readFirstRow(FIND_TOKEN_HOLDER, digest, Date.now())
  }

  async removeToken(digest: string): Promise<void> {
    await this.execute('DELETE FROM tokens WHERE digest = ?', digest)
  }
}
