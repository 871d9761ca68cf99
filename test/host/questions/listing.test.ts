import t from 'tap'
import { COVERED_QUESTION, startAskHost } from '../../support/questions.ts'

async function listPages(user, filter = '') {
  const pages = []
  for (let cursor = ''; cursor !== null;) {
    const { body, headers } = await user.get(
      `/agents/runs?kind=question&limit=2${filter}${cursor && `&cursor=${cursor}`}`,
    )
    pages.push(body.map(({ run_id }) => run_id))
    cursor = headers.get('x-next-cursor')
  }
  return pages
}

t.test("each page of questions is full, even when other users' questions lie between its entries", async (t) => {
  const running = await startAskHost(t)
  const { api, admin, ask } = running
  const [ada, bob] = [await running.createOperator('ada'), await running.createOperator('bob')]
  const ids = []
  for (const user of [bob, api, ada, bob, bob, api, ada, api, bob, bob])
    ids.push((await ask(COVERED_QUESTION, user)).run_id)
  const toRunIds = (...pages) => pages.map((page) => page.map((index) => ids[index]))

  t.strictSame(await listPages(api), toRunIds([5, 7], [1]))
  t.strictSame(await listPages(ada), toRunIds([6, 7], [2, 5], [1]))
  t.strictSame(await listPages(ada, '&status=completed'), toRunIds([6, 7], [2, 5], [1]))
  t.strictSame(await listPages(ada, '&status=error'), [[]])
  t.strictSame(await listPages(admin), toRunIds([8, 9], [6, 7], [4, 5], [2, 3], [0, 1]))
})
