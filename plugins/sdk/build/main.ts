// Bundles the SDK's compiled types into the template's andon.d.ts, so that a new plugin needs no dependency.
import { build } from 'rolldown'
import { dts } from 'rolldown-plugin-dts'
import { resolvePackagePath } from '../../../core/util/package.ts'

await build({
  input: { andon: resolvePackagePath('dist/plugins/sdk/types.d.ts') },
  external: /^[@a-z][^/\\]+(?:\/|$)/,
  treeshake: { moduleSideEffects: false },
  experimental: { attachDebugInfo: 'none' },
  plugins: [dts({ dtsOnly: true, generator: 'oxc', tsconfig: false })],
  output: {
    dir: resolvePackagePath('plugins/sdk/template'),
    postBanner: "// The types of Andon's plugin API, generated from `andon/sdk`.",
  },
})
