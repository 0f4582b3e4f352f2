// Command orders applies order events from Kafka to a table, exactly once.
//
// With no flags it runs on an in-process broker and SQLite, and prints a
// reconciliation. The part to copy is orders.go.
package main

import (
	"context"
	"database/sql"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jackc/pgx/v5/stdlib"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/mysqlstore"
	"github.com/pawl/pawl/pgxstore"
	"github.com/pawl/pawl/sqlitestore"
)

func main() {
	brokers := flag.String("brokers", "", "Kafka brokers, as `HOST:PORT`[,HOST:PORT...]")
	url := flag.String("db", "", "database `URL`: postgres://..., mysql://... or sqlite:FILE")
	group := flag.String("group", "orders", "consumer group")
	admin := flag.String("admin", "", "serve the status page, /metrics, /healthz and /readyz at `HOST:PORT`")
	flag.Parse()

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	// A second signal ends the process at once.
	context.AfterFunc(ctx, stop)
	var err error
	switch {
	case flag.NArg() > 0:
		err = fmt.Errorf("unexpected argument %q", flag.Arg(0))
	case *brokers == "" && *url == "":
		err = demonstrate(ctx, os.Stdout, *admin)
	case *brokers == "" || *url == "":
		err = errors.New("give both -brokers and -db, or neither for the demonstration")
	default:
		err = run(ctx, *url, *admin, pawl.Config{Brokers: strings.Split(*brokers, ","), Group: *group})
	}
	if err != nil && (ctx.Err() == nil || !errors.Is(err, context.Canceled)) {
		fmt.Fprintln(os.Stderr, "orders:", err)
		os.Exit(1)
	}
}

// run opens the database that the URL names, and consumes into it.
func run(ctx context.Context, url, admin string, config pawl.Config) error {
	switch scheme, _, _ := strings.Cut(url, ":"); scheme {
	case "postgres", "postgresql":
		pool, err := pgxpool.New(ctx, url)
		if err != nil {
			return err
		}
		defer pool.Close()
		db := stdlib.OpenDBFromPool(pool)
		defer db.Close()
		return prepareAndConsume(ctx, db, pgxstore.New(pool), createOrders, upsertOrder, admin, config)
	case "mysql":
		db, err := mysqlstore.Open(url)
		if err != nil {
			return err
		}
		defer db.Close()
		return prepareAndConsume(ctx, db, mysqlstore.New(db), createOrdersMySQL, upsertOrderMySQL, admin, config)
	case "sqlite":
		db, err := sqlitestore.Open(url)
		if err != nil {
			return err
		}
		defer db.Close()
		return prepareAndConsume(ctx, db, sqlitestore.New(db), createOrders, upsertOrder, admin, config)
	}
	return errors.New("-db must start with postgres://, mysql:// or sqlite:FILE")
}

func prepareAndConsume[T any](ctx context.Context, db *sql.DB, store *pawl.Store[T], create, upsert, admin string, config pawl.Config) error {
	consumer, err := newConsumer(store, upsert, config)
	if err != nil {
		return err
	}
	stopAdmin, err := serveAdmin(ctx, admin, consumer)
	if err != nil {
		return err
	}
	defer stopAdmin()
	if err := createTable(ctx, db, create); err != nil {
		return fmt.Errorf("creating the orders table: %w", err)
	}
	go createAppliedTopic(ctx, config.Brokers)
	return consumer.Run(ctx)
}

// createTable issues no DDL if the table is there, so that an account which may
// only read and write will do, and it lets an instance beside it win the race.
func createTable(ctx context.Context, db *sql.DB, create string) error {
	ctx, cancel := context.WithTimeout(ctx, 8*time.Second)
	defer cancel()
	if err := db.PingContext(ctx); err != nil {
		return fmt.Errorf("connecting to the database: %w", err)
	}
	exists := func() bool {
		_, err := db.ExecContext(ctx, "SELECT 1 FROM orders WHERE 1 = 0")
		return err == nil
	}
	if exists() {
		return nil
	}
	if _, err := db.ExecContext(ctx, create); err != nil && !exists() {
		return err
	}
	return nil
}

// createAppliedTopic is a convenience. Until the topic exists, its records wait
// in the outbox, and the relay says so.
func createAppliedTopic(ctx context.Context, brokers []string) {
	client, err := kgo.NewClient(kgo.SeedBrokers(brokers...))
	if err != nil {
		return
	}
	defer client.Close()
	if _, err := kadm.NewClient(client).CreateTopic(ctx, -1, -1, nil, appliedTopic); err == nil {
		slog.Info("created the output topic", "topic", appliedTopic)
	}
}
