import type { Static } from 'typebox'
import { createRunNotFoundError, type Run } from './run.ts'

export const ROLES = ['operator', 'admin'] as const
export type Role = (typeof ROLES)[number]

/** An authenticated caller. Sessions, runs and preferences are stored under `username`. */
export interface Principal {
  readonly username: string
  readonly role: Role
}

/** The principal of `API_TOKEN`. An account with this name is the same user. */
export const ADMIN: Principal = { username: 'admin', role: 'admin' }

/** A resource without an owner, such as a batch run, is accessible to everybody. */
export function canAccess(principal: Principal | undefined, owner: string | undefined): boolean {
  return owner === undefined || principal?.role === 'admin' || principal?.username === owner
}

/** Throws the same `NotFound` for another user's run as for an unknown one. */
export function requireRunAccess(principal: Principal | undefined, run: Run | undefined): Run {
  if (run && canAccess(principal, run.input.owner)) return run
  throw createRunNotFoundError()
}

export interface User extends Principal {
  readonly email: string | null
}

export interface Account extends User {
  readonly passwordHash: string
}

export const passwordSchema = { type: 'string', minLength: 8, maxLength: 1024 } as const

export const newUserSchema = {
  type: 'object',
  required: ['username', 'password'],
  additionalProperties: false,
  properties: {
    username: { type: 'string', minLength: 1, maxLength: 64 },
    password: passwordSchema,
    email: { type: 'string', maxLength: 254 },
    role: { type: 'string', enum: ROLES },
  },
} as const

export type NewUser = Static<typeof newUserSchema>

export interface Login {
  access_token: string
  token_type: 'bearer'
  expires_at: string
  user: User
}

export interface AccountAdmin {
  add(user: NewUser): Promise<User>
  list(): Promise<User[]>
  setPassword(username: string, password: string): Promise<void>
  remove(username: string): Promise<void>
}
