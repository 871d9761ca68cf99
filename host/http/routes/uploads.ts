import type { IncomingMessage } from 'node:http'
import type { FastifyInstance } from 'fastify'
import { toFileView } from '../../../core/goals/views.ts'
import type { Settings } from '../../../core/settings/settings.ts'
import { AndonError, createValueError, getErrorMessage, InvalidInput } from '../../../core/util/errors.ts'
import type { Goals } from '../../goals/goals.ts'
import type { SessionFileStore, StagedFile } from '../../goals/session-files.ts'
import { getUsername } from '../access.ts'
import { describeError, describeRoute } from '../route-options.ts'

const MAX_FILES = 100
// For the boundaries, the parts' headers and the fields.
const FORM_OVERHEAD_BYTES = 256 * 1024

function createMultipartError(reason: string): InvalidInput {
  const msg = `${reason}; send multipart/form-data with a file, as curl -F file=@report.csv does`
  return new InvalidInput([{ type: 'multipart', loc: ['body'], msg }])
}

/** Streams the form's files to disk, and appends them to `staged`. Returns the form's `session_id` field. */
async function readForm(
  raw: IncomingMessage,
  maxBytes: number,
  fileStore: SessionFileStore,
  staged: StagedFile[],
): Promise<string | undefined> {
  const { default: busboy } = await import('busboy')
  const sizeMessage = `An upload may have at most ${maxBytes} bytes, which is UPLOAD_MAX_BYTES; send less at a time`
  const createSizeError = (): AndonError => new AndonError('UploadTooLarge', sizeMessage)
  const writes: Promise<void>[] = []
  let sessionId: string | undefined
  try {
    await new Promise<void>((resolve, reject) => {
      const limits = { files: MAX_FILES, fieldSize: 1024 }
      const form = busboy({ headers: raw.headers, defParamCharset: 'utf8', limits })
      const stop = (error: Error): void => {
        reject(error)
        // The rest is read and dropped, or the client would see a broken connection and not the reason.
        raw.unpipe(form).resume()
        form.destroy(error)
      }
      let receivedBytes = 0
      const countBytes = ({ length }: Buffer): void => {
        if ((receivedBytes += length) > maxBytes + FORM_OVERHEAD_BYTES) stop(createSizeError())
      }
      form.on('file', (_field, content, { filename = '' }) => {
        content.on('error', stop)
        writes.push(fileStore.stageFile(filename, () => content).then((file) => void staged.push(file), stop))
      })
      form.on('field', (name, value) => {
        if (name === 'session_id') sessionId = value
      })
      form.on('filesLimit', () => stop(new AndonError('UploadTooLarge', `Send at most ${MAX_FILES} files at a time`)))
      form.on('error', stop).on('close', () => void Promise.all(writes).then(() => resolve()))
      raw.on('error', stop).pipe(form)
      raw.on('data', countBytes)
      if (raw.destroyed) stop(new Error('the connection was closed'))
    })
  } catch (error) {
    await Promise.all(writes)
    throw error instanceof AndonError || 'syscall' in (error as Error)
      ? error
      : createMultipartError(`is not usable (${getErrorMessage(error)})`)
  }
  if (staged.length === 0) throw createMultipartError('has no file')
  if (staged.reduce((sum, { size }) => sum + size, 0) > maxBytes) throw createSizeError()
  return sessionId
}

export function registerUploadRoute(app: FastifyInstance, goals: Goals, settings: Settings): void {
  const { files: fileStore, sessions } = goals
  app.removeAllContentTypeParsers()
  app.addContentTypeParser('*', (_request, _content, done) => done(null))
  const uploadRoute = describeRoute('user', 'Add the files of a multipart form to a session, or to a new one', {
    consumes: ['multipart/form-data'],
    query: { session_id: { type: 'string', description: 'Or a field of the form' } },
    response: { 413: describeError('Past a limit; nothing was stored') },
  })
  app.post<{ Querystring: { session_id?: string } }>('/api/upload', uploadRoute, async (request, reply) => {
    const staged: StagedFile[] = []
    try {
      const formSessionId = await readForm(request.raw, settings.UPLOAD_MAX_BYTES, fileStore, staged)
      if (new Set(staged.map(({ name }) => name)).size < staged.length) {
        throw createValueError(['filename'], 'is the same for two files; rename one')
      }
      const sessionId = request.query.session_id || formSessionId || undefined
      const { id } = await sessions.addFiles(getUsername(request), sessionId, staged)
      reply.code(201)
      return { session_id: id, files: staged.map(toFileView) }
    } finally {
      await fileStore.discardStagedFiles(staged)
    }
  })
}
