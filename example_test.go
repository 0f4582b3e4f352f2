package pawl_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/sqlitestore"
)

type Payment struct {
	Account string `json:"account"`
	Cents   int64  `json:"cents"`
}

func ExampleApply() {
	s := newSandbox(`{"account":"a","cents":250}`, `{"account":"a","cents":100}`)
	defer s.close()
	consumer := must(pawl.New(sqlitestore.New(s.db), s.config))

	pawl.Apply(consumer, "payments", func(_ context.Context, tx *pawl.Tx[*sql.Tx], m pawl.Message[Payment]) error {
		tx.Queue(`UPDATE accounts SET balance = balance + ? WHERE id = ?`, m.Value.Cents, m.Value.Account)
		return nil
	})

	s.runUntilDone(consumer)
	fmt.Println(s.balance())
	// Output: 350
}

func ExampleApplyBatch() {
	s := newSandbox(`{"account":"a","cents":250}`, `{"account":"a","cents":-1}`, `{"account":"a","cents":100}`)
	defer s.close()
	consumer := must(pawl.New(sqlitestore.New(s.db), s.config))

	pawl.ApplyBatch(consumer, "payments", func(_ context.Context, tx *pawl.Tx[*sql.Tx], batch []pawl.Message[Payment]) error {
		sums := map[string]int64{}
		for i, m := range batch {
			if m.Value.Cents <= 0 {
				return pawl.FailedAt(i, pawl.Permanent(errors.New("the amount is not positive")))
			}
			sums[m.Value.Account] += m.Value.Cents
		}
		for account, cents := range sums {
			tx.Queue(`UPDATE accounts SET balance = balance + ? WHERE id = ?`, cents, account)
		}
		return nil
	})

	s.runUntilDone(consumer)
	fmt.Println("balance:", s.balance(), "dead letters:", consumer.Counts("payments").DeadLetters)
	// Output: balance: 350 dead letters: 1
}

// The native transaction serves code that is written for the driver.
func ExampleTx_Native() {
	s := newSandbox(`{"account":"a","cents":250}`)
	defer s.close()
	consumer := must(pawl.New(sqlitestore.New(s.db), s.config))

	pawl.Apply(consumer, "payments", func(ctx context.Context, tx *pawl.Tx[*sql.Tx], m pawl.Message[Payment]) error {
		native, err := tx.Native()
		if err != nil {
			return err
		}
		_, err = native.ExecContext(ctx, `UPDATE accounts SET balance = balance + ? WHERE id = ?`, m.Value.Cents, m.Value.Account)
		return err
	})

	s.runUntilDone(consumer)
	fmt.Println(s.balance())
	// Output: 250
}

// The supplier is down at first. That spends no attempt, and the call is made
// again under the same idempotency key.
func ExampleCall() {
	s := newSandbox(`{"account":"a","cents":250}`)
	defer s.close()
	consumer := must(pawl.New(pawl.NoStore(), s.config))

	seen := map[string]bool{}
	pawl.Call(consumer, "payments", func(_ context.Context, _ *pawl.Writes, m pawl.Message[Payment]) error {
		key := m.IdempotencyKey()
		fmt.Println("attempt:", m.Attempt, "key seen before:", seen[key])
		if !seen[key] {
			seen[key] = true
			return pawl.Unavailable(errors.New("the supplier answered 503"))
		}
		return nil
	})

	s.runUntilDone(consumer)
	// Output:
	// attempt: 1 key seen before: false
	// attempt: 1 key seen before: true
}

// Read, decide and write: a payment that would overdraw the account is passed
// over. On PostgreSQL and MySQL the read needs FOR UPDATE.
func ExampleStatement_Then() {
	s := newSandbox(`{"account":"a","cents":100}`, `{"account":"a","cents":-70}`, `{"account":"a","cents":-70}`)
	defer s.close()
	consumer := must(pawl.New(sqlitestore.New(s.db), s.config))

	pawl.Apply(consumer, "payments", func(_ context.Context, tx *pawl.Tx[*sql.Tx], m pawl.Message[Payment]) error {
		var balance int64
		tx.Queue(`SELECT balance FROM accounts WHERE id = ?`, m.Value.Account).Scan(&balance).Then(func(rows int64) error {
			if rows == 1 && balance+m.Value.Cents >= 0 {
				tx.Queue(`UPDATE accounts SET balance = ? WHERE id = ?`, balance+m.Value.Cents, m.Value.Account)
			}
			return nil
		})
		return nil
	})

	s.runUntilDone(consumer)
	fmt.Println(s.balance())
	// Output: 30
}

func ExampleRetry() {
	s := newSandbox(`{"account":"a","cents":250}`)
	defer s.close()
	consumer := must(pawl.New(pawl.NoStore(), s.config))

	pawl.Call(consumer, "payments", func(_ context.Context, _ *pawl.Writes, m pawl.Message[Payment]) error {
		fmt.Println("attempt", m.Attempt)
		return errors.New("the account is locked")
	}, pawl.Options[Payment]{
		Retry: pawl.Retry{Attempts: 3, Delay: 10 * time.Millisecond, MaxDelay: time.Second},
	})

	s.runUntilDone(consumer)
	fmt.Println("dead letters:", consumer.Counts("payments").DeadLetters)
	// Output:
	// attempt 1
	// attempt 2
	// attempt 3
	// dead letters: 1
}

// sandbox is an in-process broker with the topic "payments", and a SQLite
// database with the empty account "a".
type sandbox struct {
	config  pawl.Config
	db      *sql.DB
	cluster *kfake.Cluster
	dir     string
	records int64
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func newSandbox(values ...string) *sandbox {
	s := &sandbox{dir: must(os.MkdirTemp("", "pawl-example-")), records: int64(len(values))}
	s.cluster = must(kfake.NewCluster(kfake.NumBrokers(1), kfake.SeedTopics(1, "payments", "payments.DLT")))
	s.config = pawl.Config{Brokers: s.cluster.ListenAddrs(), Group: "accounts", Logger: slog.New(slog.DiscardHandler)}
	s.db = must(sqlitestore.Open("sqlite:" + filepath.Join(s.dir, "accounts.db")))
	must(s.db.Exec(`CREATE TABLE accounts AS SELECT 'a' AS id, 0 AS balance`))
	client := must(kgo.NewClient(kgo.SeedBrokers(s.config.Brokers...)))
	defer client.Close()
	for _, value := range values {
		must(client.ProduceSync(context.Background(), &kgo.Record{Topic: "payments", Key: []byte("a"), Value: []byte(value)}).First())
	}
	return s
}

func (s *sandbox) close() {
	s.cluster.Close()
	_ = s.db.Close()
	_ = os.RemoveAll(s.dir)
}

// runUntilDone stands for consumer.Run(ctx), which a program ends with a signal.
func (s *sandbox) runUntilDone(consumer interface {
	Run(context.Context) error
	Counts(string) pawl.Counts
}) {
	ctx, stop := context.WithTimeout(context.Background(), time.Minute)
	defer stop()
	go func() {
		for ; ctx.Err() == nil; time.Sleep(10 * time.Millisecond) {
			if c := consumer.Counts("payments"); c.Handled+c.DeadLetters == s.records {
				stop()
			}
		}
	}()
	if err := consumer.Run(ctx); err != nil {
		panic(err)
	}
}

func (s *sandbox) balance() (cents int64) {
	if err := s.db.QueryRow(`SELECT balance FROM accounts`).Scan(&cents); err != nil {
		panic(err)
	}
	return cents
}
