import { getAgentBlock, type Config } from '../../core/config/config.ts'
import {
  domainItemSchema,
  FALLBACK_DOMAIN,
  isEnabled,
  toDomainEntry,
  validateDomain,
  type Domain,
  type DomainSpec,
  type DomainView,
} from '../../core/questions/domains.ts'
import type { Environment } from '../../core/settings/environment.ts'
import { AndonError, InvalidInput } from '../../core/util/errors.ts'
import { createValidator } from '../../core/util/schema.ts'

const validateItem = createValidator(domainItemSchema)

/** The configured domains, overridden by those that were added with `registerAgent`. */
export class DomainRegistry {
  readonly #environment: Environment
  /** A stack of registrations for each domain; the last one applies. Null hides a configured domain. */
  readonly #overrides = new Map<string, (Omit<Domain, 'agentConfig'> | null)[]>()

  constructor(environment: Environment) {
    this.#environment = environment
  }

  register(spec: DomainSpec): void {
    const factory = spec.module
    const item = { ...spec, module: 'library' }
    const issues = validateItem(item)
    if (issues.length === 0) issues.push(...validateDomain(item, [], this.#environment))
    if (typeof factory !== 'function') issues.push({ type: 'type', loc: ['module'], msg: 'must be a function' })
    if (issues.length > 0) throw new InvalidInput(issues)
    const domain = { ...toDomainEntry(item), createAgent: async () => factory() }
    this.#overrides.getOrInsert(item.domain, []).push(domain)
  }

  /** Removes the last registration or, if there is none, hides the configured domain. */
  unregister(domain: string): void {
    const overrides = this.#overrides.get(domain) ?? []
    if (overrides.at(-1)) overrides.pop()
    else if (domain === FALLBACK_DOMAIN) throw new AndonError('Conflict', `${domain} can be replaced, but not removed`)
    else this.#overrides.set(domain, [null])
  }

  listEnabled(config: Config): Domain[] {
    return this.#listAll(config).filter((domain) => isEnabled(domain, this.#environment))
  }

  listViews(config: Config): DomainView[] {
    return this.#listAll(config).map((entry) => {
      const { domain, name, description } = entry
      return { domain, name, description, enabled: isEnabled(entry, this.#environment) }
    })
  }

  #listAll({ domains, file }: Config): Domain[] {
    const byDomain = new Map(domains.map((entry) => [entry.domain, entry]))
    for (const [domain, overrides] of this.#overrides) {
      const latest = overrides.at(-1)
      if (latest === null) byDomain.delete(domain)
      if (latest) byDomain.set(domain, { ...latest, agentConfig: getAgentBlock(file, latest.name) })
    }
    return [...byDomain.values()]
  }
}
