export const agentState = `
CREATE TABLE agent_state (
  owner TEXT NOT NULL,
  name TEXT NOT NULL,
  bytes INTEGER NOT NULL,
  json TEXT NOT NULL,
  PRIMARY KEY (owner, name)
);
CREATE INDEX agent_state_sizes ON agent_state (owner, name, bytes);
`
