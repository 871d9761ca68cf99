export const users = `
-- A removed user has no password hash.
CREATE TABLE users (
  username TEXT PRIMARY KEY,
  email TEXT UNIQUE,
  role TEXT NOT NULL,
  password_hash TEXT
);

CREATE TABLE tokens (
  digest TEXT PRIMARY KEY,
  username TEXT NOT NULL REFERENCES users,
  expires_at BIGINT NOT NULL
);
CREATE INDEX tokens_by_user ON tokens (username, expires_at);
`
