export const mqttSessions = `
CREATE TABLE mqtt_subscriptions (
  client_id TEXT NOT NULL,
  topic TEXT NOT NULL,
  options_json TEXT NOT NULL,
  expiry_seconds INTEGER NOT NULL,
  PRIMARY KEY (client_id, topic)
);
CREATE TABLE mqtt_session_messages (
  client_id TEXT NOT NULL,
  seq INTEGER NOT NULL,
  topic TEXT NOT NULL,
  payload TEXT NOT NULL,
  PRIMARY KEY (client_id, seq)
);
`
