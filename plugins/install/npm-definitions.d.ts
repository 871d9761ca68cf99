declare module '@npmcli/config/lib/definitions/index.js' {
  import type { Options } from '@npmcli/config'

  const npmDefinitions: Pick<Options, 'definitions' | 'shorthands' | 'flatten'>
  export default npmDefinitions
}
