export const incidents = `
-- A priority is its place on the scale, from 0. change_token names the write that last changed status or priority.
-- subject is a hash of device and label, which together can be too long for an index.
CREATE TABLE incidents (
  seq INTEGER PRIMARY KEY AUTOINCREMENT,
  id TEXT NOT NULL UNIQUE,
  device TEXT NOT NULL,
  label TEXT NOT NULL,
  status TEXT NOT NULL,
  priority INTEGER NOT NULL,
  recommended_action TEXT NOT NULL,
  occurrences BIGINT NOT NULL,
  first_seen BIGINT NOT NULL,
  last_seen BIGINT NOT NULL,
  last_run_id TEXT NOT NULL,
  acknowledged_by TEXT,
  acknowledged_at BIGINT,
  closed_by TEXT,
  closed_at BIGINT,
  change_token TEXT NOT NULL,
  change_type TEXT NOT NULL,
  gravity DOUBLE PRECISION NOT NULL,
  first_evidence TEXT NOT NULL,
  worst_evidence TEXT,
  subject TEXT NOT NULL
);
CREATE UNIQUE INDEX incidents_not_closed ON incidents (subject) WHERE status <> 'closed';
CREATE INDEX incidents_by_change ON incidents (change_token);
CREATE INDEX incidents_by_status ON incidents (status, seq);

-- What a run in error has counted, and must not count again when it is retried.
CREATE TABLE counted_violations (
  run_seq BIGINT NOT NULL REFERENCES runs ON DELETE CASCADE,
  subject TEXT NOT NULL,
  PRIMARY KEY (run_seq, subject)
);

-- The columns from id on are a copy of an incident as it was, and are empty in a message about a run.
CREATE TABLE outbox (
  seq INTEGER PRIMARY KEY AUTOINCREMENT,
  target TEXT NOT NULL,
  message_id TEXT NOT NULL,
  type TEXT NOT NULL,
  created_at BIGINT NOT NULL,
  json TEXT NOT NULL,
  attempts INTEGER NOT NULL DEFAULT 0,
  due_at BIGINT NOT NULL DEFAULT 0,
  last_error TEXT,
  id TEXT,
  device TEXT,
  label TEXT,
  status TEXT,
  priority INTEGER,
  recommended_action TEXT,
  occurrences BIGINT,
  first_seen BIGINT,
  last_seen BIGINT,
  last_run_id TEXT
);
CREATE INDEX outbox_by_target ON outbox (target, seq, due_at);

CREATE TABLE window_parts (
  seq INTEGER PRIMARY KEY AUTOINCREMENT,
  window_id TEXT NOT NULL,
  device TEXT NOT NULL,
  object_key TEXT,
  json TEXT NOT NULL
);
CREATE INDEX window_parts_by_window ON window_parts (window_id, seq);

-- Messages and tracked objects that have been counted.
CREATE TABLE window_memory (
  key TEXT PRIMARY KEY,
  kind TEXT NOT NULL,
  window_id TEXT NOT NULL,
  seen_at BIGINT NOT NULL
);
CREATE INDEX window_memory_by_age ON window_memory (kind, seen_at);
`
