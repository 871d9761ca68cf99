import type { AgentState } from '../../core/agents/capabilities.ts'
import { getPluginPackageName, type AgentEntry } from '../../core/agents/registry.ts'
import { readSecret, type Environment } from '../../core/settings/environment.ts'
import { AndonError, InvalidInput } from '../../core/util/errors.ts'
import { exceedsDepth, parseJson, stringifyJson } from '../../core/util/json.ts'
import { formatMebibytes, LIMITS } from '../../core/util/limits.ts'
import { findSigningKeyConflict, isReservedVariable } from '../../plugins/install/grants.ts'
import { PLUGIN_LIMITS } from '../../plugins/sandbox/limits.ts'
import type { Providers } from '../agents/agent-context.ts'
import type { StateStore } from '../store/key-value-stores.ts'
import type { GrantedFetch } from './fetch.ts'

const { stateBytes, stateValueBytes, stateKeyLength } = PLUGIN_LIMITS

/** Encodes `key` as JSON, since the databases cannot store every string unchanged. */
function encodeStateKey(key: unknown): string {
  if (typeof key === 'string' && key.length <= stateKeyLength) return JSON.stringify(key)
  throw new InvalidInput([{ type: 'type', loc: ['key'], msg: `must be text of up to ${stateKeyLength} characters` }])
}

function createAgentState(store: StateStore, { name, module }: AgentEntry): AgentState {
  // A plugin that reuses the agent name of a removed plugin must not inherit its state.
  const owner = getPluginPackageName(module) ? `${module}/${name}` : name
  const createQuotaError = (reason: string): AndonError =>
    new AndonError('QuotaExceeded', `The state of the agent "${name}" ${reason}`)
  return {
    async get(key) {
      const json = await store.get(owner, encodeStateKey(key))
      return json === undefined ? undefined : parseJson(json)
    },
    async set(key, value) {
      if (value === undefined || value === null) return store.delete(owner, encodeStateKey(key))
      if (exceedsDepth(value))
        throw createQuotaError(`takes no value that nests deeper than ${LIMITS.jsonDepth} levels`)
      const json = stringifyJson(value)
      if (Buffer.byteLength(json) > stateValueBytes)
        throw createQuotaError(`takes no value over ${formatMebibytes(stateValueBytes)}`)
      if (await store.set(owner, encodeStateKey(key), json, stateBytes)) return
      throw createQuotaError(`is full at ${formatMebibytes(stateBytes)}; delete keys by setting them to null`)
    },
  }
}

export interface PluginProviders extends Pick<Providers, 'state' | 'fetch' | 'secret'> {
  close(): Promise<void>
}

/** Provides the capabilities that only plugins use: state, HTTP requests and secrets. */
export function createPluginProviders(store: StateStore, environment: Environment): PluginProviders {
  let grantedFetch: Promise<GrantedFetch> | undefined
  return {
    state: ({ entry }) => createAgentState(store, entry),
    async fetch(call, url, init) {
      grantedFetch ??= import('./fetch.ts').then((module) => new module.GrantedFetch())
      return (await grantedFetch).fetch(call, url, init)
    },
    secret({ entry, scope }, name) {
      // The webhook may have been configured after the secret was granted.
      const conflict = findSigningKeyConflict(name, scope.config.file)
      if (conflict) throw new AndonError('PermissionDenied', conflict)
      if (isReservedVariable(name)) throw new AndonError('PermissionDenied', `${name} is one of Andon's own settings`)
      const value = readSecret(environment, name)
      if (value !== undefined) return value
      throw new AndonError('ConfigError', `The agent "${entry.name}" needs ${name}; set it in the host's environment`)
    },
    close: async () => (await grantedFetch)?.close(),
  }
}
