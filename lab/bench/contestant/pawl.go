package contestant

import (
	"context"
	"database/sql"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/lab/bench/accounts"
	"github.com/pawl/pawl/lab/bench/orders"
	"github.com/pawl/pawl/mysqlstore"
	"github.com/pawl/pawl/pgxstore"
)

// A pawlKind is one of the ways to write a handler.
type pawlKind int

const (
	pawlQueued pawlKind = iota
	pawlContinuation
	pawlNative
	pawlBatch
	pawlCall
	pawlCallNoStore
)

// pawls use pawl on its defaults and through its public API.
var pawls = []Contestant{
	{Name: "pawl-queued", Run: pawlQueued.run, Pace: 20_000},
	{Name: "pawl-continuation", Run: pawlContinuation.run, Pace: 10_000},
	{Name: "pawl-native", Run: pawlNative.run, Pace: 4_000},
	{Name: "pawl-batch", Run: pawlBatch.run, Pace: 30_000},
	{Name: "pawl-call", Run: pawlCall.run, Workers: callWorkers, Pace: 15_000},
	{Name: "pawl-call-nostore", Run: pawlCallNoStore.run, Workers: callWorkers, Pace: 15_000},
}

func (kind pawlKind) run(ctx context.Context, job Job, meter *Meter) error {
	switch {
	case kind == pawlCallNoStore:
		return pawlJob[pawl.NoTx]{Job: job, meter: meter}.run(ctx, kind, pawl.NoStore())
	case job.Dialect() == orders.MySQL:
		db, err := mysqlstore.Open(job.Database)
		if err != nil {
			return err
		}
		defer db.Close()
		if err := fill(ctx, db, job.poolSize()); err != nil {
			return err
		}
		return pawlJob[*sql.Tx]{Job: job, meter: meter, exec: func(ctx context.Context, tx *sql.Tx, query string, args ...any) error {
			_, err := tx.ExecContext(ctx, query, args...)
			return err
		}}.run(ctx, kind, mysqlstore.New(db))
	}
	config, err := pgxpool.ParseConfig(job.Database)
	if err != nil {
		return err
	}
	config.MaxConns = int32(job.poolSize())
	pool, err := pgxpool.NewWithConfig(ctx, config)
	if err != nil {
		return err
	}
	defer pool.Close()
	if err := holdAtOnce(ctx, job.poolSize(), pool.Acquire, (*pgxpool.Conn).Release); err != nil {
		return err
	}
	return pawlJob[pgx.Tx]{Job: job, meter: meter, exec: func(ctx context.Context, tx pgx.Tx, query string, args ...any) error {
		_, err := tx.Exec(ctx, query, args...)
		return err
	}}.run(ctx, kind, pgxstore.New(pool))
}

// poolSize is that of the per-record peers' largest pool, and is opened before
// the clock starts as theirs is. pawl decides how much of it to use.
func (j Job) poolSize() int { return j.Workload.share(32) }

type pawlJob[T any] struct {
	Job
	meter *Meter
	exec  func(ctx context.Context, tx T, query string, args ...any) error
}

type eventMessage = pawl.Message[orders.Event]

func (j pawlJob[T]) run(ctx context.Context, kind pawlKind, store *pawl.Store[T]) error {
	consumer, err := pawl.New(store, pawl.Config{Brokers: []string{j.Broker}, Group: j.Group})
	if err != nil {
		return err
	}
	var options pawl.Options[orders.Event]
	if j.Workload == Full {
		options.InboxKey = func(m eventMessage) string { return m.Value.EventID }
	}
	switch {
	case j.Workload == Empty && kind == pawlQueued:
		pawl.Apply(consumer, j.Topic, func(_ context.Context, _ *pawl.Tx[T], m pawl.Message[[]byte]) error {
			j.meter.Tally(m.Offset)
			return nil
		})
	case j.Workload == Empty:
		pawl.Call(consumer, j.Topic, func(_ context.Context, _ *pawl.Writes, m pawl.Message[[]byte]) error {
			j.meter.Tally(m.Offset)
			return nil
		})
	case j.Workload == Slow:
		call := supplierCall(j.Job, j.meter)
		pawl.Call(consumer, j.Topic, func(ctx context.Context, _ *pawl.Writes, m pawl.Message[[]byte]) error {
			return call(ctx, m.Value)
		}, pawl.Options[[]byte]{Workers: j.Workers})
	case j.Workload == Transfers:
		pawl.Apply(consumer, j.Topic, j.transfer)
	case kind == pawlBatch:
		pawl.ApplyBatch(consumer, j.Topic, j.batch, options)
	case kind == pawlNative:
		pawl.Apply(consumer, j.Topic, j.native, options)
	case kind == pawlContinuation:
		pawl.Apply(consumer, j.Topic, j.decide, options)
	default:
		pawl.Apply(consumer, j.Topic, j.queued, options)
	}
	return consumer.Run(ctx)
}

// finish does what follows an event's update.
func (j pawlJob[T]) finish(tx *pawl.Tx[T], m eventMessage) error {
	if m.Value.SentMicros != 0 {
		event := m.Value // Declared here, so that only a timed event goes to the heap.
		tx.AfterCommit(func(context.Context) error {
			j.meter.Committed(event)
			return nil
		})
	}
	if !j.Workload.Publishes() {
		return nil
	}
	return tx.Publish(j.Output, m.Key, m.Raw)
}

func (j pawlJob[T]) queued(_ context.Context, tx *pawl.Tx[T], m eventMessage) error {
	j.meter.Begin()
	tx.Queue(j.Dialect().Update(), m.Value.UpdateArgs()...)
	return j.finish(tx, m)
}

func (j pawlJob[T]) transfer(_ context.Context, tx *pawl.Tx[T], m pawl.Message[accounts.Transfer]) error {
	j.meter.Begin()
	for _, leg := range m.Value.Legs() {
		tx.Queue(accounts.Add(j.Dialect()), leg.Cents, leg.Account)
	}
	return nil
}

func (j pawlJob[T]) decide(ctx context.Context, tx *pawl.Tx[T], m eventMessage) error {
	j.meter.Begin()
	var version int64
	tx.Queue(j.Dialect().Lock(), m.Value.OrderID).Scan(&version).Then(func(int64) error {
		if m.Value.Version <= version {
			return nil
		}
		return j.queued(ctx, tx, m)
	})
	return nil
}

func (j pawlJob[T]) native(ctx context.Context, tx *pawl.Tx[T], m eventMessage) error {
	j.meter.Begin()
	native, err := tx.Native()
	if err != nil {
		return err
	}
	if err := j.exec(ctx, native, j.Dialect().Update(), m.Value.UpdateArgs()...); err != nil {
		return err
	}
	return j.finish(tx, m)
}

func (j pawlJob[T]) batch(_ context.Context, tx *pawl.Tx[T], messages []eventMessage) error {
	j.meter.Begin()
	events := make([]orders.Event, len(messages))
	for i, m := range messages {
		events[i] = m.Value
		if err := j.finish(tx, m); err != nil {
			return pawl.FailedAt(i, err)
		}
	}
	update := j.Dialect().UpdateAll(events)
	tx.Queue(update.SQL, update.Args...)
	return nil
}
