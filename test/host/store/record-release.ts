// Records the fixtures of a release: `node test/host/store/record-release.ts BUILT_CHECKOUT`.
// test/fixtures/stores/README.md describes them.
import { existsSync, readFileSync, writeFileSync } from 'node:fs'
import { join, resolve } from 'node:path'
import { pathToFileURL } from 'node:url'
import { create } from 'tar'
import { stringifyJson } from '../../../core/util/json.ts'
import { createScope } from '../../bench/harness/scope.ts'
import { dumpDatabase, newDatabase } from '../../support/postgres.ts'
import { FIXTURE_DIRECTORY, recordScenario } from '../../support/released-store.ts'

/** 100 years, so that the pending approval has not expired when the fixture is opened. */
const APPROVAL_TIMEOUT_SECONDS = 36_500 * 86_400

const checkout = resolve(process.argv[2])
const { version } = JSON.parse(readFileSync(join(checkout, 'package.json'), 'utf8'))
const build = await import(pathToFileURL(join(checkout, 'dist/host/index.js')).href)

for (const [backEnd, DATABASE_URL] of Object.entries({ sqlite: '', postgres: await newDatabase() })) {
  const scope = createScope()
  const { settings, runIds, responses } = await recordScenario(scope, { DATABASE_URL, APPROVAL_TIMEOUT_SECONDS }, build)
  const cwd = settings.DATA_DIR
  if (DATABASE_URL) writeFileSync(join(cwd, 'database.sql'), dumpDatabase(DATABASE_URL))
  const paths = ['andon.db', 'database.sql', 'plugins', 'uploads'].filter((name) => existsSync(join(cwd, name)))
  const fixturePath = join(FIXTURE_DIRECTORY, `${version}-${backEnd}`)
  await create({ gzip: true, portable: true, file: `${fixturePath}.tar.gz`, cwd }, paths)
  writeFileSync(`${fixturePath}.json`, stringifyJson({ runIds, responses }))
  await scope.close()
}
