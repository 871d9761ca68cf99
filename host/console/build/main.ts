// Builds the console into dist/console, unless that already holds a build of the same sources.
import { createHash } from 'node:crypto'
import { existsSync, readdirSync, readFileSync, statSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { fileURLToPath } from 'node:url'

const ROOT = fileURLToPath(new URL('../../../../', import.meta.url))
const OUTPUT_DIRECTORY = join(ROOT, 'dist/console')
const HASH_FILE = join(ROOT, 'dist/host/console/built.sha256')
const SOURCES = ['host/console', 'machines', 'core/views/statechart.ts', 'package.json', 'package-lock.json']

function listFiles(path: string): string[] {
  if (!existsSync(path)) return []
  return statSync(path).isDirectory() ? readdirSync(path).flatMap((name) => listFiles(join(path, name))) : [path]
}

const hash = createHash('sha256')
for (const file of SOURCES.flatMap((source) => listFiles(join(ROOT, source))))
  hash.update(file).update(readFileSync(file))
const sourceHash = hash.digest('hex')

if (
  !existsSync(join(OUTPUT_DIRECTORY, 'index.html')) ||
  !existsSync(HASH_FILE) ||
  readFileSync(HASH_FILE, 'utf8') !== sourceHash
) {
  const [{ build }, { drawMachines }] = await Promise.all([import('vite'), import('./draw-machines.ts')])
  await build({
    configFile: false,
    envDir: false,
    logLevel: 'warn',
    root: join(ROOT, 'host/console/app'),
    // Relative URLs keep the console working behind a proxy that adds a path prefix.
    base: './',
    define: { MACHINE_DRAWINGS: JSON.stringify(await drawMachines()) },
    build: {
      outDir: OUTPUT_DIRECTORY,
      emptyOutDir: true,
      // The Content-Security-Policy allows no data: URL.
      assetsInlineLimit: 0,
      license: { fileName: 'LICENSES.md' },
      reportCompressedSize: false,
    },
  })
  writeFileSync(HASH_FILE, sourceHash)
}
