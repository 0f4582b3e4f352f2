package rig

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/pawl/pawl"
)

// Run is one run of a handler.
type Run struct {
	Topic, Key, IdempotencyKey string
	Value, Attempt             int
	Began, Ended               time.Time
	Succeeded                  bool
}

// Journal records the runs of handlers. The zero value is ready.
type Journal struct {
	mu   sync.Mutex
	runs []Run
}

// Recording returns a handler that calls handle and records the run.
func (j *Journal) Recording(handle Handler[int]) Handler[int] {
	return func(ctx context.Context, w *pawl.Writes, m pawl.Message[int]) error {
		i, succeeded := j.Begin(m), false
		// A handler may panic or end its goroutine.
		defer func() {
			j.mu.Lock()
			defer j.mu.Unlock()
			j.runs[i].Ended, j.runs[i].Succeeded = time.Now(), succeeded
		}()
		err := handle(ctx, w, m)
		succeeded = err == nil
		return err
	}
}

// Begin records that a run has begun, and returns its index in All.
func (j *Journal) Begin(m pawl.Message[int]) int {
	r := Run{Topic: m.Topic, Key: string(m.Key), IdempotencyKey: m.IdempotencyKey(), Value: m.Value, Attempt: m.Attempt, Began: time.Now()}
	j.mu.Lock()
	defer j.mu.Unlock()
	j.runs = append(j.runs, r)
	return len(j.runs) - 1
}

// All returns the runs in the order in which they began.
func (j *Journal) All() []Run {
	j.mu.Lock()
	defer j.mu.Unlock()
	return slices.Clone(j.runs)
}

// Of returns the runs of one record.
func (j *Journal) Of(key string, value int) []Run {
	return slices.DeleteFunc(j.All(), func(r Run) bool { return r.Key != key || r.Value != value })
}

// CheckKeyOrder checks that no record of a Series began before the one ahead of
// it had succeeded.
func (j *Journal) CheckKeyOrder(t testing.TB) {
	t.Helper()
	succeeded := map[string]time.Time{}
	for _, r := range j.All() {
		if ahead, ok := succeeded[fmt.Sprint(r.Topic, r.Key, " ", r.Value-1)]; r.Value > 0 && (!ok || ahead.After(r.Began)) {
			t.Fatalf("record %d of key %s began before the one ahead of it had succeeded", r.Value, r.Key)
		}
		if name := fmt.Sprint(r.Topic, r.Key, " ", r.Value); r.Succeeded && succeeded[name].IsZero() {
			succeeded[name] = r.Ended
		}
	}
}
