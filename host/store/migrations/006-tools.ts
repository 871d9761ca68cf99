export const tools = `
CREATE TABLE mcp_servers (
  name TEXT PRIMARY KEY,
  json TEXT NOT NULL
);

CREATE TABLE watchers (
  id TEXT PRIMARY KEY,
  json TEXT NOT NULL,
  created_at BIGINT NOT NULL
);

-- Apart from runs, since a file can stay in its folder for longer than its run is kept.
CREATE TABLE watched_files (
  id TEXT PRIMARY KEY,
  watcher_id TEXT NOT NULL REFERENCES watchers ON DELETE CASCADE,
  name TEXT NOT NULL,
  state TEXT NOT NULL,
  error TEXT,
  found_at BIGINT NOT NULL,
  missing_since BIGINT
);
CREATE INDEX watched_files_by_state ON watched_files (watcher_id, state);
CREATE INDEX watched_files_by_time ON watched_files (watcher_id, found_at) WHERE state <> 'ignored';
`
