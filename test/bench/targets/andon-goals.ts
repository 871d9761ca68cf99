import { join } from 'node:path'
import { reservePort } from '../../support/ports.ts'

/** Starts Andon's goal loop on its default store, with `getReply` as the model and an in-process tool, `echo`. */
export async function startGoals(
  directory: string,
  getReply: (messages) => object,
  { readOnly }: { readOnly: boolean },
) {
  const { prepareHost, startComponents } = await import('../../../host/create-host.ts')
  const setup = await prepareHost({
    settings: {
      DATA_DIR: join(directory, 'data'),
      LOG_LEVEL: 'warn',
      LLM_MODE: 'llm',
      // Nothing connects to this URL, because `model.chat` is replaced.
      LLM_BASE_URL: `http://127.0.0.1:${await reservePort()}`,
      LLM_MODEL_NAME: 'in-process',
      LLM_CONTEXT_TOKENS: 32_768,
    },
  })
  const { engine, goals, model, tools } = await startComponents(setup, false)
  model.chat = async ({ messages }) => getReply(messages)
  const echo = {
    name: 'echo',
    description: 'Returns the number',
    parameters: { type: 'object', properties: { number: { type: 'integer' } }, required: ['number'] },
    readOnly,
    run: async ({ number }) => ({ text: String(number), isError: false }),
  }
  tools.sources.push({ listTools: async () => [echo] })
  return { engine, goals, close: () => setup.shutdown.run() }
}
