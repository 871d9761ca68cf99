import t from 'tap'
import { getErrorMessage } from '../../../core/util/errors.ts'

t.test('getErrorMessage joins the errors of an AggregateError without a message', async (t) => {
  const errors = ['::1', '127.0.0.1'].map((address) => new Error(`connect ECONNREFUSED ${address}:1883`))
  t.equal(
    getErrorMessage(new AggregateError(errors)),
    'connect ECONNREFUSED ::1:1883; connect ECONNREFUSED 127.0.0.1:1883',
  )
  t.equal(getErrorMessage(new AggregateError(errors, 'Explicit message')), 'Explicit message')
})
