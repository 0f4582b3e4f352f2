package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/pawl/pawl/lab/bench/contestant"
	"github.com/pawl/pawl/lab/bench/orders"
)

// ramp is left out of the loop's time, while it gets its connections going.
const ramp = 700 * time.Millisecond

// upserts are the statements of examples/orders, with the arguments in the
// order that the loop gives them.
var upserts = map[orders.Dialect]string{
	orders.Postgres: `INSERT INTO orders (status, version, total_cents, order_id, events) VALUES ($1, $2, $3, $4, 1)
		ON CONFLICT (order_id) DO UPDATE SET
			status = CASE WHEN excluded.version > orders.version THEN excluded.status ELSE orders.status END,
			version = CASE WHEN excluded.version > orders.version THEN excluded.version ELSE orders.version END,
			total_cents = orders.total_cents + excluded.total_cents, events = orders.events + 1`,
	orders.MySQL: `INSERT INTO orders (status, version, total_cents, order_id, events) VALUES (?, ?, ?, ?, 1) AS new
		ON DUPLICATE KEY UPDATE
			status = IF(new.version > orders.version, new.status, orders.status), version = GREATEST(new.version, orders.version),
			total_cents = orders.total_cents + new.total_cents, events = orders.events + 1`,
}

// sweepLoop returns the rate of the benchmark's franz-go loop at its best concurrency.
func (s *soak) sweepLoop(ctx context.Context) (best float64, err error) {
	loop, _ := contestant.Find("franz-loop")
	fmt.Fprintln(s.out)
	for _, workers := range loop.Workers {
		rate, err := s.runLoop(ctx, loop, workers)
		if err != nil {
			return 0, fmt.Errorf("the loop with %d workers: %w", workers, err)
		}
		fmt.Fprintf(s.out, "A transaction per record, %2d at once: %.0f a second\n", workers, rate)
		best = max(best, rate)
	}
	return best, nil
}

func (s *soak) runLoop(ctx context.Context, loop contestant.Contestant, workers int) (float64, error) {
	name := fmt.Sprint("loop", workers)
	db, address, err := s.database(ctx, name)
	if err != nil {
		return 0, err
	}
	if err := errors.Join(db.Close(), s.set.CreateTopics(ctx, partitions, name)); err != nil {
		return 0, err
	}
	job := contestant.Job{
		Workload: contestant.Full, Update: upserts[s.dialect], Workers: workers, Database: address,
		Broker: s.set.Brokers()[0], Group: name, Topic: s.load.Topic, Partitions: partitions,
		Output: name, DeadLetters: s.load.DeadLetters(),
	}
	running, stop := context.WithCancelCause(ctx)
	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		stop(loop.Run(running, job, contestant.SilentMeter()))
	}()
	var began time.Time
	var first sample
	last, err := s.watch(running, name, func(now sample) (bool, error) {
		if began.IsZero() && now.records > 0 {
			began = now.at
		}
		if began.IsZero() || first.at.Sub(began) < ramp {
			first = now
		}
		return now.at.Sub(first.at) >= s.looped, nil
	})
	stop(nil)
	<-stopped
	if err == nil && last.records == first.records {
		err = errors.New("the backlog is too short to measure it; raise -records")
	}
	return last.rateSince(first), err
}
