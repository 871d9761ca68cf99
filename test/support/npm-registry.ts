import { createHash } from 'node:crypto'
import { readdirSync, readFileSync } from 'node:fs'
import { createServer } from 'node:http'
import { join } from 'node:path'
import { createSync } from 'tar'
import { listenOnReservedPort } from './ports.ts'
import { createTempDirectory } from './temp-directory.ts'

/** Packs `directory` in npm's format, and returns the tarball's path. */
export function packTarball(directory: string) {
  const file = join(createTempDirectory(), 'package.tgz')
  createSync({ file, cwd: directory, prefix: 'package', gzip: true }, readdirSync(directory))
  return file
}

/** Starts an npm registry on loopback. Assign `serve` to change the response to tarball requests. */
export async function startRegistry(t) {
  const packuments = new Map()
  const tarballs = new Map()
  const server = createServer((request, response) => {
    const path = decodeURIComponent(request.url!).slice(1)
    registry.requests.push(path)
    if (tarballs.has(path)) return registry.serve(tarballs.get(path), response)
    response.writeHead(packuments.has(path) ? 200 : 404, { 'content-type': 'application/json' })
    response.end(JSON.stringify(packuments.get(path) ?? { error: 'Not found' }))
  })
  const url = `${(await listenOnReservedPort(server)).url}/`
  t.teardown(() => server.close().closeAllConnections())
  const registry = {
    url,
    /** The environment for a command that must use this registry and ignore the user's npm settings. */
    env: { npm_config_registry: url, HOME: createTempDirectory() },
    requests: [] as string[],
    serve: (bytes: Buffer, response): unknown => response.end(bytes),
    publish(directory: string) {
      const manifest = JSON.parse(readFileSync(join(directory, 'package.json'), 'utf8'))
      const { name, version } = manifest
      const bytes = readFileSync(packTarball(directory))
      const path = `${name}/-/${version}.tgz`
      const dist = { tarball: url + path, integrity: `sha512-${createHash('sha512').update(bytes).digest('base64')}` }
      const versions = { ...packuments.get(name)?.versions, [version]: { ...manifest, dist } }
      tarballs.set(path, bytes)
      packuments.set(name, { name, versions, 'dist-tags': { latest: version } })
      return bytes
    },
  }
  return registry
}
