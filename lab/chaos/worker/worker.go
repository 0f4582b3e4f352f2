// Package worker is a consumer to run as a process and do harm to. A program
// that starts workers is one itself: it calls ServeIfAsked first.
package worker

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"os"
	"os/exec"
	"os/signal"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/lab/bench/accounts"
	"github.com/pawl/pawl/lab/bench/orders"
	"github.com/pawl/pawl/lab/chaos/load"
	"github.com/pawl/pawl/mysqlstore"
	"github.com/pawl/pawl/pgxstore"
)

// The tables that the handlers of orders write to.
const (
	ApplyTable = "applied"
	CallTable  = "called"
)

const variable = "PAWL_LAB_WORKER"

// Config is all that a worker is told. Its other settings are pawl's defaults.
type Config struct {
	Brokers []string
	Group   string
	// Database is empty for a worker without a store.
	Database string
	// KIP848 chooses the new group protocol.
	KIP848 bool
	// Apply, Call and Transfers are the topics of the handlers; any may be zero.
	Apply, Call, Transfers load.Shape
	// CallLog is the file that stands for the outside service, for load.ReadCalls.
	CallLog string
}

// Command returns the command, not yet started, that runs a worker.
func Command(config Config) *exec.Cmd {
	text, _ := json.Marshal(config)
	self, err := os.Executable()
	command := exec.Command(self)
	command.Err = errors.Join(err, command.Err)
	command.Env = append(os.Environ(), variable+"="+string(text))
	return command
}

// ServeIfAsked never returns in a process that Command made.
func ServeIfAsked() {
	text := os.Getenv(variable)
	if text == "" {
		return
	}
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	var config Config
	err := json.Unmarshal([]byte(text), &config)
	if err == nil {
		err = config.serve(ctx)
	}
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "worker:", err)
		os.Exit(1)
	}
	os.Exit(0)
}

// CreateTables prepares a database for workers.
func CreateTables(ctx context.Context, db *sql.DB) error {
	for _, table := range []string{ApplyTable, CallTable} {
		_, err := db.ExecContext(ctx, "CREATE TABLE "+table+` (order_id varchar(32) PRIMARY KEY,
			status varchar(16) NOT NULL, version bigint NOT NULL, total_cents bigint NOT NULL, events bigint NOT NULL)`)
		if err != nil {
			return err
		}
	}
	return nil
}

// upsert holds the sequence check: the database itself marks an order whose
// event is not newer than the one before.
func (c Config) upsert(table string) string {
	clause := "($1, $2, $3, $4, 1) ON CONFLICT (order_id) DO UPDATE SET"
	if orders.DialectOf(c.Database) == orders.MySQL {
		clause = "(?, ?, ?, ?, 1) AS excluded ON DUPLICATE KEY UPDATE"
	}
	return fmt.Sprintf(`INSERT INTO %[1]s (status, version, total_cents, order_id, events) VALUES %[2]s
		status = CASE WHEN excluded.version > %[1]s.version AND %[1]s.status <> '%[3]s' THEN excluded.status ELSE '%[3]s' END,
		version = GREATEST(excluded.version, %[1]s.version),
		total_cents = %[1]s.total_cents + excluded.total_cents,
		events = %[1]s.events + 1`, table, clause, load.Disordered)
}

func (c Config) serve(ctx context.Context) error {
	switch {
	case c.Database == "":
		return consume(ctx, pawl.NoStore(), c)
	case orders.DialectOf(c.Database) == orders.MySQL:
		db, err := mysqlstore.Open(c.Database)
		if err != nil {
			return err
		}
		defer db.Close()
		return consume(ctx, mysqlstore.New(db), c)
	default:
		pool, err := pgxpool.New(ctx, c.Database)
		if err != nil {
			return err
		}
		defer pool.Close()
		return consume(ctx, pgxstore.New(pool), c)
	}
}

type message = pawl.Message[orders.Event]

// effect returns what both handlers of orders do with an event.
func (c Config) effect(table, output string) func(*pawl.Writes, message) error {
	upsert := c.upsert(table)
	return func(w *pawl.Writes, m message) error {
		if c.Database != "" {
			w.Queue(upsert, m.Value.UpdateArgs()...)
			if err := w.Publish(output, m.Key, m.Raw); err != nil {
				return err
			}
		}
		// Last, so that there is something to take back.
		if m.Value.OrderID == "" {
			return pawl.Permanent(errors.New("the event has no order_id"))
		}
		return nil
	}
}

func consume[T any](ctx context.Context, store *pawl.Store[T], c Config) error {
	log := slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelDebug}))
	config := pawl.Config{Brokers: c.Brokers, Group: c.Group, Logger: log.With("pid", os.Getpid())}
	if c.KIP848 {
		config.Kafka = []kgo.Opt{kgo.ServerSideBalancer()}
	}
	consumer, err := pawl.New(store, config)
	if err != nil {
		return err
	}
	var options pawl.Options[orders.Event]
	if c.Database != "" {
		options.InboxKey = func(m message) string { return m.Value.EventID }
	}
	if c.Apply.Topic != "" {
		effect := c.effect(ApplyTable, c.Apply.Output)
		pawl.Apply(consumer, c.Apply.Topic, func(_ context.Context, tx *pawl.Tx[T], m message) error {
			return effect(tx.Writes, m)
		}, options)
	}
	if c.Transfers.Topic != "" {
		// With no inbox, so that only pawl's progress prevents a repeat.
		pawl.Apply(consumer, c.Transfers.Topic, func(_ context.Context, tx *pawl.Tx[T], m pawl.Message[accounts.Transfer]) error {
			c.transfer(tx.Writes, m)
			return nil
		})
	}
	if c.Call.Topic != "" {
		// Appends are atomic, ordered across processes, and outlive SIGKILL.
		calls, err := os.OpenFile(c.CallLog, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o644)
		if err != nil {
			return err
		}
		defer calls.Close()
		effect := c.effect(CallTable, c.Call.Output)
		pawl.Call(consumer, c.Call.Topic, func(_ context.Context, w *pawl.Writes, m message) error {
			// Uneven calls finish out of order, which leaves gaps in the progress.
			time.Sleep(rand.N(10 * time.Millisecond))
			if _, err := fmt.Fprintf(calls, "%d %s\n", m.Value.Version, m.IdempotencyKey()); err != nil {
				return pawl.Unavailable(err)
			}
			return effect(w, m)
		}, options)
	}
	return consumer.Run(ctx)
}
