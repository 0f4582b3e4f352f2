package stores_test

import (
	"context"
	"errors"
	"fmt"
	"testing"

	"github.com/jackc/pgx/v5"
)

func wantAllApplied(t *testing.T, e *env, j *job) {
	t.Helper()
	j.start(e.pool(t, 2)).finish()
	e.wantEffects(t, j.Produced)
}

func rowsLeftOpenAreClosed(t *testing.T, e *env) {
	const query = "SELECT 1 UNION ALL SELECT 2"
	each(t, e, map[string]func(context.Context, native) error{
		"rows": func(ctx context.Context, n native) error {
			_, err := n.query(ctx, query)
			return err
		},
		"row": func(ctx context.Context, n native) error {
			n.row(ctx, query)
			return nil
		},
	}, func(t *testing.T, e *env, open func(context.Context, native) error) {
		j := seventhDoes(t, e, func(ctx context.Context, _ *env, tx *tx) error {
			return tx.onNative(func(n native) error { return open(ctx, n) })
		})
		if wantAllApplied(t, e, j); j.Counts().Failures > 0 {
			t.Errorf("%d failures", j.Counts().Failures)
		}
	})
}

func nativeTransactionIsDeadAfterItsHandler(t *testing.T, e *env) {
	kept := make(chan native, 100)
	wantAllApplied(t, e, seventhDoes(t, e, func(_ context.Context, _ *env, tx *tx) error {
		n, err := tx.native()
		kept <- n
		return err
	}))
	if err := (<-kept).exec(t.Context(), e.insertSQL(), e.run, 77); err == nil {
		t.Error("a kept transaction still writes")
	}
}

func nativeFlushesTheQueue(t *testing.T, e *env) {
	j := e.job(t, func(ctx context.Context, tx *tx, m message) error {
		e.insert(tx, m.Value)
		return tx.onNative(func(n native) error {
			var seen int
			err := n.row(ctx, e.Rebind("SELECT COUNT(*) FROM effects WHERE run = ?"), e.run).Scan(&seen)
			if err == nil && seen != m.Value+1 {
				err = fmt.Errorf("record %d sees %d effects", m.Value, seen)
			}
			return err
		})
	})
	wantAllApplied(t, e, j.produceKeyed(10, func(int) string { return "one key" }))
}

func savepointUndoesPartOfAHandler(t *testing.T, e *env) {
	wantAllApplied(t, e, seventhDoes(t, e, func(ctx context.Context, e *env, tx *tx) error {
		return tx.onNative(func(n native) error {
			if n.pgx != nil {
				_ = pgx.BeginFunc(ctx, n.pgx, func(nested pgx.Tx) error {
					_, err := nested.Exec(ctx, e.insertSQL(), e.run, -1)
					return err
				})
			}
			return errors.Join(n.exec(ctx, "SAVEPOINT s"), n.exec(ctx, e.insertSQL(), e.run, 77), n.exec(ctx, "ROLLBACK TO SAVEPOINT s"))
		})
	}))
}

func copyCommitsWithProgress(t *testing.T, e *env) {
	j := e.job(t, nil).produce(10)
	j.applyBatch = func(ctx context.Context, tx *tx, messages []message) error {
		return tx.onNative(func(n native) error {
			_, err := n.pgx.CopyFrom(ctx, pgx.Identifier{"effects"}, []string{"run", "n"}, pgx.CopyFromSlice(len(messages), func(i int) ([]any, error) {
				if messages[i].Value == seventh {
					return []any{e.run, -1}, nil
				}
				return []any{e.run, messages[i].Value}, nil
			}))
			return err
		})
	}
	wantOnlySeventhDead(t, e, j)
}
