package exec_test

import (
	"context"
	"errors"
	"runtime"
	"testing"
	"testing/synctest"
	"time"

	"github.com/pawl/pawl/internal/exec"
	"github.com/pawl/pawl/internal/policy"
	"github.com/pawl/pawl/internal/record"
	"github.com/pawl/pawl/internal/store"
)

type lenient struct{ store.Driver }

func (lenient) Ends(string) bool           { return false }
func (lenient) Classify(error) store.Class { return store.Other }
func (lenient) Redact(err error) string    { return err.Error() }

func call(t *testing.T, handler func(context.Context, *exec.Writes) error) (*exec.Call, *policy.Failure) {
	runner := &exec.Runner{Store: &store.Store{Driver: lenient{}}, CallTimeout: time.Minute, Handler: exec.Handler{
		Decode: func(context.Context, *exec.Message) error { return nil },
		Call:   func(ctx context.Context, w *exec.Writes, _ *exec.Message) error { return handler(ctx, w) },
	}}
	c, returned := exec.NewCall(&record.Record{}, 1), make(chan *policy.Failure, 1)
	go runner.RunCall(t.Context(), c, func(failure *policy.Failure) { returned <- failure })
	return c, <-returned
}

type brokenError struct{ text string }

func (e *brokenError) Error() string { return e.text }

func TestEveryEndOfACallIsReported(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for name, handler := range map[string]func(context.Context, *exec.Writes) error{
			"panic":            func(context.Context, *exec.Writes) error { panic("boom") },
			"Goexit":           func(context.Context, *exec.Writes) error { runtime.Goexit(); return nil },
			"unreadable error": func(context.Context, *exec.Writes) error { return (*brokenError)(nil) },
			"time limit":       func(ctx context.Context, _ *exec.Writes) error { <-ctx.Done(); return ctx.Err() },
		} {
			_, failure := call(t, handler)
			if failure == nil || failure.Kind != policy.Ordinary || errors.Is(failure.Err, policy.ErrTimeLimit) != (name == "time limit") {
				t.Errorf("%s: %+v", name, failure)
			}
		}
	})
}

func TestResetUndoesACallsScansAndContinuations(t *testing.T) {
	balance := -1
	c, _ := call(t, func(_ context.Context, w *exec.Writes) error {
		s := w.Queue("read", nil)
		s.Scan([]any{&balance})
		s.Then(func(int64) error { w.Queue("write", nil); return nil })
		return nil
	})
	w := &c.Writes
	if !answer(w.Statements[0], 100, 200) || !w.IsDue() || w.Continue() != nil || balance != 100 || len(w.Statements) != 2 {
		t.Fatalf("the balance is %d, with %d statements", balance, len(w.Statements))
	}
	if !w.Reset() || balance != -1 || len(w.Statements) != 1 || w.IsComplete() || w.HasSeen() {
		t.Errorf("after Reset the balance is %d, with %d statements", balance, len(w.Statements))
	}
}

func TestResetRefusesOnceAReaderHasHadRows(t *testing.T) {
	c, _ := call(t, func(_ context.Context, w *exec.Writes) error {
		w.Queue("read", nil).Each(func(store.Row) error { return nil })
		return nil
	})
	if w := &c.Writes; w.CanForget() || !w.Reset() || !answer(w.Statements[0], 1) || w.Reset() {
		t.Error("Reset does not depend on whether the reader has run")
	}
}
