import { linkSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import t from 'tap'
import { scanDirectory } from '../../../../host/goals/watchers/scan.ts'
import { createTempDirectory } from '../../../support/temp-directory.ts'

t.test('a scan near the entry limit returns a warning and all files', async (t) => {
  const path = createTempDirectory()
  // Hard links are faster to create than files. The link count of a file is limited, so each gets 1,000.
  for (let count = 0; count <= 80_000; count++) {
    const [file, first] = [count, count - (count % 1000)].map((number) => join(path, `${number}.csv`))
    if (file === first) writeFileSync(file, 'a')
    else linkSync(first, file)
  }
  const { files, warnings } = await scanDirectory({ id: 'inbox', path }, [])
  t.equal(files.length, 80_001)
  t.match(warnings, [/not watched past 100000; move the old ones away/])
})
