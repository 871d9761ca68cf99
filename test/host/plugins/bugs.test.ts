import t from 'tap'
import { HANG_TIMEOUT_SECONDS, installBuggyPlugin, startBuggyHost } from '../../support/buggy-host.ts'
import { RUPTURE } from '../../support/host.ts'
import { BUGS } from '../../support/plugins.ts'

// The benchmark `plugin-bugs` measures the host's event loop delay during these failures.
t.test('each plugin bug fails only its agent: the run creates its ticket, and the next run succeeds', async (t) => {
  const dataDir = await installBuggyPlugin(t)
  for (const isHang of [true, false]) {
    const { host, bugs, runWith } = await startBuggyHost(t, dataDir, isHang)
    await host.run(RUPTURE)
    for (const bug of bugs) {
      const { errors, ticket } = await runWith(bug)
      const message = new RegExp(
        isHang
          ? `"buggy" did not finish within ${HANG_TIMEOUT_SECONDS} s.* plugin andon-plugin-buggy `
          : `andon-plugin-buggy@1.0.0 .*${BUGS[bug][1].source}`,
      )
      t.match([errors.length, errors[0], ticket.priority], [1, { agent: 'buggy', message }, 'HIGH'], bug)
      t.strictSame((await host.run(RUPTURE)).extra_agents, { buggy: { fine: true } })
    }
    await host.close()
  }
})
