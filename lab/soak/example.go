package main

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/lab/bench/orders"
	"github.com/pawl/pawl/lab/chaos/load"
	"github.com/pawl/pawl/lab/chaos/process"
	"github.com/pawl/pawl/lab/chaos/servers"
	"github.com/pawl/pawl/mysqlstore"
	"github.com/pawl/pawl/pgxstore"
)

// A sample is how many records had arrived downstream at some time. Both
// consumers are measured by it, so a relay that falls behind lowers the rate.
type sample struct {
	at      time.Time
	records int64
}

func (s sample) rateSince(earlier sample) float64 {
	return float64(s.records-earlier.records) / s.at.Sub(earlier.at).Seconds()
}

// watch samples a topic until it holds the whole backlog, or until enough says so.
func (s *soak) watch(ctx context.Context, topic string, enough func(sample) (bool, error)) (last sample, err error) {
	client, err := servers.Client(s.set.Brokers())
	if err != nil {
		return last, err
	}
	defer client.Close()
	for moved := time.Now(); process.Sleep(ctx, 100*time.Millisecond); {
		ends, err := kadm.NewClient(client).ListEndOffsets(ctx, topic)
		if err = errors.Join(err, ends.Error()); err != nil {
			fmt.Fprintf(s.log, "list the offsets of %s: %v\n", topic, err)
		} else {
			now := sample{at: time.Now()}
			ends.Each(func(end kadm.ListedOffset) { now.records += end.Offset })
			if now.records > last.records {
				moved = now.at
			}
			last = now
			if stop, err := enough(now); stop || err != nil || now.records >= int64(s.records) {
				return last, err
			}
		}
		if time.Since(moved) > process.Patience {
			return last, fmt.Errorf("nothing has reached %s for %v", topic, process.Patience)
		}
	}
	return last, context.Cause(ctx)
}

// A program keeps the contract of examples/orders.
type program struct {
	source string
	args   func(brokers, db, group string) []string
}

var (
	ordersExample = program{"examples/orders", func(brokers, db, group string) []string {
		return []string{"-brokers", brokers, "-db", db, "-group", group}
	}}
	ordersPipeline = program{"cmd/pawl", func(brokers, db, group string) []string {
		return []string{"run", process.InClone("examples/pipelines/orders.yaml"), "--brokers", brokers, "--db", db, "--group", group}
	}}
)

// runProgram returns the program's rate, its start-up included.
func (s *soak) runProgram(ctx context.Context, p program) (float64, error) {
	const group = "example"
	dir, err := os.MkdirTemp("", "pawl-soak-")
	if err != nil {
		return 0, err
	}
	defer os.RemoveAll(dir)
	binary, err := process.Build(ctx, dir, p.source)
	if err != nil {
		return 0, err
	}
	db, address, err := s.database(ctx, group)
	if err != nil {
		return 0, err
	}
	defer db.Close()
	first := sample{at: time.Now()}
	example, err := process.Start(exec.Command(binary, p.args(s.set.Brokers()[0], address, group)...), s.log)
	if err != nil {
		return 0, err
	}
	defer example.Kill()

	fmt.Fprintf(s.out, "%8s %12s %10s %12s %15s %17s\n", "seconds", "delivered", "a second", "outbox rows", "outbox records", "outbox MB on disk")
	printed := first
	last, err := s.watch(ctx, s.load.Output, func(now sample) (bool, error) {
		over := now.records >= int64(s.records) || s.limit > 0 && now.at.Sub(first.at) >= s.limit
		if over || now.at.Sub(printed.at) >= s.every {
			rows, records, bytes, err := s.outbox(ctx, db)
			if err != nil && now.records > 0 { // Until then, the table may not be there.
				return true, err
			}
			fmt.Fprintf(s.out, "%8.0f %12d %10.0f %12d %15d %17.1f\n",
				now.at.Sub(first.at).Seconds(), now.records, now.rateSince(printed), rows, records, float64(bytes)/1e6)
			printed = now
		}
		return over, example.Alive()
	})
	if err != nil {
		return 0, err
	}
	if err := s.reconcile(ctx, example, group, db, last.records >= int64(s.records)); err != nil {
		return 0, err
	}
	if took := last.at.Sub(first.at); took < s.limit {
		fmt.Fprintf(s.out, "The backlog lasted only %v; raise -records.\n", took.Round(time.Second))
	}
	return last.rateSince(first), nil
}

// reconcile reads downstream only now, so as not to slow the run down.
func (s *soak) reconcile(ctx context.Context, example *process.Process, group string, db *sql.DB, finished bool) (err error) {
	if finished {
		s.load.Follow()
		err = errors.Join(s.load.Judge(ctx, group, db, "orders"), example.Stop())
	} else if err = example.Stop(); err == nil {
		s.load.Follow()
		err = s.judgeSoFar(ctx, db)
	}
	applied, countErr := load.Count(ctx, db, "SELECT sum(events) FROM orders")
	if err = errors.Join(err, countErr); err == nil {
		fmt.Fprintf(s.out, "Reconciled: %d events applied once each, and %d delivered in order.\n", applied, s.load.Delivered())
	}
	return err
}

// judgeSoFar runs a relay for whatever the example had no time to send when it stopped.
func (s *soak) judgeSoFar(ctx context.Context, db *sql.DB) error {
	newStore := pgxstore.NewSQL
	if s.dialect == orders.MySQL {
		newStore = mysqlstore.New
	}
	relaying, stop := context.WithCancel(ctx)
	stopped := make(chan error)
	go func() { stopped <- newStore(db).Relay(relaying, pawl.Config{Brokers: s.set.Brokers()}) }()
	err := s.load.JudgeSoFar(ctx, db, "orders")
	stop()
	return errors.Join(err, <-stopped)
}

func (s *soak) outbox(ctx context.Context, db *sql.DB) (rows, records, bytes int64, err error) {
	size := "SELECT pg_total_relation_size('pawl_outbox')"
	if s.dialect == orders.MySQL {
		size = "SELECT file_size FROM information_schema.innodb_tablespaces WHERE name = concat(database(), '/pawl_outbox')"
	}
	err = db.QueryRowContext(ctx, "SELECT count(*), coalesce(sum(records), 0), ("+size+") FROM pawl_outbox").Scan(&rows, &records, &bytes)
	return rows, records, bytes, err
}
