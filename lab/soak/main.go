// Soak drives examples/orders at full load from a backlog, prints its rate and
// the size of its outbox as it goes, and reconciles the result. It then measures
// a franz-go loop with a transaction per record on the same records.
//
//	go run ./soak -db postgres -records 1000000
//	go run ./soak -db mysql -records 8000000 -for 5m
//
// With -pipeline, it measures `pawl run` with examples/pipelines/orders.yaml in
// place of the loop.
//
// It starts servers of its own, and needs about 1 GB of disk for a million records.
package main

import (
	"context"
	"database/sql"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/pawl/pawl/lab/bench/orders"
	"github.com/pawl/pawl/lab/chaos/load"
	"github.com/pawl/pawl/lab/chaos/servers"
)

const partitions = 32

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, os.Args[1:], os.Stdout, os.Stderr)
	stop()
	if err != nil && !errors.Is(err, flag.ErrHelp) {
		fmt.Fprintln(os.Stderr, "soak:", err)
		os.Exit(1)
	}
}

type soak struct {
	dialect              orders.Dialect
	records              int
	pipeline             bool
	limit, every, looped time.Duration

	out, log io.Writer
	set      *servers.Set
	load     *load.Load
}

func (s *soak) parse(args []string) error {
	flags := flag.NewFlagSet("soak", flag.ContinueOnError)
	flags.SetOutput(s.log)
	flags.StringVar((*string)(&s.dialect), "db", "postgres", "the database: postgres or mysql")
	flags.IntVar(&s.records, "records", 1_000_000, "the size of the backlog")
	flags.DurationVar(&s.limit, "for", 0, "stop after this time, if the backlog lasts so long")
	flags.DurationVar(&s.every, "every", 10*time.Second, "print a line this often")
	flags.DurationVar(&s.looped, "loop", 10*time.Second, "measure the per-record loop for this long at each concurrency")
	flags.BoolVar(&s.pipeline, "pipeline", false, "compare with pawl run instead of the loop")
	if err := flags.Parse(args); err != nil {
		return err
	}
	switch {
	case flags.NArg() > 0:
		return fmt.Errorf("unexpected argument %q; -h shows the flags", flags.Arg(0))
	case s.dialect != orders.Postgres && s.dialect != orders.MySQL:
		return errors.New("-db must be postgres or mysql")
	case s.records <= 0 || s.limit < 0 || s.every <= 0 || s.looped <= 0:
		return errors.New("-records, -for, -every and -loop must be positive")
	}
	return nil
}

func run(ctx context.Context, args []string, stdout, stderr io.Writer) error {
	s := &soak{out: stdout, log: stderr}
	if err := s.parse(args); err != nil {
		return err
	}
	if s.pipeline {
		return s.comparePipeline(ctx)
	}
	return s.onBacklog(ctx, func() error { return s.compareLoop(ctx) })
}

// onBacklog starts servers, produces the backlog, which is the same each time, and measures.
func (s *soak) onBacklog(ctx context.Context, measure func() error) (err error) {
	if s.set, err = servers.Start(ctx, "kafka", string(s.dialect)); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, s.set.Close()) }()
	shape := load.Shape{Topic: load.OrdersInput, Output: load.OrdersOutput, Orders: orders.Count, ValueBytes: 300}
	if err := s.set.CreateTopics(ctx, partitions, shape.Topic, shape.Output, shape.DeadLetters()); err != nil {
		return err
	}
	if s.load, err = load.New(s.set.Brokers(), shape); err != nil {
		return err
	}
	defer s.load.Close()
	fmt.Fprintf(s.log, "producing %d records\n", s.records)
	for s.load.Events < s.records && ctx.Err() == nil {
		s.load.Produce(ctx, min(10_000, s.records-s.load.Events))
	}
	if err := s.load.Flush(ctx); err != nil {
		return err
	}
	return measure()
}

func (s *soak) comparePipeline(ctx context.Context) error {
	var rates []float64
	for _, p := range []program{ordersExample, ordersPipeline} {
		fmt.Fprintf(s.out, "%s\n", p.source)
		err := s.onBacklog(ctx, func() error {
			rate, err := s.runProgram(ctx, p)
			rates = append(rates, rate)
			return err
		})
		if err != nil {
			return err
		}
	}
	fmt.Fprintf(s.out, "\nOn %s, examples/orders applies %.0f records a second and pawl run %.0f: %.0f%% as many.\n",
		s.dialect, rates[0], rates[1], 100*rates[1]/rates[0])
	return nil
}

func (s *soak) compareLoop(ctx context.Context) error {
	rate, err := s.runProgram(ctx, ordersExample)
	if err != nil {
		return err
	}
	best, err := s.sweepLoop(ctx)
	if err != nil {
		return err
	}
	fmt.Fprintf(s.out, "\nOn %s, examples/orders applies %.0f records a second and the loop at its best %.0f: %.1f times as many.\n",
		s.dialect, rate, best, rate/best)
	return nil
}

// database returns a new database that holds the orders already, so that a
// short run does the same updates as a long one.
func (s *soak) database(ctx context.Context, name string) (*sql.DB, string, error) {
	address, err := s.set.CreateDatabase(ctx, string(s.dialect), name)
	if err != nil {
		return nil, "", err
	}
	db, err := orders.Open(address.String())
	if err != nil {
		return nil, "", err
	}
	if s.dialect == orders.MySQL {
		// The test server's 512 MB hold the inbox keys of only six million records.
		_, err = db.ExecContext(ctx, "SET GLOBAL innodb_buffer_pool_size = 2 * 1024 * 1024 * 1024")
	}
	if err := errors.Join(err, s.dialect.Load(ctx, db)); err != nil {
		return nil, "", errors.Join(err, db.Close())
	}
	return db, address.String(), nil
}
