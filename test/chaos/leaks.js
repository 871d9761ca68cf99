// Preloaded into `andon serve`, to leak memory and a file descriptor with each HTTP request that it makes.
import { subscribe } from 'node:diagnostics_channel'
import { openSync } from 'node:fs'

const leaked = []
subscribe('undici:request:create', () => leaked.push(Buffer.alloc(100_000), openSync(process.execPath, 'r')))
