export const trackedConfidence = `
-- The highest confidence of a tracked object, and the one that it had when an earlier window closed.
ALTER TABLE window_memory ADD COLUMN confidence DOUBLE PRECISION;
ALTER TABLE window_memory ADD COLUMN previous_confidence DOUBLE PRECISION;
ALTER TABLE window_parts ADD COLUMN previous_confidence DOUBLE PRECISION;

-- A retry completes the evidence of closed incidents too.
CREATE INDEX incidents_by_subject ON incidents (subject);
`
