import { resolve } from 'node:path'

/** Parses one variable, which is undefined if unset. A thrown error's message completes "NAME must be ...". */
export type Setting<Value> = (text: string | undefined) => Value

export type SettingValues<Table extends Record<string, Setting<unknown>>> = {
  readonly [Name in keyof Table]: ReturnType<Table[Name]>
}

function createSetting<Value, Default>(
  defaultValue: Default,
  expected: string,
  parse: (text: string) => Value | undefined,
): Setting<Value | Default> {
  return (text) => {
    if (text === undefined) return defaultValue
    const value = parse(text.trim())
    if (value === undefined) throw new Error(expected)
    return value
  }
}

export function text<Default extends string | undefined>(defaultValue: Default): Setting<string | Default> {
  return createSetting(defaultValue, 'text', (value) => value)
}

/** A secret, which is not trimmed. */
export const secret: Setting<string | undefined> = (value) => value

/** A secret that is sent in an HTTP header, which cannot carry outer spaces or control characters. */
export const token: Setting<string | undefined> = createSetting(undefined, 'one line of text', (value) =>
  /\p{Cc}/u.test(value) ? undefined : value,
)

export const path: Setting<string | undefined> = createSetting(undefined, 'a path', resolve)

export function number(defaultValue: number, min: number, max: number): Setting<number> {
  return createSetting(defaultValue, `a number from ${min} to ${max}`, (value) =>
    Number(value) >= min && Number(value) <= max ? Number(value) : undefined,
  )
}

export function integer(defaultValue: number, min: number, max: number = Number.MAX_SAFE_INTEGER): Setting<number> {
  const range = max === Number.MAX_SAFE_INTEGER ? `of ${min} or more` : `from ${min} to ${max}`
  return createSetting(defaultValue, `an integer ${range}`, (value) =>
    /^[+-]?\d+$/.test(value) && Number(value) >= min && Number(value) <= max ? Number(value) : undefined,
  )
}

/** Accepts one of `words` or `synonyms`, in any letter case. The first word is the default. */
export function choice<const Word extends string>(
  words: readonly [Word, ...Word[]],
  synonyms: Readonly<Record<string, NoInfer<Word>>> = {},
): Setting<Word> {
  const wordsBySpelling = new Map([...words.map((word) => [word, word] as const), ...Object.entries(synonyms)])
  return createSetting(words[0], `one of ${words.join(', ')}`, (value) => wordsBySpelling.get(value.toLowerCase()))
}

export function flag(defaultValue: boolean): Setting<boolean> {
  return createSetting(defaultValue, 'true or false (also 1/0, yes/no, on/off)', (value) => {
    if (/^(1|true|yes|on)$/i.test(value)) return true
    return /^(0|false|no|off)$/i.test(value) ? false : undefined
  })
}

export function httpUrl<Default extends string | undefined>(defaultValue: Default): Setting<string | Default> {
  return createSetting(defaultValue, 'a URL that starts with http:// or https://', (value) =>
    /^https?:\/\//i.test(value) && URL.canParse(value) ? value : undefined,
  )
}

export const postgresUrl: Setting<string | undefined> = createSetting(
  undefined,
  'a URL that starts with postgres://, with any / ? # in its password percent-encoded; for SQLite leave it unset',
  // The URL's host is empty if a query parameter names a Unix socket.
  (value) => (/^postgres(ql)?:\/\//i.test(value) && URL.canParse(value.replace('@/', '@host/')) ? value : undefined),
)
