package batches_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/testkit/testenv"
)

// reference runs records without pawl, each in its own transaction, on a
// database of its own.
type reference struct {
	db   *testenv.Database
	pool *sql.DB
	// workers is how many programs may use it at once.
	workers int
}

func newReference(t *testing.T, d driver, programs []*program) *reference {
	r := &reference{db: d.create(t), workers: 4}
	createTables(t, r.db, programs)
	// Nothing here has to be durable. MySQL must count the rows that an update
	// matches, as pawl does, and isolate as pawl does.
	options := map[string]string{
		"postgres": "synchronous_commit=off",
		"mysql":    "clientFoundRows=true&interpolateParams=true&transaction_isolation=%27READ-COMMITTED%27",
		"sqlite":   "_pragma=synchronous(OFF)",
	}[r.db.Kind]
	separator := "?"
	if strings.Contains(r.db.URL, "?") {
		separator = "&"
	}
	if r.db.Kind == "sqlite" {
		r.workers = 1
	}
	r.pool = testenv.Open(t, r.db.URL+separator+options)
	r.pool.SetMaxIdleConns(r.workers)
	return r
}

// outcome is what a record did in a transaction of its own.
type outcome struct {
	published []string
	// failure is nil if the record succeeded.
	failure error
}

// run runs record n, and commits it if it succeeds and keep is set. The error is
// for what no program is meant to cause.
func (r *reference) run(p *program, n int, keep bool) (outcome, error) {
	for {
		published, err := r.transact(p, n, keep)
		switch {
		case err == nil:
			return outcome{published: published}, nil
		case isIntended(err):
			return outcome{failure: err}, nil
		case !strings.Contains(err.Error(), "Deadlock found"):
			// That one is MySQL's, whose programs can meet in the gaps of an index.
			return outcome{}, fmt.Errorf("record %d on the reference: %w", n, err)
		}
	}
}

var errOrphan = errors.New("a deferred foreign key is violated")

func isIntended(err error) bool {
	text := strings.ToLower(err.Error())
	for _, cause := range []string{"check constraint", "unique constraint", "duplicate entry", "converting null"} {
		if strings.Contains(text, cause) {
			return true
		}
	}
	return errors.Is(err, errDecided) || errors.Is(err, errOrphan)
}

func (r *reference) transact(p *program, n int, keep bool) (published []string, err error) {
	ctx := context.Background()
	tx, err := r.pool.BeginTx(ctx, nil)
	if err != nil {
		return nil, err
	}
	defer func() {
		_ = tx.Rollback()
		if cause := recover(); cause != nil {
			if err, _ = cause.(error); !errors.Is(err, errDecided) {
				panic(cause)
			}
		}
	}()
	d := &direct{conn: connection{onSQL(ctx, tx), r.db.Rebind}, publish: func(_, value string) error {
		published = append(published, value)
		return nil
	}}
	if err := d.run(p.handle, n); err != nil {
		return nil, err
	}
	if p.deferred {
		// COMMIT would tell, but a record that is only tried must not commit.
		const orphans = `SELECT 1 FROM children c WHERE program = ?
			AND NOT EXISTS (SELECT 1 FROM parents p WHERE p.program = c.program AND p.id = c.parent)`
		if _, err := d.conn.run(orphans, []any{p.seed}, func(pawl.Row) error { return errOrphan }); err != nil {
			return nil, err
		}
	}
	if keep {
		err = tx.Commit()
	}
	return published, err
}
