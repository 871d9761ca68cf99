import { join } from 'node:path'
import { DatabaseSync } from 'node:sqlite'
import t from 'tap'
import { runChaos } from './chaos.ts'
import { needsLinux } from './environment.ts'

const createResultTrigger = (name, runIdSuffix, action) => `
  CREATE TRIGGER ${name} AFTER INSERT ON outbox
  WHEN NEW.type = 'run.completed' AND NEW.json ->> 'run_id' GLOB '*${runIdSuffix}' AND NEW.message_id <> 'again'
  BEGIN ${action}; END`

/** Triggers that simulate host defects in the store of the running host. */
const DEFECT_SQL = [
  createResultTrigger('lose', 11, 'DELETE FROM outbox WHERE seq = NEW.seq'),
  createResultTrigger(
    'repeat',
    22,
    "INSERT INTO outbox (target, message_id, type, created_at, json) VALUES (NEW.target, 'again', NEW.type, 0, NEW.json)",
  ),
  createResultTrigger(
    'falsify',
    33,
    "UPDATE outbox SET json = json_set(json, '$.ticket.priority', 'CRITICAL') WHERE seq = NEW.seq",
  ),
  createResultTrigger('miscount', 44, 'UPDATE incidents SET occurrences = occurrences + 1'),
  'CREATE TABLE leaked (bytes BLOB)',
  'CREATE TRIGGER leak AFTER DELETE ON runs BEGIN INSERT INTO leaked VALUES (zeroblob(2000)); END',
]

t.test('each check fails on the defect that it detects', needsLinux, async (t) => {
  const { checks } = await runChaos(t, {
    seed: 1,
    events: 600,
    rounds: 2,
    faults: [],
    nodeArgs: ['--import', new URL('leaks.js', import.meta.url).href],
    modifyStore(dataDir) {
      using database = new DatabaseSync(join(dataDir, 'andon.db'))
      database.exec(DEFECT_SQL.join(';'))
    },
  })
  t.match(checks, {
    'no result is lost': /such as batch-\d*11/,
    'no event has two results': /such as batch-\d*22/,
    'every result is correct': /"run_id":"batch-\d*33"/,
    'incidents count each violation once': /counted/,
    'memory is flat': /heap grew/,
    'file descriptors are flat': /descriptors grew/,
    'the store grows only by tombstones': /otherBytes grew/,
  })
})
