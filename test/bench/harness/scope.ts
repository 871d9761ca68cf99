/** Replaces tap's test object, so that benchmarks can use the helpers in `test/support`. */
export function createScope() {
  const cleanUps: (() => unknown)[] = []
  return {
    teardown: (cleanUp: () => unknown) => void cleanUps.unshift(cleanUp),
    close: async () => {
      for (const cleanUp of cleanUps.splice(0)) await cleanUp()
    },
  }
}

export type Scope = ReturnType<typeof createScope>
