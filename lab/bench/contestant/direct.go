package contestant

import (
	"context"
	"database/sql"
	"encoding/json"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pawl/pawl/lab/bench/orders"
)

// The limits of one of direct's transactions.
const (
	directRecords = 1000
	directBytes   = 4 << 20
)

// direct is the ceiling: the statements that pawl needs, a transaction to a
// round trip, while the broker serves the same reads and writes. It keeps no
// progress and survives no failure, so it is no consumer to copy.
type direct struct {
	// setBased updates the orders with one statement instead of one a record.
	setBased bool
}

func (d direct) run(ctx context.Context, job Job, meter *Meter) error {
	db, err := openPool(ctx, job)
	if err != nil {
		return err
	}
	defer db.Close()
	client, err := joinGroup(job)
	if err != nil {
		return err
	}
	defer client.Close()

	var outboxIDs atomic.Int64
	apply := func(ctx context.Context, records []*kgo.Record) error {
		events := make([]orders.Event, len(records))
		for i, r := range records {
			if err := json.Unmarshal(r.Value, &events[i]); err != nil {
				return err
			}
		}
		updates := d.updates(job.Dialect(), events)
		if job.Workload == Lean {
			return transact(ctx, db, job.Dialect(), updates)
		}

		last := outboxIDs.Add(int64(len(records)))
		first := last - int64(len(records)) + 1
		statements := append(updates, claimAll(job.Dialect(), events), enqueueAll(job.Dialect(), first, records))
		if err := transact(ctx, db, job.Dialect(), statements); err != nil {
			return err
		}
		downstream := make([]*kgo.Record, len(records))
		for i, r := range records {
			downstream[i] = &kgo.Record{Topic: job.Output, Key: r.Key, Value: r.Value}
		}
		if err := client.ProduceSync(ctx, downstream...).FirstErr(); err != nil {
			return err
		}
		_, err := db.ExecContext(ctx, job.Dialect().DeleteSent(), first, last)
		return err
	}
	return consumeInLanes(ctx, client, job, func(ctx context.Context, records []*kgo.Record) error {
		meter.Begin()
		for batch := range slices.Chunk(records, min(directRecords, directBytes/len(records[0].Value))) {
			// A statement that is cut off fails in the driver's words, not the context's.
			if err := apply(context.WithoutCancel(ctx), batch); err != nil {
				return err
			}
			if err := ctx.Err(); err != nil {
				return err
			}
		}
		return nil
	})
}

func (d direct) updates(dialect orders.Dialect, events []orders.Event) []orders.Statement {
	if d.setBased {
		return []orders.Statement{dialect.UpdateAll(events)}
	}
	updates := make([]orders.Statement, len(events))
	for i, e := range events {
		updates[i] = orders.Statement{SQL: dialect.Update(), Args: e.UpdateArgs()}
	}
	return updates
}

func claimAll(dialect orders.Dialect, events []orders.Event) orders.Statement {
	keys := make([]string, len(events))
	for i, e := range events {
		keys[i] = e.EventID
	}
	return dialect.InsertAll("inbox", orders.Texts(keys))
}

func enqueueAll(dialect orders.Dialect, firstID int64, records []*kgo.Record) orders.Statement {
	ids, keys, values := make([]int64, len(records)), make([][]byte, len(records)), make([][]byte, len(records))
	for i, r := range records {
		ids[i], keys[i], values[i] = firstID+int64(i), r.Key, r.Value
	}
	return dialect.InsertAll("outbox", orders.Integers(ids), orders.Blobs(keys), orders.Blobs(values))
}

// transact runs statements as one transaction in one round trip.
func transact(ctx context.Context, db *sql.DB, dialect orders.Dialect, statements []orders.Statement) error {
	if dialect == orders.MySQL {
		texts := []string{"BEGIN"}
		var args []any
		for _, s := range statements {
			texts, args = append(texts, s.SQL), append(args, s.Args...)
		}
		_, err := db.ExecContext(ctx, strings.Join(append(texts, "COMMIT"), ";"), args...)
		return err
	}

	// PostgreSQL runs a batch in a transaction of its own.
	var batch pgx.Batch
	for _, s := range statements {
		batch.Queue(s.SQL, s.Args...)
	}
	conn, err := db.Conn(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()
	return conn.Raw(func(driverConn any) error {
		return driverConn.(*stdlib.Conn).Conn().SendBatch(ctx, &batch).Close()
	})
}
