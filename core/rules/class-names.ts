// The class names in agents.yaml and policy_fallback.json, which may be spelled differently from key to key.
import { closestMatch } from 'leven'
import { LabelIndex, normalizeLabel } from '../detections/labels.ts'
import type { AgentsConfig } from './rules-config.ts'

/** A list of class names, or an object that is keyed by them. */
interface ClassKey {
  path: string
  value: unknown[] | object
}

const DEFECT_CLASSES = 'policy.defect_classes'

function listNames({ value }: ClassKey): string[] {
  return Array.isArray(value) ? value.filter((name) => typeof name === 'string') : Object.keys(value)
}

/** Lists the keys that name classes. The keys of one group decide the same thing, and the first of them takes precedence. */
function listKeyGroups({ policy, fallback, ticketing }: AgentsConfig): ClassKey[][] {
  const tiers = Object.entries(ticketing.priority_rules).map(([tier, rule]) => [
    `ticketing.priority_rules.${tier}`,
    Array.isArray(rule) ? rule : rule.classes,
  ])
  const { critical_classes: critical, non_actionable_classes: nonActionable } = policy
  const groups: Record<string, unknown>[] = [
    { [DEFECT_CLASSES]: policy.defect_classes },
    { thresholds: fallback.thresholds, per_class_thresholds: fallback.per_class_thresholds },
    { actions: fallback.actions },
    { 'policy.critical_classes': critical, 'policy.non_actionable_classes': nonActionable },
    Object.fromEntries(tiers) as Record<string, unknown>,
  ]
  return groups.map((group) =>
    Object.entries(group).flatMap(([path, value]) => (value && typeof value === 'object' ? { path, value } : [])),
  )
}

const groupSpellings = (keys: readonly ClassKey[]): Map<string, string[]> =>
  Map.groupBy(new Set(keys.flatMap(listNames)), normalizeLabel)

function replaceNames({ value }: ClassKey, getReplacements: (name: string) => string[]): void {
  if (Array.isArray(value)) {
    const names = new Set(value.flatMap((name: unknown) => (typeof name === 'string' ? getReplacements(name) : [name])))
    value.length = 0
    for (const name of names) value.push(name)
    return
  }
  for (const [name, descriptor] of Object.entries(Object.getOwnPropertyDescriptors(value))) {
    Reflect.deleteProperty(value, name)
    for (const replacement of getReplacements(name)) Object.defineProperty(value, replacement, descriptor)
  }
}

/**
 * Rewrites `config` in place so that every key spells a class alike, and returns the resulting spellings. Rules and
 * plugins can then compare labels exactly.
 *
 * Spellings that one group of keys tells apart, as in `actions: {Dent: ..., dent: ...}`, stay separate classes. Each
 * of them inherits from the first spelling in the groups that do not name it.
 */
export function unifyClassNames(config: AgentsConfig): LabelIndex {
  const groups = listKeyGroups(config)
  const spellingsByGroup = groups.map(groupSpellings)
  const allSpellings = groupSpellings(groups.flat())
  for (const [index, keys] of groups.entries()) {
    const getReplacements = (name: string): string[] => {
      const normalized = normalizeLabel(name)
      const spellings = allSpellings.get(normalized)!
      if (!spellingsByGroup.some((group) => group.get(normalized)?.[1] !== undefined)) return [spellings[0]!]
      const own = spellingsByGroup[index]!.get(normalized)!
      return name === own[0] ? [name, ...spellings.filter((spelling) => !own.includes(spelling))] : [name]
    }
    for (const key of keys) replaceNames(key, getReplacements)
  }
  // A label that matches several spellings, and none exactly, takes the critical one.
  return new LabelIndex([...config.policy.critical_classes, ...groups.flat().flatMap(listNames)])
}

/** Describes the classes that have several spellings or are missing from `defect_classes`. Call it before unifying. */
export function listClassNameNotes(config: AgentsConfig, defaultedPaths: readonly string[]): string[] {
  const keys = listKeyGroups(config)
    .flat()
    .filter(({ path }) => !defaultedPaths.includes(path))
  const quote = (name: string): string => JSON.stringify(name)
  const spellingNotes = [...groupSpellings(keys).values()]
    .filter((spellings) => spellings.length > 1)
    .map((spellings) => `${spellings.map(quote).join(' and ')} are spellings of one class; use one of them everywhere`)

  const defectClasses = groupSpellings(keys.filter(({ path }) => path === DEFECT_CLASSES))
  if (defectClasses.size === 0) return spellingNotes
  // A class that needs no action, such as "Good", is not a defect.
  const nonActionable = new Set(config.policy.non_actionable_classes.map(normalizeLabel))
  const candidates = [...defectClasses.keys()]
  const missingNotes = keys.flatMap((key) =>
    listNames(key).flatMap((name) => {
      const normalized = normalizeLabel(name)
      if (defectClasses.has(normalized) || nonActionable.has(normalized)) return []
      const [nearest] = defectClasses.get(closestMatch(normalized, candidates)!)!
      return `${key.path} names ${quote(name)}, which is not in ${DEFECT_CLASSES}; the nearest name is ${quote(nearest!)}`
    }),
  )
  return [...spellingNotes, ...missingNotes]
}
