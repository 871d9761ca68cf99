import { existsSync, readdirSync, readFileSync } from 'node:fs'
import { dirname, join } from 'node:path/posix'
import { alg, Graph } from '@dagrejs/graphlib'
import t from 'tap'

const listLayers = (root, names) => names.split(' ').map((name) => `${root}/${name}`)

/** A layer may import itself and the layers before it. docs/architecture.md describes each. */
const LAYERS = [
  ...listLayers(
    'core',
    'util/ settings/ detections/ rules/ agents/ llm/ incidents/ runs/ batches/ goals/ questions/ config/ views/',
  ),
  'machines/',
  'plugins/',
  ...listLayers(
    'host',
    'store/ config/ llm/ users/ engine/ cluster/ agents/ plugins/ incidents/ batches/ goals/ questions/ mqtt/ http/',
  ),
  ...listLayers('host', 'host.ts serve.ts create-host.ts index.ts cli/ console/'),
]
const CORE_ONLY_LAYERS = ['machines/', 'plugins/', 'host/console/']
/** The console's build step draws the machines. It runs at build time, and is no part of the browser application. */
const isBuildStep = (file) => file.startsWith('host/console/build/')

const files = ['core', 'machines', 'plugins', 'host']
  .flatMap((root) => readdirSync(root, { recursive: true }).map((name) => join(root, name)))
  .filter((path) => /\.tsx?$/.test(path) && !path.includes('node_modules'))
const imports = files.flatMap((from) =>
  Array.from(readFileSync(from, 'utf8').matchAll(/(?:from |import\(|^import )'(\.[^']+\.tsx?)'/gm), ([, to]) => [
    from,
    join(dirname(from), to),
  ]),
)
const getLayer = (file) => LAYERS.find((layer) => file.startsWith(layer))

function isAllowed(from, to) {
  const [fromLayer, toLayer] = [getLayer(from), getLayer(to)]
  if (fromLayer === toLayer || isBuildStep(from)) return true
  if (CORE_ONLY_LAYERS.includes(fromLayer)) return to.startsWith('core/')
  return LAYERS.indexOf(toLayer) < LAYERS.indexOf(fromLayer)
}

t.test('every source file belongs to a layer', async (t) => {
  t.ok(files.length > 200)
  t.strictSame(
    files.filter((file) => !getLayer(file)),
    [],
  )
})

t.test('a file imports only its own layer and earlier ones, type imports included', async (t) => {
  t.ok(imports.length > 1000)
  t.strictSame(
    imports.filter(([from, to]) => !isAllowed(from, to)).map((pair) => pair.join(' -> ')),
    [],
  )
})

t.test('no file is in an import cycle, type imports included', async (t) => {
  const graph = new Graph()
  for (const [from, to] of imports) graph.setEdge(from, to)
  t.strictSame(alg.findCycles(graph), [])
})

t.test('the engine names no kind of run', async (t) => {
  const engineFiles = files.filter((file) => file.startsWith('host/engine/'))
  t.ok(engineFiles.length > 0)
  const namesKind = (file) =>
    /'(?:batch|goal|task|question)'|core\/(?:batches|goals|questions)\//.test(readFileSync(file, 'utf8'))
  t.strictSame(engineFiles.filter(namesKind), [])
})

t.test('every source path on the architecture page exists', async (t) => {
  const page = readFileSync('docs/architecture.md', 'utf8')
  const paths = Array.from(page.matchAll(/`((?:core|machines|plugins|host|test)\/[\w./-]*)`/g), ([, path]) => path)
  t.ok(paths.length > 50)
  t.strictSame(
    paths.filter((path) => !existsSync(path)),
    [],
  )
})
