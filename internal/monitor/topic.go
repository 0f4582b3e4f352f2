package monitor

import (
	"cmp"
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/pawl/pawl/internal/alarm"
	"github.com/pawl/pawl/internal/group"
	"github.com/pawl/pawl/internal/histogram"
	"github.com/pawl/pawl/internal/sched"
	"github.com/pawl/pawl/internal/store"
	"github.com/pawl/pawl/status"
)

const (
	sampleEvery    = 2 * time.Second
	historySamples = int(10 * time.Minute / sampleEvery)
	stalledAfter   = 30 * time.Second
)

// TopicConfig is what a topic's monitor watches.
type TopicConfig struct {
	Name, DeadLetterTopic string
	TimeLimit             time.Duration
	// Optional topics are of no interest until they exist.
	Optional    bool
	Reading     *group.TopicHealth
	HandlerTime *histogram.Histogram
	Snapshot    func() Snapshot
}

// Snapshot is a topic at one moment.
type Snapshot struct {
	// Partitions lists, in order, those that are assigned or still held.
	Partitions []int32
	Work       sched.Snapshot
	Paused     bool
}

// Counts is what has happened to a topic's records.
type Counts struct {
	Handled, Duplicates, Failures, DeadLetters atomic.Int64
	HookFailures, HooksDropped, Stuck          atomic.Int64
}

// Alarms is what can go wrong in working through them.
type Alarms struct {
	Commit, Breaker, Failure, DeadLetter, Refused, Stuck, Hook, Commands *alarm.Alarm
}

// Topic watches one topic. It is safe for concurrent use.
type Topic struct {
	TopicConfig
	Counts                Counts
	Alarms                Alarms
	CommitTime, BatchSize histogram.Histogram

	mu      sync.Mutex
	lags    map[int32]*lag
	history []status.Sample
	// The events are the counts that are a problem for a while after they move.
	deadLetters, lost, hooks event
}

// NewTopic returns a topic's monitor.
func NewTopic(config TopicConfig, log *slog.Logger) *Topic {
	return &Topic{TopicConfig: config, lags: map[int32]*lag{}, Alarms: Alarms{
		Commit:     alarm.New(log, slog.LevelError, "progress cannot be committed; work is paused and resumes by itself"),
		Breaker:    alarm.New(log, slog.LevelError, "the breaker is open; the topic is paused until a probe succeeds"),
		Failure:    alarm.New(log, slog.LevelWarn, "a record failed"),
		DeadLetter: alarm.New(log, slog.LevelError, "a record was dead-lettered"),
		Refused:    alarm.New(log, slog.LevelError, "Kafka refuses a dead letter; its record waits, and holds up its key"),
		Stuck:      alarm.New(log, slog.LevelError, "a handler is stuck: it ignores its cancelled context, and holds its key"),
		Commands:   alarm.New(log, slog.LevelWarn, "operators' commands cannot be read"),
		Hook:       alarm.New(log, slog.LevelError, "an after-commit hook failed"),
	}}
}

// LoadCounts returns the counts as they are now.
func (t *Topic) LoadCounts() status.Counts {
	c, r := &t.Counts, t.Reading
	return status.Counts{
		Handled: c.Handled.Load(), Duplicates: c.Duplicates.Load(), Failures: c.Failures.Load(), DeadLetters: c.DeadLetters.Load(),
		Fenced: r.Fenced.Load(), Lost: r.Lost.Load(), Truncated: r.Truncated.Load(), Recreated: r.Recreated.Load(),
		HookFailures: c.HookFailures.Load(), HooksDropped: c.HooksDropped.Load(), Stuck: c.Stuck.Load(),
	}
}

// Watch follows the ends of the partitions and keeps the history, until ctx ends.
func (t *Topic) Watch(ctx context.Context, measure func(context.Context) map[int32]group.Measurement) {
	var watching sync.WaitGroup
	defer watching.Wait()
	// A broker that hangs must leave no hole in the history.
	watching.Go(func() {
		for store.Sleep(ctx, sampleEvery) {
			t.sample()
		}
	})
	for store.Sleep(ctx, sampleEvery) {
		measured := measure(ctx)
		t.mu.Lock()
		for id, m := range measured {
			l := cmp.Or(t.lags[id], &lag{})
			l.log, l.committed, t.lags[id] = &m.Log, cmp.Or(m.Committed, l.committed), l
		}
		t.mu.Unlock()
	}
}

func (t *Topic) sample() {
	t.mu.Lock()
	defer t.mu.Unlock()
	snapshot, now := t.Snapshot(), time.Now()
	s := t.view(now, snapshot)
	t.history = append(t.history[max(0, len(t.history)+1-historySamples):], status.Sample{
		Time: now.Truncate(time.Millisecond), Lag: s.Lag,
		Done: s.Counts.Handled + s.Counts.Duplicates + s.Counts.DeadLetters, Failures: s.Counts.Failures,
	})
}

// view is a topic's status, with what its problems are made from.
type view struct {
	status.Topic
	busy                     []busy
	slow                     int
	deadLetters, lost, hooks event
}

func (t *Topic) status() view {
	t.mu.Lock()
	snapshot := t.Snapshot()
	v := t.view(time.Now(), snapshot)
	v.History = append([]status.Sample{}, t.history...)
	t.mu.Unlock()

	v.Records = make([]status.Record, len(v.busy))
	for i, b := range v.busy {
		v.Records[i] = b.withTexts()
	}
	if _, since, cause := t.Alarms.Breaker.State(); cause != nil {
		v.Breaker = status.Breaker{Open: true, Since: since, Cause: errorText(cause)}
	}
	v.TimeLimitSeconds, v.HandlerTime = t.TimeLimit.Seconds(), t.HandlerTime.Seconds()
	v.CommitTime, v.BatchSize = t.CommitTime.Seconds(), t.BatchSize.Snapshot(&histogram.Sizes, 1)
	return v
}

// view runs under the lock, which keeps snapshots in order.
func (t *Topic) view(now time.Time, s Snapshot) view {
	v := view{Topic: status.Topic{Name: t.Name, Counts: t.LoadCounts(), Paused: s.Paused}}
	v.deadLetters = t.deadLetters.note(now, v.Counts.DeadLetters)
	v.lost = t.lost.note(now, v.Counts.Lost+v.Counts.Truncated+v.Counts.Recreated)
	v.hooks = t.hooks.note(now, v.Counts.HookFailures+v.Counts.HooksDropped)
	for _, r := range s.Work.Busy {
		v.add(now, r, recordState(now, r, t.TimeLimit))
	}

	lags := make(map[int32]*lag, len(s.Partitions))
	v.Partitions = make([]status.Partition, 0, len(s.Partitions))
	for _, id := range s.Partitions {
		l := cmp.Or(t.lags[id], &lag{})
		lags[id] = l
		if v.Paused {
			l.moved = now
		}
		p := l.measure(now, id, s.Work.Partitions[id])
		p.Stalled = p.StalledSeconds >= max(stalledAfter, t.TimeLimit/2).Seconds()
		v.Partitions = append(v.Partitions, p)
		v.Lag, v.LagSeconds, v.BufferedBytes = v.Lag+p.Lag, max(v.LagSeconds, p.LagSeconds), v.BufferedBytes+int64(p.BufferedBytes)
	}
	t.lags = lags
	return v
}
