package engine

import (
	"context"
	"slices"
	"time"

	"github.com/pawl/pawl/internal/store"
)

const (
	pauseTick  = 50 * time.Millisecond
	awakeEvery = 200 * time.Millisecond
	sweepEvery = 2 * time.Second
	sweepKeys  = 2000
)

// watchPauses measures how long the whole process stands still.
func (e *Engine) watchPauses(ctx context.Context) {
	for last := time.Now(); store.Sleep(ctx, pauseTick); last = time.Now() {
		e.monitor.Pauses.Time(time.Since(last) - pauseTick)
	}
}

// stayAwake gives the topic an event often enough that only a pause leaves it without one.
func (t *topic) stayAwake() {
	for store.Sleep(t.ctx, awakeEvery) {
		t.update(func(time.Time) {})
	}
}

// sweepInbox removes expired keys in small statements. It rests for as long as
// each one took, so that a million keys expiring at once stall nothing.
func (e *Engine) sweepInbox(ctx context.Context) {
	for !slices.ContainsFunc(*e.topics.Load(), func(t *topic) bool { return t.InboxKeep > 0 }) {
		if !store.Sleep(ctx, sweepEvery) {
			return
		}
	}
	lease := e.config.Store.Lease("inbox")
	defer lease.Release(ctx)
	for rest := time.Duration(0); store.Sleep(ctx, rest); {
		start, swept := time.Now(), 0
		leading, err := lease.Hold(ctx)
		if leading {
			swept, err = e.config.Store.Sweep(ctx, sweepKeys)
		}
		e.monitor.SweepAlarm.Set(ctx, err)
		rest = sweepEvery
		if swept == sweepKeys {
			rest = time.Since(start)
		}
	}
}
