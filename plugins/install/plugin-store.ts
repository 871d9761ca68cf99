import { createHash } from 'node:crypto'
import { AndonError } from '../../core/util/errors.ts'
import type { Program } from '../sandbox/program.ts'
import { findNewGrants, type Grants } from './grants.ts'
import { formatPluginLabel, type Manifest } from './manifest.ts'

/** A built plugin, as it is stored. */
export interface Bundle {
  manifest: Manifest
  program: Program
}

/** One version of a plugin, with what the operator granted it. */
export interface Release extends Grants {
  name: string
  version: string
  description?: string
  keywords?: string[]
  /** The SHA-512 of its bundle, as `sha512-<base64>`. */
  integrity: string
  source: string
  installedAt: string
}

export interface InstalledPlugin {
  current: Release
  /** The release that a rollback restores. */
  previous?: Release
}

/** The installed plugins, in the order of their first install. */
export type PluginLock = readonly InstalledPlugin[]

export interface LockUpdate {
  lock: PluginLock
  /** A bundle to store, which `lock` references for the first time. */
  bundle?: { integrity: string; bytes: Uint8Array }
}

export interface PluginStore {
  /** Changes whenever the lock does. It is called before each run, so a remote store returns a cached value. */
  getStamp(): string
  readLock(): Promise<PluginLock>
  readBundle(integrity: string): Promise<Uint8Array | undefined>
  /** Applies one update at a time across processes, atomically. Deletes the bundles that become unreferenced. */
  update(computeUpdate: (lock: PluginLock) => Promise<LockUpdate>): Promise<void>
}

// The serialize and parse functions below define the stored JSON keys. Renaming a property must not change them.

interface StoredRelease extends Pick<Manifest, 'name' | 'version' | 'agent' | 'description' | 'permissions'> {
  dependsOn: readonly string[]
  domain?: string
  keywords?: string[]
  tools?: readonly string[]
  integrity: string
  source: string
  installedAt: string
}

export type StoredLock = { current: StoredRelease; previous?: StoredRelease }[]

export function serializeRelease(release: Release): StoredRelease {
  const { name, version, agent, description, dependsOn, permissions, domain, keywords, tools } = release
  const manifest = { name, version, agent, description, dependsOn, permissions, domain, keywords, tools }
  return { ...manifest, integrity: release.integrity, source: release.source, installedAt: release.installedAt }
}

export function serializeLock(lock: PluginLock): StoredLock {
  return lock.map(({ current, previous }) => ({
    current: serializeRelease(current),
    previous: previous && serializeRelease(previous),
  }))
}

/** Drops unknown keys. A stored release has the property names of `Release`, which the return type checks. */
export function parseLock(stored: StoredLock): PluginLock {
  return serializeLock(stored)
}

/** The keys of `manifest` are those of the plugin's package.json. */
export function serializeBundle({ manifest, program: { code, map, prelude } }: Bundle): Uint8Array {
  return Buffer.from(JSON.stringify({ manifest, program: { code, map, prelude } }))
}

function parseBundle(bytes: Uint8Array): Bundle {
  type StoredBundle = { manifest: Manifest; program: { code: string; map: string; prelude: string } }
  const { manifest, program } = JSON.parse(new TextDecoder().decode(bytes)) as StoredBundle
  return { manifest, program: { code: program.code, map: program.map, prelude: program.prelude } }
}

export function computeIntegrity(bytes: Uint8Array): string {
  return `sha512-${createHash('sha512').update(bytes).digest('base64')}`
}

function createBundleError(release: Release, reason: string): AndonError {
  const hint = 'add it again, or roll it back'
  return new AndonError('PluginError', `The plugin ${formatPluginLabel(release)} ${reason}; ${hint}`)
}

async function readVerifiedBundle(store: PluginStore, release: Release): Promise<Bundle> {
  const bytes = await store.readBundle(release.integrity)
  if (!bytes) throw createBundleError(release, 'has no stored bundle')
  if (computeIntegrity(bytes) === release.integrity) return parseBundle(bytes)
  throw createBundleError(release, 'was damaged or tampered with: its bundle fails the integrity check')
}

/** Returns the bundle of `release`, or `cached` if given. Throws unless its version and grants match `release`. */
export async function loadBundle(store: PluginStore, release: Release, cached?: Bundle): Promise<Bundle> {
  const bundle = cached ?? (await readVerifiedBundle(store, release))
  const { manifest } = bundle
  const differences = [...findNewGrants(manifest, release), ...findNewGrants(release, manifest)]
  if (differences.length === 0 && formatPluginLabel(manifest) === formatPluginLabel(release)) return bundle
  throw createBundleError(release, 'was tampered with: its version or grants in the lock are not those of its bundle')
}
