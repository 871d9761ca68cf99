import { text } from 'node:stream/consumers'
import type { AccountAdmin, User } from '../../core/runs/users.ts'
import { normalizeSecret } from '../../core/settings/environment.ts'
import { readSettings, type Settings } from '../../core/settings/settings.ts'
import { AndonError } from '../../core/util/errors.ts'
import { createDatabase } from '../cluster/database.ts'
import { StoredAccounts } from '../users/accounts.ts'
import { createHostClient } from './host-client.ts'

function createRemoteAccounts(settings: Settings): AccountAdmin {
  const callHost = createHostClient(settings)
  const getUserPath = (username: string): string => `/api/users/${encodeURIComponent(username)}`
  return {
    add: (user) => callHost('POST', '/api/users', user),
    list: async () => (await callHost<{ users: User[] }>('GET', '/api/users')).users,
    setPassword: (username, password) => callHost('PUT', `${getUserPath(username)}/password`, { password }),
    remove: (username) => callHost('DELETE', getUserPath(username)),
  }
}

/** Calls `operation` on the store or, while a running host holds its lock, on the host's REST API. */
async function withAccounts<Value>(operation: (accounts: AccountAdmin) => Promise<Value>): Promise<Value> {
  const settings = readSettings(process.env)
  const store = await createDatabase(settings)
    .openStore()
    .catch((error: NodeJS.ErrnoException) => {
      if (error.code !== 'ERR_STORE_LOCKED') throw error
    })
  if (!store) return operation(createRemoteAccounts(settings))
  return operation(new StoredAccounts(store.users, settings)).finally(() => store.close())
}

/** The password is never an argument, since every user of the machine can read a command line. */
async function readPassword(): Promise<string> {
  if (!process.stdin.isTTY) return normalizeSecret(await text(process.stdin))
  const { default: promptPassword } = await import('@inquirer/password')
  const readMasked = (message: string): Promise<string> =>
    promptPassword({ message, mask: true }).catch(() => process.exit(130))
  const password = await readMasked('Password:')
  if (password === (await readMasked('Once more:'))) return password
  throw new AndonError('InvalidInput', 'The two passwords differ')
}

export async function addUser(username: string, { email, admin }: { email?: string; admin?: true }): Promise<void> {
  const password = await readPassword()
  const user = await withAccounts((accounts) => accounts.add({ username, password, email, role: admin && 'admin' }))
  console.log(`Added the ${user.role} ${user.username}`)
}

export async function listUsers(): Promise<void> {
  const users = await withAccounts((accounts) => accounts.list())
  for (const { username, role, email } of users) console.log([username, role, email ?? ''].join('\t'))
}

export async function changePassword(username: string): Promise<void> {
  const password = await readPassword()
  await withAccounts((accounts) => accounts.setPassword(username, password))
  console.log(`Changed the password of ${username}, who is now logged out`)
}

export async function removeUser(username: string): Promise<void> {
  await withAccounts((accounts) => accounts.remove(username))
  console.log(`Removed ${username}`)
}
