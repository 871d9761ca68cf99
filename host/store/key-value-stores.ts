// The stores whose tables map a key to a value.
import type { AgentType } from '../../core/goals/goal.ts'
import { parseJson, stringifyJson, type JsonObject } from '../../core/util/json.ts'
import { SqlStore } from './driver.ts'

/** Named timestamps, which record one-time steps and requests between hosts. */
export class MetadataStore extends SqlStore {
  /** Returns when `name` was last set, in epoch milliseconds. */
  getTimestamp(name: string): Promise<number | undefined> {
    return this.readValue('SELECT set_at AS value FROM marks WHERE name = ?', name)
  }

  async setTimestamp(name: string): Promise<void> {
    const sql = 'INSERT INTO marks VALUES (?, ?) ON CONFLICT (name) DO UPDATE SET set_at = excluded.set_at'
    await this.execute(sql, name, Date.now())
  }
}

/** Each entry counts as at least this large, which bounds the number of entries that `SET_STATE` sums. */
const MIN_STATE_ENTRY_BYTES = 1024
const SET_STATE = `
  INSERT INTO agent_state SELECT ?, ?, ?, ?
  WHERE (SELECT COALESCE(SUM(bytes), 0) FROM agent_state WHERE owner = ? AND name <> ?) <= ?
  ON CONFLICT (owner, name) DO UPDATE SET bytes = excluded.bytes, json = excluded.json`

/** The state that agents keep between runs. Values are JSON text. */
export class StateStore extends SqlStore {
  get(owner: string, key: string): Promise<string | undefined> {
    return this.readValue('SELECT json AS value FROM agent_state WHERE owner = ? AND name = ?', owner, key)
  }

  /** Returns false, and stores nothing, if the entries of `owner` would exceed `quotaBytes`. */
  async set(owner: string, key: string, json: string, quotaBytes: number): Promise<boolean> {
    const bytes = Math.max(Buffer.byteLength(key + json), MIN_STATE_ENTRY_BYTES)
    return (await this.execute(SET_STATE, owner, key, bytes, json, owner, key, quotaBytes - bytes)) > 0
  }

  async delete(owner: string, key: string): Promise<void> {
    await this.execute('DELETE FROM agent_state WHERE owner = ? AND name = ?', owner, key)
  }
}

/** The entries of the MCP servers that admins added, unmodified. */
export class McpServerStore extends SqlStore {
  async list(): Promise<Map<string, unknown>> {
    const rows = await this.driver.read<{ name: string; json: string }>(['SELECT * FROM mcp_servers ORDER BY name'])
    return new Map(rows.map(({ name, json }) => [name, parseJson(json)]))
  }

  /** Returns false if `name` is already in use. */
  async add(name: string, entry: JsonObject): Promise<boolean> {
    const sql = 'INSERT INTO mcp_servers VALUES (?, ?) ON CONFLICT (name) DO NOTHING'
    return (await this.execute(sql, name, stringifyJson(entry))) > 0
  }

  async remove(name: string): Promise<boolean> {
    return (await this.execute('DELETE FROM mcp_servers WHERE name = ?', name)) > 0
  }
}

const ENABLE_TOOL = 'DELETE FROM disabled_tools WHERE username = ? AND tool = ?'
const DISABLE_TOOL = 'INSERT INTO disabled_tools VALUES (?, ?) ON CONFLICT DO NOTHING'
const SET_AGENT_TYPE = `
  INSERT INTO agent_types VALUES (?, ?) ON CONFLICT (username) DO UPDATE SET agent_type = excluded.agent_type`

/** Each user's settings for goals. */
export class PreferenceStore extends SqlStore {
  listDisabledTools(username: string): Promise<string[]> {
    return this.readValues('SELECT tool AS value FROM disabled_tools WHERE username = ?', username)
  }

  async setToolEnabled(username: string, tool: string, enabled: boolean): Promise<void> {
    await this.execute(enabled ? ENABLE_TOOL : DISABLE_TOOL, username, tool)
  }

  getAgentType(username: string): Promise<AgentType | undefined> {
    return this.readValue('SELECT agent_type AS value FROM agent_types WHERE username = ?', username)
  }

  async setAgentType(username: string, agentType: AgentType): Promise<void> {
    await this.execute(SET_AGENT_TYPE, username, agentType)
  }
}
