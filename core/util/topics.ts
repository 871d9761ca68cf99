const SHARED_PREFIX = /^\$share\/[^/]+\//

/**
 * Returns a function that checks whether a topic matches the MQTT topic filter `filter`.
 * @example
 * createTopicMatcher('line/+/done')('line/7/done') // true
 */
export function createTopicMatcher(filter: string): (topic: string) => boolean {
  const pattern = filter.replace(SHARED_PREFIX, '')
  if (!/[+#]/.test(pattern)) return (topic) => topic === pattern
  const patternLevels = pattern.split('/')
  const hasMultiLevelWildcard = patternLevels.at(-1) === '#'
  const expectedLevels = hasMultiLevelWildcard ? patternLevels.slice(0, -1) : patternLevels
  // A leading wildcard does not match the broker's own topics, which start with $.
  const startsWithWildcard = /^[+#]/.test(pattern)
  return (topic) => {
    if (startsWithWildcard && topic.startsWith('$')) return false
    const levels = topic.split('/')
    if (hasMultiLevelWildcard ? levels.length < expectedLevels.length : levels.length !== expectedLevels.length)
      return false
    return expectedLevels.every((level, index) => level === '+' || level === levels[index])
  }
}

export function isTopicFilter(text: string): boolean {
  return text !== '' && /^(?:(?:[^#+/\0]*|\+)\/)*(?:[^#+/\0]*|[#+])$/.test(text)
}

export const TOPIC_FILTER_RULE = 'must be a topic filter: "+" stands for one whole level, and "#" for the last'
