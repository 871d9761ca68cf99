export const rejectedMessages = `
ALTER TABLE incidents ADD COLUMN kind TEXT NOT NULL DEFAULT 'defect';
ALTER TABLE outbox ADD COLUMN kind TEXT NOT NULL DEFAULT 'defect';

-- size_bytes is what the row counts against the byte budget. payload is NULL if it was too large to store.
CREATE TABLE rejected_messages (
  seq INTEGER PRIMARY KEY AUTOINCREMENT,
  id TEXT NOT NULL UNIQUE,
  size_bytes BIGINT NOT NULL,
  received_at BIGINT NOT NULL,
  topic TEXT NOT NULL,
  reason TEXT NOT NULL,
  payload BLOB
);

-- At most one row: the sum of size_bytes, and the highest seq that the last insert evicted.
CREATE TABLE rejected_messages_usage (
  id INTEGER PRIMARY KEY,
  total_bytes BIGINT NOT NULL,
  evicted_seq BIGINT NOT NULL
);
`
