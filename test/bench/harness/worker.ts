import { on } from 'node:events'
import { loadSuite } from './suite.ts'

const [suiteName, targetName, directory] = process.argv.slice(2)
process.on('disconnect', () => process.exit())

const target = await (await loadSuite(suiteName)).targets[targetName](directory)
process.send('ready')
for await (const [request] of on(process, 'message')) {
  if (request === 'close') break
  process.send(await target.measure())
}
await target.close?.()
process.exit()
