// Package pawl consumes Kafka into a database or a slow service without losing,
// repeating or looping on a record.
//
// There is nothing to acknowledge. A record's progress commits in the same
// transaction as its handler's writes, and handlers never run where they could
// delay the group's heartbeat.
//
//	consumer, err := pawl.New(pgxstore.New(pool), pawl.Config{Brokers: brokers, Group: "orders"})
//	if err != nil {
//		return err
//	}
//	pawl.Apply(consumer, "payments", func(ctx context.Context, tx *pawl.Tx[pgx.Tx], m pawl.Message[Payment]) error {
//		tx.Queue(`UPDATE orders SET paid_cents = paid_cents + $2 WHERE id = $1`, m.Value.OrderID, m.Value.Cents)
//		return tx.Publish("order-applied", m.Key, m.Raw)
//	})
//	return consumer.Run(ctx)
//
// # Handlers
//
// [Apply] runs inside a transaction, and its writes commit exactly once. Records
// share the transaction, with the result that they would have in one each.
// [ApplyBatch] is the same with a slice, for
// set-based SQL. [Call] runs outside any transaction, for slow or outside work,
// at least once under a stable idempotency key. Records with the same key take
// effect in order. [Options] holds each topic's settings.
//
// # Failure
//
// A handler that returns an error is tried again, and then its record is
// dead-lettered. [Permanent], [Unavailable] and [RetryAfter] say otherwise. An
// outage of the database or of Kafka only pauses the work.
//
// # Stores
//
// The packages pgxstore, mysqlstore and sqlitestore each make a [Store] from the
// application's own pool. [NoStore] keeps progress in Kafka.
package pawl
