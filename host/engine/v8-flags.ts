import { setFlagsFromString } from 'node:v8'

/**
 * While many runs are in flight, V8 sees their actors survive a collection and starts to allocate all actors as
 * long-lived. Each then keeps its garbage alive, which raises the cost of a run. This disables that heuristic.
 */
export function disableAllocationSitePretenuring(): void {
  setFlagsFromString('--no-allocation-site-pretenuring')
}
