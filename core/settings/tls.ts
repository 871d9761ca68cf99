import { X509Certificate } from 'node:crypto'
import { readFileSync } from 'node:fs'
import { checkServerIdentity, createSecureContext, getCACertificates, type ConnectionOptions } from 'node:tls'
import { ConfigError, getErrorMessage } from '../util/errors.ts'
import type { Settings } from './settings.ts'

function readPemFile(name: string, path: string, validate: (pem: Buffer) => unknown): Buffer {
  try {
    const pem = readFileSync(path)
    validate(pem)
    return pem
  } catch (error) {
    throw new ConfigError([`${name} must name a readable PEM file without a passphrase: ${getErrorMessage(error)}`])
  }
}

const readCertificate = (path: string): Buffer =>
  readPemFile('TLS_CERT_FILE', path, (cert) => createSecureContext({ cert }))

/** Returns null without TLS. Throws a `ConfigError` if a file is unusable or the key does not match the certificate. */
export function readServerTlsOptions({ TLS_CERT_FILE, TLS_KEY_FILE }: Settings): { cert: Buffer; key: Buffer } | null {
  if (!TLS_CERT_FILE || !TLS_KEY_FILE) return null
  const cert = readCertificate(TLS_CERT_FILE)
  return { cert, key: readPemFile('TLS_KEY_FILE', TLS_KEY_FILE, (key) => createSecureContext({ cert, key })) }
}

/**
 * Trusts the certificate at `certificatePath` whatever its issuer and names, because commands connect to `HOST`,
 * which a certificate rarely names. Any other certificate gets the standard verification.
 */
export function readClientTlsOptions(certificatePath: string): ConnectionOptions {
  const pem = readCertificate(certificatePath)
  const certificate = new X509Certificate(pem)
  return {
    ca: [...getCACertificates(), certificate.toString()],
    allowPartialTrustChain: true,
    checkServerIdentity: (hostname, peer) =>
      peer.fingerprint256 === certificate.fingerprint256 ? undefined : checkServerIdentity(hostname, peer),
  }
}
