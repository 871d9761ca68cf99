import { execFileSync, spawn } from 'node:child_process'
import { once } from 'node:events'
import { chownSync, existsSync, mkdtempSync, readdirSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { delimiter, join } from 'node:path'
import pg from 'pg'
import { reservePort } from './ports.ts'
import { removeAtExit } from './temp-directory.ts'

const DEBIAN_ROOT = '/usr/lib/postgresql'
const versionDirectories = existsSync(DEBIAN_ROOT)
  ? readdirSync(DEBIAN_ROOT).map((version) => join(DEBIAN_ROOT, version, 'bin'))
  : []
const binDirectory = [...versionDirectories, ...(process.env.PATH ?? '').split(delimiter)].find((directory) =>
  existsSync(join(directory, 'initdb')),
)
const READY_MESSAGE = 'ready to accept connections'
const NOT_INSTALLED_MESSAGE = 'PostgreSQL is not installed (apt-get install postgresql)'

/** Options for a test that needs PostgreSQL. Without it the test is skipped, except in CI, where it fails. */
export const needsPostgres = { skip: binDirectory || process.env.CI === 'true' ? false : NOT_INSTALLED_MESSAGE }

/** Returns the uid and gid of `nobody` when running as root, which PostgreSQL rejects. */
function getProcessIdentity() {
  const getId = (flag) => Number(execFileSync('id', [flag, 'nobody'], { encoding: 'utf8' }))
  return process.getuid?.() === 0 ? { uid: getId('-u'), gid: getId('-g') } : {}
}

export async function runQuery(url, sql, values?) {
  const client = new pg.Client(url)
  await client.connect()
  return client
    .query(sql, values)
    .then(({ rows }) => rows)
    .finally(() => client.end())
}

/** Returns the database at `url` as SQL for `runQuery`, without psql commands and version-specific settings. */
export function dumpDatabase(url) {
  const sql = execFileSync(join(binDirectory, 'pg_dump'), ['--inserts', '--no-owner', url], { encoding: 'utf8' })
  return sql.replaceAll(/^(\\(un)?restrict |SET transaction_timeout ).*\n/gm, '')
}

/** Starts PostgreSQL on loopback. It ends with this process, after every teardown that may still use it. */
export async function startPostgres() {
  if (!binDirectory) throw new Error(NOT_INSTALLED_MESSAGE)
  const directory = mkdtempSync(join(tmpdir(), 'andon-postgres-'))
  const options = { ...getProcessIdentity(), cwd: directory, env: {} }
  if (options.uid) chownSync(directory, options.uid, options.gid)
  execFileSync(
    join(binDirectory, 'initdb'),
    ['-D', directory, '-U', 'andon', '-A', 'trust', '-E', 'UTF8', '--no-sync'],
    options,
  )
  const port = await reservePort()

  let child
  const start = () =>
    new Promise<void>((resolve, reject) => {
      let log = ''
      const flags = ['-D', directory, '-h', '127.0.0.1', '-p', String(port), '-k', '']
      child = spawn(join(binDirectory, 'postgres'), flags, { ...options, stdio: ['ignore', 'ignore', 'pipe'] })
      child.on('error', reject).on('close', () => reject(new Error(`PostgreSQL exited:\n${log}`)))
      child.stderr.on('data', (text) => {
        if (log.includes(READY_MESSAGE) || !(log += text).includes(READY_MESSAGE)) return
        for (const handle of [child, child.stderr]) handle.unref()
        resolve()
      })
    })
  /** SIGINT is an orderly stop, and SIGQUIT a crash. */
  const stop = async (signal = 'SIGINT') => {
    child.ref()
    if (child.kill(signal)) await once(child, 'exit')
  }
  process.once('exit', () => child.kill('SIGQUIT'))
  removeAtExit(directory)
  await start()

  let databaseCount = 0
  const toUrl = (name) => `postgres://andon@127.0.0.1:${port}/${name}`
  const newDatabase = async () => {
    const name = `test_${++databaseCount}`
    await runQuery(toUrl('postgres'), `CREATE DATABASE ${name}`)
    return toUrl(name)
  }
  return { start, stop, newDatabase }
}

let sharedServer: ReturnType<typeof startPostgres> | undefined

/** Creates an empty database on the server that a test file shares, and returns its URL. */
export async function newDatabase() {
  return (await (sharedServer ??= startPostgres())).newDatabase()
}
