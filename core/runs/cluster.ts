import type { Settings } from '../settings/settings.ts'
import type { Closable } from '../util/lifecycle.ts'
import type { Queue } from './queue.ts'

/** Assigns each named task to one host at a time. */
export interface LeaderElection {
  /**
   * Makes this host a candidate for `name`. Each time that it is elected, `work` is called and must run until `signal`
   * aborts. A paused host learns late that it lost the leadership, so `work` must tolerate a short overlap.
   */
  runAsLeader(name: string, work: (signal: AbortSignal) => Promise<void>): Closable
}

/** The operations of a host that shares its store with other hosts. */
export interface Cluster {
  /**
   * Arranges that, when this host stops or misses its heartbeat, another host's `onTakeover` is called with `payload`,
   * repeatedly until it resolves.
   */
  registerFailover(
    name: string,
    payload: string,
    onTakeover: (payload: string, signal: AbortSignal) => Promise<void>,
  ): Promise<Closable>
  /** Loads the plugin changes that were made through other hosts. */
  refreshPlugins(): Promise<void>
}

/** A single host is the leader for every name. */
export const SINGLE_HOST_ELECTION: LeaderElection = {
  runAsLeader(_name, work) {
    const abort = new AbortController()
    const completion = work(abort.signal)
    const close = (): Promise<void> => {
      abort.abort()
      return completion
    }
    return { close }
  },
}

/** Returns `url` without its credentials and parameters. */
export function formatDatabaseUrl(url: string): string {
  const { host, pathname } = new URL(url.replace('@/', '@localhost/'))
  return `postgres://${host}${pathname}`
}

export function formatStoreLocation({ DATABASE_URL, DATA_DIR }: Settings): string {
  return DATABASE_URL ? formatDatabaseUrl(DATABASE_URL) : DATA_DIR
}

/** The queues and the leader election of a single host or of a cluster. */
export interface Scheduling extends Closable {
  createQueue: (name: string) => Queue
  election: LeaderElection
  /** Present with `DATABASE_URL`. */
  cluster?: Cluster
}
