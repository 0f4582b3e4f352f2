// Command orders applies order events from Kafka to a table, exactly once.
//
// With no flags it runs on an in-process broker and SQLite, and prints a
// reconciliation. The part to copy is orders.go.
package main

import (
	"context"
	"database/sql"
	"errors"
	"log/slog"
	"strings"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jackc/pgx/v5/stdlib"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/examples/internal/launch"
	"github.com/pawl/pawl/mysqlstore"
	"github.com/pawl/pawl/pgxstore"
	"github.com/pawl/pawl/sqlitestore"
)

func main() { launch.Main("orders", demonstrate, run) }

// run opens the database that the flags name, and consumes into it.
func run(ctx context.Context, flags launch.Flags) error {
	switch scheme, _, _ := strings.Cut(flags.DB, ":"); scheme {
	case "postgres", "postgresql":
		pool, err := pgxpool.New(ctx, flags.DB)
		if err != nil {
			return err
		}
		defer pool.Close()
		db := stdlib.OpenDBFromPool(pool)
		defer db.Close()
		return prepareAndConsume(ctx, db, pgxstore.New(pool), createOrders, upsertOrder, flags)
	case "mysql":
		db, err := mysqlstore.Open(flags.DB)
		if err != nil {
			return err
		}
		defer db.Close()
		return prepareAndConsume(ctx, db, mysqlstore.New(db), createOrdersMySQL, upsertOrderMySQL, flags)
	case "sqlite":
		db, err := sqlitestore.Open(flags.DB)
		if err != nil {
			return err
		}
		defer db.Close()
		return prepareAndConsume(ctx, db, sqlitestore.New(db), createOrders, upsertOrder, flags)
	}
	return errors.New("-db must start with postgres://, mysql:// or sqlite:FILE")
}

func prepareAndConsume[T any](ctx context.Context, db *sql.DB, store *pawl.Store[T], create, upsert string, flags launch.Flags) error {
	consumer, err := newConsumer(store, upsert, flags.Config)
	if err != nil {
		return err
	}
	stopAdmin, err := launch.ServeAdmin(ctx, flags.Admin, consumer)
	if err != nil {
		return err
	}
	defer stopAdmin()
	if err := launch.CreateTable(ctx, db, "orders", create); err != nil {
		return err
	}
	go createAppliedTopic(ctx, flags.Config.Brokers)
	return consumer.Run(ctx)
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
