export const goals = `
CREATE TABLE sessions (
  id TEXT PRIMARY KEY,
  owner TEXT NOT NULL,
  title TEXT,
  context TEXT NOT NULL,
  created_at BIGINT NOT NULL,
  updated_at BIGINT NOT NULL,
  -- 1 while only a watched folder has used it.
  watched INTEGER NOT NULL
);
CREATE INDEX sessions_by_owner ON sessions (owner, watched, updated_at);

CREATE TABLE session_files (
  session_id TEXT NOT NULL REFERENCES sessions ON DELETE CASCADE,
  name TEXT NOT NULL,
  size BIGINT NOT NULL,
  uploaded_at BIGINT NOT NULL,
  -- Null for the copy of a watched file.
  uploader TEXT,
  PRIMARY KEY (session_id, name)
);
CREATE INDEX session_files_by_uploader ON session_files (uploader, size);

-- Apart from runs, so that a batch run pays for none of these indexes.
CREATE TABLE owned_runs (
  run_seq BIGINT PRIMARY KEY REFERENCES runs ON DELETE CASCADE,
  session_id TEXT NOT NULL
);
CREATE INDEX owned_runs_by_session ON owned_runs (session_id, run_seq);

-- The decision itself is in the journal.
CREATE TABLE approvals (
  id TEXT PRIMARY KEY,
  run_seq BIGINT NOT NULL REFERENCES owned_runs ON DELETE CASCADE,
  place INTEGER NOT NULL,
  owner TEXT NOT NULL,
  json TEXT NOT NULL,
  expires_at BIGINT NOT NULL,
  watched INTEGER NOT NULL,
  decided_at BIGINT
);
CREATE INDEX approvals_by_run ON approvals (run_seq);
CREATE INDEX approvals_by_owner ON approvals (owner, watched, run_seq, place) WHERE decided_at IS NULL;
CREATE INDEX approvals_by_expiry ON approvals (expires_at) WHERE decided_at IS NULL;

CREATE TABLE disabled_tools (
  username TEXT NOT NULL,
  tool TEXT NOT NULL,
  PRIMARY KEY (username, tool)
);

CREATE TABLE agent_types (
  username TEXT PRIMARY KEY,
  agent_type TEXT NOT NULL
);
`
