// Bundles the compiled command into dist/command. Unbundled, its 800 or so modules start slowly and use more memory.
import { dirname, join, relative } from 'node:path'
import { fileURLToPath } from 'node:url'
import { build, type Plugin } from 'vite'

const ROOT = fileURLToPath(new URL('../../../../', import.meta.url))
const DIST_DIRECTORY = join(ROOT, 'dist')
const OUTPUT_DIRECTORY = join(DIST_DIRECTORY, 'command')

/**
 * The libraries that `andon serve` loads at startup. The others are loaded from node_modules on demand. Libraries that
 * must share one copy of a dependency, such as those for MQTT, are either all listed or all omitted.
 */
const BUNDLED_LIBRARIES =
  /^(@dagrejs\/graphlib|@fastify\/.+|aedes|ajv|commander|fastify|lossless-json|mqtt|mqtt-packet|p-limit|pino|prom-client|undici|write-file-atomic|xstate|yaml)$/
/** Fastify loads these for its own validation and for injected requests, and Andon uses neither. */
const NEVER_LOADED = /^(@fastify\/(ajv|fast-json-stringify)-compiler|light-my-request)$/
const SWAGGER_UI = '@fastify/swagger-ui'

const isProjectFile = (file: string): boolean => !relative(DIST_DIRECTORY, file).startsWith('..')

function isExternal(name: string, importer: string | undefined): boolean {
  if (importer === undefined) return false
  const isLibrary = /^[@a-z][^:]*$/.test(name)
  return isProjectFile(importer) ? isLibrary && !BUNDLED_LIBRARIES.test(name) : NEVER_LOADED.test(name)
}

/** Swagger UI reads its assets relative to `__dirname`, and they stay in node_modules. */
const keepAssetPaths: Plugin = {
  name: 'keep-asset-paths',
  transform(code, file) {
    const [, relativePath] = file.split(`/node_modules/${SWAGGER_UI}/`)
    if (relativePath === undefined) return undefined
    const directoryExpression = `path.join(require.resolve('${SWAGGER_UI}'), '..', ${JSON.stringify(dirname(relativePath))})`
    return code.replaceAll('__dirname', directoryExpression)
  },
}

await build({
  configFile: false,
  envDir: false,
  logLevel: 'warn',
  root: ROOT,
  plugins: [keepAssetPaths],
  ssr: { noExternal: true },
  build: {
    ssr: true,
    target: 'node26',
    outDir: OUTPUT_DIRECTORY,
    license: { fileName: 'LICENSES.md' },
    rolldownOptions: {
      input: { andon: join(DIST_DIRECTORY, 'host/cli/main.js') },
      external: isExternal,
      output: { chunkFileNames: '[name]-[hash].js', comments: false, charset: 'ascii' },
    },
  },
})
