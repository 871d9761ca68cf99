import { createTopicMatcher } from '../../../core/util/topics.ts'
import type { Message, Receiver } from '../backlog.ts'

export type Route = readonly [filter: string, receive: Receiver]

const hasWildcard = ([filter]: Route): number => Number(/[+#]/.test(filter))

/** Passes each message to one receiver: the one whose filter equals the topic, or else the first that matches. */
export class TopicRouter {
  readonly #ignoredTopics: ReadonlySet<string>
  #routes: { matches(topic: string): boolean; receive: Receiver }[] = []

  /** `ignoredTopics` are the topics that Andon publishes, which a wildcard filter must not receive. */
  constructor(ignoredTopics: Iterable<string>) {
    this.#ignoredTopics = new Set(ignoredTopics)
  }

  setRoutes(routes: readonly Route[]): void {
    this.#routes = routes
      .toSorted((a, b) => hasWildcard(a) - hasWildcard(b))
      .map(([filter, receive]) => ({ matches: createTopicMatcher(filter), receive }))
  }

  /** A message may match no route, because a stored session keeps the subscriptions of earlier settings. */
  receive(message: Message): ReturnType<Receiver> {
    if (this.#ignoredTopics.has(message.topic)) return undefined
    return this.#routes.find((route) => route.matches(message.topic))?.receive(message)
  }
}
