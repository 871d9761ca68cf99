import { existsSync, readdirSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import t from 'tap'
import { createUserClient } from '../../../support/goals.ts'
import { createTempDirectory } from '../../../support/temp-directory.ts'
import { startToolHost, TOKEN } from '../../../support/tool-host.ts'
import { waitUntil } from '../../../support/wait-until.ts'
import { addWatcher, FAST_WATCH_SETTINGS, getWatcher, replyWithFileReport } from '../../../support/watchers.ts'

t.test(
  "copies of watched files do not count towards the owner's quota, and the oldest are deleted first",
  async (t) => {
    const first = await startToolHost(t, {
      script: replyWithFileReport,
      settings: { ...FAST_WATCH_SETTINGS, UPLOAD_QUOTA_BYTES: 100 },
    })
    const inbox = await addWatcher(first.api)
    for (const count of [1, 2, 3, 4]) {
      writeFileSync(join(inbox.path, `${count}.csv`), 'x'.repeat(40))
      await inbox.waitForReports(count)
    }
    const upload = async (files) => (await createUserClient(first.url, TOKEN).upload(files)).status
    t.strictSame([await upload({ 'own.csv': 'x'.repeat(100) }), await upload({ 'more.csv': 'x' })], [201, 413])
    await first.host.close()

    await startToolHost(t, { script: replyWithFileReport, settings: first.settings })
    const uploads = join(first.settings.DATA_DIR, 'uploads')
    const listUploads = () =>
      readdirSync(uploads).flatMap((name) => (name.startsWith('.') ? [] : readdirSync(join(uploads, name))))
    await waitUntil(() => listUploads().length === 3)
    t.strictSame(listUploads().toSorted(), ['3.csv', '4.csv', 'own.csv'])
    t.ok(existsSync(join(inbox.path, '1.csv')), 'the original file is kept')
  },
)

t.test('copying of a backlog pauses while the copies of unfinished runs reach UPLOAD_QUOTA_BYTES', async (t) => {
  const settings = { ...FAST_WATCH_SETTINGS, UPLOAD_QUOTA_BYTES: 100, REQUIRE_CONFIRMATION: 'always' }
  const { api, goals } = await startToolHost(t, { script: replyWithFileReport, settings })
  const texts = ['a', 'b', 'c', 'd'].map((letter) => letter.repeat(50))
  const path = createTempDirectory(Object.fromEntries(texts.map((text) => [`${text[0]}.csv`, text])))
  const inbox = await addWatcher(api, { path, include_existing: true })
  const blockedWatcher = await waitUntil(async () => {
    const watcher = await getWatcher(api, inbox.id)
    return watcher.files.started >= (watcher.error ? 2 : texts.length) && watcher
  })
  t.match(blockedWatcher, { error: /UPLOAD_QUOTA_BYTES/, files: { started: 2 } })
  for (let remainingCount = texts.length; remainingCount > 0; remainingCount--)
    await goals.approve(await goals.waitForApproval())
  t.strictSame(
    await inbox.waitForReports(4),
    texts.map((text) => `Report: ${text}`),
  )
})
