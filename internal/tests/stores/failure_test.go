package stores_test

import (
	"context"
	"database/sql/driver"
	"errors"
	"strconv"
	"strings"
	"testing"

	"github.com/pawl/pawl"
)

// seventh is the value of the 7th of 10 records.
const seventh = 6

var errBoom = errors.New("boom")

type panickingValue struct{}

func (panickingValue) Value() (driver.Value, error) { panic("boom") }

// step is part of a handler.
type step = func(context.Context, *env, *tx) error

func queueing(sql string, args ...any) step {
	return func(_ context.Context, e *env, tx *tx) error {
		tx.Queue(e.Rebind(sql), args...)
		return nil
	}
}

func failures(e *env) map[string]step {
	const insert = "INSERT INTO effects (run, n) VALUES (?, ?)"
	cases := map[string]step{
		"handler error":        func(context.Context, *env, *tx) error { return errBoom },
		"panic":                func(context.Context, *env, *tx) error { panic("boom") },
		"constraint":           queueing(insert, "bad", -1),
		"syntax error":         queueing("INSERT INTO effects (run, n) VALUES (?, ?) NONSENSE !", "bad", 1),
		"missing table":        queueing("INSERT INTO absent (n) VALUES (?)", 1),
		"unencodable argument": queueing(insert, "bad", make(chan int)),
		"panicking argument":   queueing(insert, "bad", panickingValue{}),
		"too few arguments":    queueing(insert, "bad"),
		"continuation error": func(_ context.Context, _ *env, tx *tx) error {
			tx.Queue("SELECT 1").Then(func(int64) error { return errBoom })
			return nil
		},
		"scan error": func(_ context.Context, _ *env, tx *tx) error {
			tx.Queue("SELECT 'text'").Scan(new(int))
			return nil
		},
		"error after a native write": func(ctx context.Context, e *env, tx *tx) error {
			return errors.Join(tx.exec(ctx, e.insertSQL(), e.run, 77), errBoom)
		},
	}
	if e.Kind != "mysql" {
		cases["deferred constraint"] = queueing("INSERT INTO effects (run, n, parent) VALUES ('bad', 1, 404)")
	}
	if e.Kind != "sqlite" { // Its driver ignores them.
		cases["too many arguments"] = queueing(insert, "bad", 1, 2)
	}
	return cases
}

// seventhDoes returns a job of ten records that each insert their effect. The
// 7th then goes on to do more.
func seventhDoes(t *testing.T, e *env, more step) *job {
	j := e.job(t, func(ctx context.Context, tx *tx, m message) error {
		if e.insert(tx, m.Value); m.Value == seventh {
			return more(ctx, e, tx)
		}
		return nil
	})
	return j.produce(10)
}

// inBatches makes the job's handler an ApplyBatch.
func (j *job) inBatches(name func(index int, err error) error) *job {
	j.applyBatch = func(ctx context.Context, tx *tx, messages []message) error {
		for i, m := range messages {
			if err := j.apply(ctx, tx, m); err != nil {
				return name(i, err)
			}
		}
		return nil
	}
	return j
}

func unnamed(_ int, err error) error { return err }

func wantOnlySeventhDead(t *testing.T, e *env, j *job) {
	t.Helper()
	j.start(e.pool(t, 2)).finish(seventh)
	e.wantEffects(t, 10, seventh)
}

func onlyTheFailingRecordSpendsAttempts(t *testing.T, e *env) {
	each(t, e, failures(e), func(t *testing.T, e *env, fail step) {
		j := seventhDoes(t, e, fail)
		j.options.Retry.Attempts = 2
		wantOnlySeventhDead(t, e, j)
		if got := j.Counts().Failures; got != 2 {
			t.Errorf("%d failures, want 2", got)
		}
	})
}

func batchHandlerNamesOrHalvesToTheFailingRecord(t *testing.T, e *env) {
	each(t, e, failures(e), func(t *testing.T, e *env, fail step) {
		wantOnlySeventhDead(t, e, seventhDoes(t, e, fail).inBatches(unnamed))
	})
	each(t, e, map[string]int{"FailedAt": 0, "FailedAt out of range": 100}, func(t *testing.T, e *env, offBy int) {
		runs := make(chan struct{}, 100)
		j := seventhDoes(t, e, func(context.Context, *env, *tx) error {
			runs <- struct{}{}
			return errBoom
		})
		wantOnlySeventhDead(t, e, j.inBatches(func(i int, err error) error { return pawl.FailedAt(i+offBy, err) }))
		if searched := len(runs) > 1; searched != (offBy > 0) {
			t.Errorf("the record ran %d times", len(runs))
		}
	})
}

func handlerCannotEndTheTransaction(t *testing.T, e *env) {
	ignoring := func(end func(context.Context, native) error) step {
		return func(ctx context.Context, _ *env, tx *tx) error {
			_ = tx.onNative(func(n native) error { return end(ctx, n) })
			return nil
		}
	}
	cases := map[string]step{
		"Commit":          ignoring(func(_ context.Context, n native) error { return n.commit() }),
		"Rollback":        ignoring(func(_ context.Context, n native) error { return n.rollback() }),
		"native COMMIT":   ignoring(func(ctx context.Context, n native) error { return n.exec(ctx, "/* done */ commit") }),
		"queued COMMIT":   queueing("COMMIT"),
		"queued ROLLBACK": queueing("ROLLBACK"),
	}
	if e.Kind == "mysql" {
		cases["implicit commit"] = queueing("TRUNCATE parents")
	}
	each(t, e, cases, func(t *testing.T, e *env, end step) {
		j := seventhDoes(t, e, end)
		wantOnlySeventhDead(t, e, j)
		if j.AwaitLog("must not commit or roll back"); j.Counts().Fenced > 0 {
			t.Error("half a transaction committed")
		}
	})
}

func logsHoldNoValues(t *testing.T, e *env) {
	const secret = `it's "a' for hunter2`
	cases := map[string]step{
		"duplicate key": func(_ context.Context, e *env, tx *tx) error {
			for range 2 {
				tx.Queue(e.Rebind("INSERT INTO orders (run, id, version, total) VALUES (?, 1, 0, 0)"), secret+e.run[4:])
			}
			return nil
		},
		"syntax":      queueing("INSERT INTO effects (run, n) VALUE S (?, 1)", secret),
		"unencodable": queueing("INSERT INTO effects (run, n) VALUES ('bad', ?)", struct{ Field string }{secret}),
		"scan": func(_ context.Context, e *env, tx *tx) error {
			tx.Queue(e.Rebind("SELECT LOWER(?)"), secret).Scan(new(int))
			return nil
		},
	}
	if e.Kind != "sqlite" { // It stores text in any column.
		cases["wrong type"] = queueing("INSERT INTO effects (run, n) VALUES ('bad', ?)", secret)
	}
	each(t, e, cases, func(t *testing.T, e *env, fail step) {
		j := seventhDoes(t, e, fail)
		wantOnlySeventhDead(t, e, j)
		if j.AwaitLog("offset=" + strconv.Itoa(seventh)); strings.Contains(j.Logs.String(), "hunter2") {
			t.Error("the log holds the value")
		}
	})
}
