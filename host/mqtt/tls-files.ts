import { X509Certificate } from 'node:crypto'
import { readFileSync } from 'node:fs'
import { createSecureContext } from 'node:tls'
import type { Settings } from '../../core/settings/settings.ts'
import { ConfigError, getErrorMessage } from '../../core/util/errors.ts'

export interface TlsFiles {
  ca?: Buffer
  cert?: Buffer
  key?: Buffer
}

type PemSetting = `MQTT_${'CA' | 'CERT' | 'KEY'}_FILE`

/** Returns undefined if MQTT_TLS is off. Throws a `ConfigError` for files with which every handshake would fail. */
export function readTlsFiles(settings: Settings): TlsFiles | undefined {
  const issues: string[] = []
  const readPemFile = (name: PemSetting, validate: (pem: Buffer) => unknown): Buffer | undefined => {
    const path = settings[name]
    if (!path) return undefined
    try {
      const pem = readFileSync(path)
      validate(pem)
      return pem
    } catch (error) {
      issues.push(`${name} must name a readable PEM file without a passphrase: ${getErrorMessage(error)}`)
      return undefined
    }
  }
  const ca = readPemFile('MQTT_CA_FILE', (pem) => new X509Certificate(pem.toString()))
  const cert = readPemFile('MQTT_CERT_FILE', (pem) => createSecureContext({ cert: pem }))
  const key = readPemFile('MQTT_KEY_FILE', (pem) => createSecureContext({ key: pem, cert }))

  if (!settings.MQTT_TLS && (ca ?? cert)) {
    issues.push('MQTT_CA_FILE and MQTT_CERT_FILE are for TLS, which is off; set MQTT_TLS=true')
  }
  if (settings.MQTT_TLS && !settings.MQTT_HOST && !settings.MQTT_CERT_FILE) {
    issues.push("MQTT_TLS needs the embedded broker's certificate; set MQTT_CERT_FILE and MQTT_KEY_FILE")
  }
  if (issues.length > 0) throw new ConfigError(issues)
  return settings.MQTT_TLS ? { ca, cert, key } : undefined
}
