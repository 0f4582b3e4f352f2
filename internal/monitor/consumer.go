// Package monitor turns counts, alarms and snapshots into a consumer's status. It
// waits for no server when it is asked, and changes nothing that it watches.
package monitor

import (
	"context"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/pawl/pawl/internal/alarm"
	"github.com/pawl/pawl/internal/group"
	"github.com/pawl/pawl/internal/histogram"
	"github.com/pawl/pawl/internal/outbox"
	"github.com/pawl/pawl/internal/store"
	"github.com/pawl/pawl/status"
)

// Consumer watches what does not belong to one topic. It is safe for concurrent use.
type Consumer struct {
	Group  string
	Member *group.Health
	// Relay is nil if this process runs none.
	Relay                  *outbox.Relay
	StoreAlarm, SweepAlarm *alarm.Alarm
	// Pauses counts how late the process has woken from short sleeps.
	Pauses histogram.Histogram

	phase atomic.Pointer[status.Phase]
	// outbox is its latest measurement.
	outbox atomic.Pointer[status.Outbox]
}

// NewConsumer returns the monitor of a consumer that is starting.
func NewConsumer(name string, member *group.Health, relay *outbox.Relay, log *slog.Logger) *Consumer {
	c := &Consumer{
		Group: name, Member: member, Relay: relay,
		StoreAlarm: alarm.New(log, slog.LevelError, "the database cannot be opened"),
		SweepAlarm: alarm.New(log, slog.LevelWarn, "expired inbox keys cannot be removed"),
	}
	c.SetPhase(status.Starting)
	return c
}

// SetPhase says where the consumer stands in its life.
func (c *Consumer) SetPhase(phase status.Phase) { c.phase.Store(&phase) }

// Status returns the status. refusal is why the consumer will never run, if there
// is such a reason.
func (c *Consumer) Status(topics []*Topic, refusal error) status.Consumer {
	s := status.Consumer{
		Group: c.Group, Time: time.Now(), Phase: *c.phase.Load(), Topics: []status.Topic{}, Outbox: c.outboxStatus(),
		Rebalances: c.Member.Rebalances.Load(), OffsetCommitFailures: c.Member.CommitFailures.Load(),
		OffsetCommitTime: c.Member.CommitTime.Seconds(), ProcessPauses: c.Pauses.Seconds(),
	}
	if refusal != nil {
		s.Phase = status.Stopped
	}
	found := c.problems(&s)
	for _, t := range topics {
		v := t.status()
		found = append(found, t.problems(s.Time, &v)...)
		if !t.Optional || len(v.Partitions) > 0 || v.Counts != (status.Counts{}) {
			s.Topics = append(s.Topics, v.Topic)
		}
	}
	judge(&s, found, refusal)
	return s
}

// WatchOutbox measures the outbox until ctx ends. That scans it, so a deep one is
// measured less often.
func (c *Consumer) WatchOutbox(ctx context.Context, s *store.Store) {
	for rest := time.Duration(0); store.Sleep(ctx, rest); {
		start := time.Now()
		backlog, err := s.Backlog(ctx)
		rest = sampleEvery
		if err != nil {
			// The topics report a database that is down.
			continue
		}
		rest = max(rest, min(20*time.Since(start), 30*time.Second))
		c.outbox.Store(&status.Outbox{Waiting: backlog.Waiting, Held: backlog.Held, AgeSeconds: backlog.Age.Seconds(), Measured: time.Now()})
	}
}

func (c *Consumer) outboxStatus() *status.Outbox {
	if c.outbox.Load() == nil {
		return nil
	}
	outbox := *c.outbox.Load()
	if c.Relay != nil {
		outbox.Sent, outbox.Refused = c.Relay.Sent.Load(), c.Relay.Refused.Load()
	}
	return &outbox
}
