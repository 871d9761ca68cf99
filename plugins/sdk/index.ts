export { testContext, type TestContext, type TestInput } from './testing.ts'
export type * from './types.ts'
