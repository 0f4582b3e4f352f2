package engine

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/pawl/pawl/internal/kafka"
	"github.com/pawl/pawl/internal/progress"
	"github.com/pawl/pawl/internal/store"
	"github.com/pawl/pawl/status"
)

const (
	lagEvery       = 2 * time.Second
	historySamples = int(10 * time.Minute / lagEvery)
)

// watched is what a topic's status remembers from one look to the next.
type watched struct {
	partitions map[int32]*lag
	history    []status.Sample
	// The events are the counts that are a problem for a while after they move.
	deadLetters, lost, hooks event
}

// lag follows one partition for as long as it is this member's.
type lag struct {
	// log is nil until Kafka has answered.
	log *kafka.Log
	// committed is the group's commit. It stands in for the store's progress
	// until the partition is taken over, and is nil until Kafka has answered.
	committed *progress.Progress

	// watermark and end are those of the last look.
	watermark, end int64
	// moved is when the watermark last moved or had nothing to move over, and
	// behind is the time of the oldest undone record.
	moved, behind time.Time
}

// watchLag follows the ends of this member's partitions. It asks Kafka itself,
// since a consumer that cannot work stops fetching just when its lag matters.
func (t *topic) watchLag(ctx context.Context) {
	var watching sync.WaitGroup
	defer watching.Wait()
	// A broker that hangs must leave no hole in the history.
	watching.Go(func() {
		for store.Sleep(ctx, lagEvery) {
			t.sample()
		}
	})
	for store.Sleep(ctx, lagEvery) {
		t.measureLogs(ctx)
	}
}

func (t *topic) sample() {
	t.mu.Lock()
	defer t.mu.Unlock()
	now, w := time.Now(), &t.watched
	s := t.look(now).Topic
	w.history = append(w.history[max(0, len(w.history)+1-historySamples):], status.Sample{
		Time: now.Truncate(time.Millisecond), Lag: s.Lag,
		Done: s.Counts.Handled + s.Counts.Duplicates + s.Counts.DeadLetters, Failures: s.Counts.Failures,
	})
}

func (t *topic) measureLogs(ctx context.Context) {
	t.mu.Lock()
	lags := maps.Clone(t.lags())
	waiting := len(t.tenures) < len(lags)
	t.mu.Unlock()
	if len(lags) == 0 {
		return
	}
	client := t.engine.member.client
	logs := kafka.Logs(ctx, client, t.name, slices.Collect(maps.Keys(lags)))
	t.mu.Lock()
	for id, log := range logs {
		if log.Err == nil {
			lags[id].log = &log
		}
	}
	t.mu.Unlock()
	if !waiting {
		return
	}

	commits, err := kafka.Commits(ctx, client, t.engine.config.Group, t.name)
	t.mu.Lock()
	defer t.mu.Unlock()
	for id, l := range lags {
		switch commit, found := commits[id]; {
		case err != nil || commit.Err != nil || l.log == nil:
		case found && commit.At >= 0:
			l.committed = new(progress.At(commit.At))
		case !t.isNew || int(id) >= t.first.Partitions:
			l.committed = new(progress.At(l.log.Start))
		default:
			l.committed = new(progress.At(l.log.End))
		}
	}
}

// lags returns an entry for each partition that is assigned or still held.
func (t *topic) lags() map[int32]*lag {
	w := &t.watched
	current := make(map[int32]*lag, len(t.assignments))
	for _, id := range t.partitions() {
		if w.partitions[id] != nil {
			current[id] = w.partitions[id]
		} else {
			current[id] = &lag{}
		}
	}
	w.partitions = current
	return current
}

// look measures the partition. tenure is nil if it has not been taken over, and
// oldest is zero if none of its records is in memory.
func (l *lag) look(now time.Time, id int32, tenure *tenure, oldest time.Time) status.Partition {
	p := status.Partition{ID: id, State: status.Assigned, Watermark: -1, End: -1}
	taken := l.committed
	if tenure != nil {
		taken = new(tenure.Taken())
		p.State, p.Watermark, p.End = partitionState(tenure), tenure.Watermark(), taken.End()
		p.Buffered, p.BufferedBytes = tenure.Buffered()
		l.committed = new(progress.At(p.Watermark))
	} else if taken != nil {
		p.Watermark = taken.Watermark
	}
	if p.Lag = int64(p.Buffered); l.log != nil && taken != nil {
		p.End, p.Expired = max(p.End, l.log.End), taken.PendingBelow(l.log.Start)
		p.Lag += taken.PendingBelow(l.log.End) - p.Expired
	}

	// All that the last look saw is done, so whatever waits has come since.
	caughtUp := p.Lag == 0 || p.Watermark >= l.end || l.behind.IsZero()
	if caughtUp || p.Watermark != l.watermark {
		l.moved = now
	}
	if caughtUp {
		l.behind = now
	}
	// Kafka's timestamp for none is -1, and a producer's clock may run ahead.
	if oldest.Unix() > 0 && oldest.Before(now) {
		l.behind = oldest
	}
	l.watermark, l.end = p.Watermark, p.End
	p.StalledSeconds = seconds(now, l.moved)
	p.LagSeconds = seconds(now, l.behind)
	return p
}

func partitionState(tenure *tenure) status.PartitionState {
	switch {
	case tenure.Draining():
		return status.Leaving
	case tenure.Full():
		return status.Full
	}
	return status.Active
}

// seconds is 0 for a time that is to come, or missing: Kafka's is then -1.
func seconds(now, since time.Time) float64 {
	if since.Unix() <= 0 {
		return 0
	}
	return float64(max(0, now.Sub(since).Milliseconds())) / 1000
}
