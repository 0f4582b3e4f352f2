package trial

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/go-sql-driver/mysql"
	"github.com/jackc/pgx/v5/pgconn"
	"golang.org/x/sync/errgroup"

	"github.com/pawl/pawl/lab/bench/accounts"
)

const (
	applicationConnections = 4
	// applicationPause stands for the work that a program does while it holds
	// its first lock.
	applicationPause = 2 * time.Millisecond
)

// Beside is how the application beside a contestant fared.
type Beside struct {
	Transactions int `json:"transactions"`
	// Victims is how many of them the database ended to break a deadlock.
	Victims int `json:"deadlock_victims"`
}

// An application makes transfers of its own, a transaction for each. Its lock
// order is the contestant's, so only batching can bring it into a deadlock.
type application struct {
	db *database

	mu        sync.Mutex
	committed []accounts.Transfer
	victims   int
}

// during makes transfers for as long as work takes.
func (a *application) during(ctx context.Context, work func() error) (*Beside, error) {
	working, done := context.WithCancel(ctx)
	var connections errgroup.Group
	for i := range applicationConnections {
		random := rand.New(rand.NewPCG(3, uint64(i)))
		// The last transactions run to their end, so that their outcome is known.
		connections.Go(func() error { return a.transferWhile(ctx, random, func() bool { return working.Err() == nil }) })
	}
	err := work()
	done()
	if failure := connections.Wait(); failure != nil {
		err = errors.Join(err, fmt.Errorf("the application beside the contestant: %w", failure))
	}
	return &Beside{len(a.committed) + a.victims, a.victims}, err
}

func (a *application) transferWhile(ctx context.Context, random *rand.Rand, more func() bool) error {
	conn, err := a.db.db.Conn(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()
	for err == nil && more() {
		t := accounts.Random(random, random.IntN(accountCount), accountCount)
		err = a.note(t, a.transfer(ctx, conn, t))
	}
	return err
}

func (a *application) transfer(ctx context.Context, conn *sql.Conn, t accounts.Transfer) error {
	// Unlike accounts.Add, this leaves the count of the contestant's legs alone.
	add := a.db.dialect.Pick(
		`UPDATE accounts SET balance = balance + $1 WHERE id = $2`,
		`UPDATE accounts SET balance = balance + ? WHERE id = ?`)
	tx, err := conn.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	for i, leg := range t.Legs() {
		if i > 0 {
			time.Sleep(applicationPause)
		}
		if _, err := tx.ExecContext(ctx, add, leg.Cents, leg.Account); err != nil {
			return errors.Join(err, tx.Rollback())
		}
	}
	return tx.Commit()
}

// note counts a transfer's outcome, and returns any error but a deadlock.
func (a *application) note(t accounts.Transfer, err error) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	switch {
	case err == nil:
		a.committed = append(a.committed, t)
	case isDeadlock(err):
		a.victims++
	default:
		return err
	}
	return nil
}

// transfers returns those that have committed.
func (a *application) transfers() []accounts.Transfer {
	a.mu.Lock()
	defer a.mu.Unlock()
	return slices.Clone(a.committed)
}

func isDeadlock(err error) bool {
	var postgresErr *pgconn.PgError
	var mysqlErr *mysql.MySQLError
	return errors.As(err, &postgresErr) && postgresErr.Code == "40P01" || errors.As(err, &mysqlErr) && mysqlErr.Number == 1213
}
