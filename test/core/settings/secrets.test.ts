import { join } from 'node:path'
import t from 'tap'
import { resolveEndpoint } from '../../../core/incidents/webhooks.ts'
import { readSettings } from '../../../core/settings/settings.ts'
import { createPluginProviders } from '../../../host/plugins/providers.ts'
import { parseServerConfig } from '../../../plugins/mcp/config.ts'
import { createTempDirectory } from '../../support/temp-directory.ts'

const writeSecretFile = (content) => join(createTempDirectory({ secret: content }), 'secret')
const readPluginSecret = (environment, name) =>
  createPluginProviders(undefined, environment).secret(
    { entry: { name: 'test' }, scope: { config: { file: {} } } },
    name,
  )

const SECRET = 'postgres://andon:s3cret@127.0.0.1/andon'
const DATABASE_URL = 'postgres://andon@127.0.0.1/andon'
const READERS = {
  API_TOKEN: (environment) => readSettings(environment).API_TOKEN,
  LLM_API_KEY: (environment) => readSettings(environment).LLM_API_KEY,
  MQTT_PASSWORD: (environment) => readSettings({ ...environment, MQTT_USERNAME: 'line' }).MQTT_PASSWORD,
  DATABASE_URL: (environment) => readSettings({ ...environment, MQTT_DISABLED: true }).DATABASE_URL,
  PGPASSWORD: (environment) =>
    decodeURIComponent(
      new URL(readSettings({ ...environment, DATABASE_URL, MQTT_DISABLED: true }).DATABASE_URL).password,
    ),
  WEBHOOK_KEY: (environment) =>
    resolveEndpoint({ url: 'http://127.0.0.1/', secret_env: 'WEBHOOK_KEY' }, environment).signingKey?.toString(),
  MCP_KEY: (environment) =>
    parseServerConfig('test', { command: 'x', env: { KEY: '${MCP_KEY}' } }, environment).address.env.KEY,
  PLUGIN_KEY: (environment) => readPluginSecret(environment, 'PLUGIN_KEY'),
}

for (const [name, read] of Object.entries(READERS)) {
  t.test(`${name} is the same from a variable and from a file`, async (t) => {
    for (const text of [SECRET, `${SECRET}\n`, `${SECRET}\r`, `\uFEFF${SECRET}\r\n`, `${SECRET}\n\n`]) {
      t.equal(read({ [name]: text }), SECRET)
      t.equal(read({ [`${name}_FILE`]: writeSecretFile(text) }), SECRET)
    }
  })
}

t.test('a password keeps its spaces', async (t) => {
  t.equal(READERS.MQTT_PASSWORD({ MQTT_PASSWORD: ' two words \n' }), ' two words ')
})

t.test('an unusable secret is an error that names the variable and not the value', async (t) => {
  const cases = [
    [{ API_TOKEN: 's3cret', API_TOKEN_FILE: writeSecretFile('s3cret') }, /both set/],
    [{ API_TOKEN: 's3cret\nmore' }, /API_TOKEN must be one line/],
    [{ API_TOKEN_FILE: 's3cret' }, /API_TOKEN_FILE.*ENOENT/],
    [{ API_TOKEN_FILE: createTempDirectory() }, /not a regular file/],
    [{ API_TOKEN_FILE: writeSecretFile('\n') }, /empty/],
    [{ API_TOKEN_FILE: writeSecretFile('x'.repeat(65_537)) }, /larger than 65536/],
    [{ API_TOKEN_FILE: writeSecretFile(Buffer.from('\uFEFFs3cret', 'utf16le')) }, /not valid for encoding utf-8/],
  ]
  for (const [environment, expected] of cases) {
    const error = t.throws(() => readSettings(environment), expected)
    t.notMatch(error.message, /s3cret/)
  }
})

t.test("a plugin cannot read Andon's own key files", async (t) => {
  for (const name of ['TLS_KEY', 'MQTT_KEY', 'API_TOKEN']) {
    t.throws(() => readPluginSecret({ [`${name}_FILE`]: writeSecretFile('key') }, name), /own settings/)
  }
})
