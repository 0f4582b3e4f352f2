package engine

import (
	"context"
	"time"

	"github.com/pawl/pawl/internal/store"
	"github.com/pawl/pawl/status"
)

// watchOutbox measures the outbox. That scans it, so a deep one is measured less often.
func (e *Engine) watchOutbox(ctx context.Context) {
	for rest := time.Duration(0); e.config.Store != nil && store.Sleep(ctx, rest); {
		start := time.Now()
		backlog, err := e.config.Store.Backlog(ctx)
		if rest = lagEvery; err != nil {
			// The topics report a database that is down.
			continue
		}
		rest = max(rest, min(20*time.Since(start), 30*time.Second))
		e.outbox.Store(&status.Outbox{Waiting: backlog.Waiting, Held: backlog.Held, AgeSeconds: backlog.Age.Seconds(), Measured: time.Now()})
	}
}

func (e *Engine) outboxStatus() *status.Outbox {
	if e.outbox.Load() == nil {
		return nil
	}
	outbox := *e.outbox.Load()
	if e.relay != nil {
		outbox.Sent, outbox.Refused = e.relay.Sent.Load(), e.relay.Refused.Load()
	}
	return &outbox
}
