export const runs = `
CREATE TABLE runs (
  seq INTEGER PRIMARY KEY AUTOINCREMENT,
  id TEXT NOT NULL UNIQUE,
  kind TEXT NOT NULL,
  source TEXT NOT NULL,
  owner TEXT,
  status TEXT NOT NULL,
  input TEXT NOT NULL,
  fingerprint TEXT NOT NULL,
  created_at BIGINT NOT NULL,
  finished_at BIGINT,
  attempt INTEGER NOT NULL,
  retry_at BIGINT,
  decision TEXT,
  outcome TEXT,
  claims BIGINT NOT NULL DEFAULT 0,
  saves BIGINT NOT NULL DEFAULT 0,
  woken INTEGER NOT NULL DEFAULT 0
);
CREATE INDEX runs_by_status ON runs (kind, status, seq);
CREATE INDEX runs_by_owner ON runs (owner, kind, status, seq) WHERE owner IS NOT NULL;
CREATE INDEX runs_prunable ON runs (kind, finished_at, seq, source) WHERE finished_at IS NOT NULL AND retry_at IS NULL;
CREATE INDEX runs_to_retry ON runs (retry_at) WHERE retry_at IS NOT NULL;

CREATE TABLE outputs (
  run_seq BIGINT NOT NULL REFERENCES runs ON DELETE CASCADE,
  agent TEXT NOT NULL,
  json TEXT NOT NULL,
  PRIMARY KEY (run_seq, agent)
);

-- A row holds one slice of a batch's detections.
CREATE TABLE inline_rows (
  run_seq BIGINT NOT NULL REFERENCES runs ON DELETE CASCADE,
  slice INTEGER NOT NULL,
  json TEXT NOT NULL,
  PRIMARY KEY (run_seq, slice)
);

-- A row holds all the transitions of one checkpoint.
CREATE TABLE journal (
  id INTEGER PRIMARY KEY AUTOINCREMENT,
  run_seq BIGINT NOT NULL REFERENCES runs ON DELETE CASCADE,
  entries TEXT NOT NULL
);
CREATE INDEX journal_by_run ON journal (run_seq);

CREATE TABLE pruned_runs (
  id TEXT PRIMARY KEY,
  fingerprint TEXT NOT NULL,
  pruned_at BIGINT NOT NULL
);
CREATE INDEX pruned_runs_by_age ON pruned_runs (pruned_at);

CREATE TABLE marks (
  name TEXT PRIMARY KEY,
  set_at BIGINT NOT NULL
);
`
