import { createParser } from 'eventsource-parser'

/**
 * Reads server-sent events until teardown. `events` collects each `{id, data}`; `ended` resolves when the stream ends.
 */
export async function openEventStream(t, url, headers = {}) {
  const controller = new AbortController()
  t.teardown(() => controller.abort())
  const response = await fetch(url, { headers, signal: controller.signal })
  const events = []
  const parser = createParser({
    onEvent: ({ id, data }) => events.push({ id: id && Number(id), data: JSON.parse(data) }),
  })
  const readEvents = async () => {
    for await (const text of response.body.pipeThrough(new TextDecoderStream())) parser.feed(text)
  }
  const ended = response.ok ? readEvents().catch(() => {}) : undefined
  return { response, events, ended, close: () => controller.abort() }
}
