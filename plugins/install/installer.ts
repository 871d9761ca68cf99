import { existsSync } from 'node:fs'
import { resolve } from 'node:path'
import type { AgentsFile } from '../../core/config/config.ts'
import { AndonError } from '../../core/util/errors.ts'
import { Sandbox } from '../sandbox/sandbox.ts'
import { runBuildTask } from './builder.ts'
import { findInstallConflict, findRegistryConflict } from './conflicts.ts'
import { stripUrlCredentials } from './credentials.ts'
import { findNewGrants } from './grants.ts'
import { formatPluginLabel, type Manifest } from './manifest.ts'
import {
  computeIntegrity,
  loadBundle,
  serializeBundle,
  type Bundle,
  type InstalledPlugin,
  type PluginLock,
  type PluginStore,
  type Release,
} from './plugin-store.ts'

/** Called if the plugin requests grants that the `installed` version lacks. It throws to deny them. */
export type ApproveGrants = (manifest: Manifest, newGrants: string[], installed?: Release) => void | Promise<void>

const listReleases = (lock: PluginLock): Release[] => lock.map(({ current }) => current)

function findByPackageName(lock: PluginLock, name: string): InstalledPlugin | undefined {
  return lock.find(({ current }) => current.name === name)
}

/** Returns the plugin whose package or, failing that, whose agent is called `name`. Throws `NotFound`. */
function getInstalledPlugin(lock: PluginLock, name: string): InstalledPlugin {
  const found = findByPackageName(lock, name) ?? lock.find(({ current }) => current.agent === name)
  if (found) return found
  const installedNames = lock.map(({ current }) => current.name).join(', ') || 'none'
  throw new AndonError('NotFound', `No plugin is named ${JSON.stringify(name)}; installed: ${installedNames}`)
}

function throwIfConflict(conflict: string | undefined, action: string): void {
  if (conflict !== undefined) throw new AndonError('Conflict', `Cannot ${action}: ${conflict}`)
}

/** Installs, removes and rolls back plugins. A failed operation changes nothing. */
export class Installer {
  readonly #store: PluginStore
  readonly #readAgentsFile: () => Promise<AgentsFile>

  constructor(store: PluginStore, readAgentsFile: () => Promise<AgentsFile>) {
    this.#store = store
    this.#readAgentsFile = readAgentsFile
  }

  /** Installs or upgrades from `spec`: an npm package name, a tarball, a git URL or a directory. */
  async add(spec: string, input: { integrity?: string; approve: ApproveGrants }): Promise<InstalledPlugin> {
    return this.install(await runBuildTask('buildPlugin', { spec, integrity: input.integrity }), spec, input.approve)
  }

  async install(bundle: Bundle, spec: string, approve: ApproveGrants): Promise<InstalledPlugin> {
    const { manifest, program } = bundle
    const { name, version, agent, description, dependsOn, permissions, domain, keywords, tools } = manifest

    const initialLock = await this.#store.readLock()
    await this.#assertNoConflict(initialLock, manifest)
    const installedRelease = findByPackageName(initialLock, name)?.current
    const approved = findNewGrants(manifest, installedRelease)
    if (approved.length > 0) await approve(manifest, approved, installedRelease)
    await new Sandbox({ label: formatPluginLabel(manifest), program }).verifyLoad()

    const bytes = serializeBundle(bundle)
    const integrity = computeIntegrity(bytes)
    const source = existsSync(spec) ? resolve(spec) : stripUrlCredentials(spec)
    const metadata = { name, version, agent, description, dependsOn, permissions, domain, keywords, tools }
    const current: Release = { ...metadata, integrity, source, installedAt: new Date().toISOString() }
    const installed: InstalledPlugin = { current }
    await this.#store.update(async (lock) => {
      // Another install may have changed the lock while `approve` was pending.
      await this.#assertNoConflict(lock, manifest)
      const existing = findByPackageName(lock, name)
      if (findNewGrants(manifest, existing?.current).some((grant) => !approved.includes(grant))) {
        throwIfConflict('its grants changed during the approval; try again', `install ${formatPluginLabel(manifest)}`)
      }
      installed.previous = existing?.current.integrity === integrity ? existing.previous : existing?.current
      const updatedLock = existing ? lock.with(lock.indexOf(existing), installed) : [...lock, installed]
      return { lock: updatedLock, bundle: { integrity, bytes } }
    })
    return installed
  }

  async remove(name: string): Promise<Release> {
    let removed!: InstalledPlugin
    await this.#store.update(async (lock) => {
      removed = getInstalledPlugin(lock, name)
      const remaining = lock.filter((installed) => installed !== removed)
      const conflict = findRegistryConflict(listReleases(lock), listReleases(remaining), await this.#readAgentsFile())
      throwIfConflict(conflict, `remove ${removed.current.name}`)
      return { lock: remaining }
    })
    return removed.current
  }

  /** Swaps the installed version with the one before it, so a second rollback undoes the first. */
  async rollback(name: string): Promise<InstalledPlugin> {
    let swapped!: InstalledPlugin
    await this.#store.update(async (lock) => {
      const installed = getInstalledPlugin(lock, name)
      const { current, previous } = installed
      if (!previous)
        throw new AndonError('Conflict', `Cannot roll back ${formatPluginLabel(current)}: it has no earlier version`)
      await this.#assertNoConflict(lock, (await loadBundle(this.#store, previous)).manifest)
      swapped = { current: previous, previous: current }
      return { lock: lock.with(lock.indexOf(installed), swapped) }
    })
    return swapped
  }

  async #assertNoConflict(lock: PluginLock, manifest: Manifest): Promise<void> {
    const file = await this.#readAgentsFile()
    const before = listReleases(lock)
    const others = before.filter(({ name }) => name !== manifest.name)
    const conflict =
      findInstallConflict(manifest, others, file) ?? findRegistryConflict(before, [...others, manifest], file)
    throwIfConflict(conflict, `install ${formatPluginLabel(manifest)}`)
  }
}
