import { execFileSync, spawnSync } from 'node:child_process'
import { readFileSync } from 'node:fs'
import t from 'tap'
import { readSettings } from '../../core/settings/settings.ts'

const [program, ...prefixArgs] = process.env.DOCKER_COMPOSE ? [process.env.DOCKER_COMPOSE] : ['docker', 'compose']
const isInstalled = spawnSync(program, [...prefixArgs, 'version']).status === 0
const needsCompose = {
  skip:
    isInstalled || process.env.CI === 'true' ? false : 'Docker Compose is not installed; DOCKER_COMPOSE can name it',
}

const [, variables] = /^ENV ((?:.*\\\n)*.*)/m.exec(readFileSync('docker/Dockerfile', 'utf8'))
const IMAGE_ENV = Object.fromEntries(Array.from(variables.matchAll(/(\w+)=(\S+)/g), ([, name, value]) => [name, value]))

function getServices(profile, overrides) {
  const args = [...prefixArgs, '-f', 'docker/compose.yaml', '--profile', profile, 'config', '--format', 'json']
  const env = { PATH: process.env.PATH, HOME: process.env.HOME, ...overrides }
  return JSON.parse(execFileSync(program, args, { env, encoding: 'utf8' })).services
}
const getSettings = ({ environment }) => readSettings({ ...IMAGE_ENV, ...environment })

t.test('by default there is one host on SQLite, and a private broker', needsCompose, async (t) => {
  const { andon, ...others } = getServices('none')
  const { MQTT_HOST, DATABASE_URL, DATA_DIR } = getSettings(andon)
  t.same([Object.keys(others), others[MQTT_HOST].ports, DATABASE_URL], [[MQTT_HOST], undefined, undefined])
  t.ok(andon.volumes.some(({ type, target }) => type === 'volume' && DATA_DIR.startsWith(target)))
})

t.test("the llm profile serves the host's LLM_MODEL_NAME at its LLM_BASE_URL", needsCompose, async (t) => {
  const services = getServices('llm', { LLM_MODE: 'llm', LLM_MODEL_NAME: 'maker/model' })
  const { hostname, port } = new URL(getSettings(services.andon).LLM_BASE_URL)
  t.match(
    services[hostname].command.join(' '),
    `--rest_port=${port} --model_name maker/model --model_path=/models/maker/model`,
  )
  t.match(services['model-download'].command.join(' '), '--source_model maker/model --model_repository_path=/models')
})

t.test('the cluster profile puts three hosts on its database', needsCompose, async (t) => {
  const services = getServices('cluster', { POSTGRES_PASSWORD: 'p@ss/word' })
  const { hostname, username } = new URL(getSettings(services.andon).DATABASE_URL)
  t.same(services[hostname].environment, {
    POSTGRES_USER: username,
    POSTGRES_PASSWORD: services.andon.environment.PGPASSWORD,
  })
  t.hasStrict(services['andon-peer'], { environment: services.andon.environment, deploy: { replicas: 2 } })
})
