package engine

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/pawl/pawl/internal/kafka"
	"github.com/pawl/pawl/internal/store"
)

const (
	topicEvery = 2 * time.Second
	pauseTick  = 50 * time.Millisecond
	sweepEvery = 2 * time.Second
	sweepKeys  = 2000
)

// watchTopic reports a topic that is missing, and notices one that has been
// created, recreated or given more partitions.
func (t *topic) watchTopic(ctx context.Context) {
	client := t.engine.member.client
	var known kafka.Topic
	if t.replaysFor == nil {
		known = t.first
	}
	for first := true; first || store.Sleep(ctx, topicEvery); first = false {
		described, leaders, err := kafka.Locate(ctx, client, t.name)
		if t.engine.member.stopping.Load() {
			return
		}
		if t.replaysFor == nil {
			t.alarms.missing.Set(ctx, err)
		}
		if err != nil {
			continue
		}
		// A broker that has left the cluster for good is never connected to again.
		t.engine.member.brokerAlarm.Clear()
		t.fetcher.forgive()
		t.reportLeaderless(leaders)
		if described == known {
			continue
		}
		t.retake(func(tenure *tenure) bool { return tenure.topicID != described.ID })
		if known != (kafka.Topic{}) && known.ID != described.ID {
			client.PurgeTopicsFromClient(t.name)
		}
		client.AddConsumeTopics(t.name)
		client.ForceMetadataRefresh()
		known = described
	}
}

// reportLeaderless speaks for the fetching client, which waits in silence.
func (t *topic) reportLeaderless(leaders kafka.Leaders) {
	if orphans := leaders.Split(slices.Sorted(maps.Keys(leaders)))[kafka.NoLeader]; len(orphans) > 0 {
		t.alarms.leaderless.Raise(fmt.Errorf("partitions %v", orphans))
	} else {
		t.alarms.leaderless.Clear()
	}
}

// watchPauses measures how long the whole process stands still, and gives each
// topic an event often enough that only a pause leaves it without one.
func (e *Engine) watchPauses(ctx context.Context) {
	for last, tick := time.Now(), 1; store.Sleep(ctx, pauseTick); last, tick = time.Now(), tick+1 {
		if e.pauses.Time(time.Since(last) - pauseTick); tick%4 == 0 {
			for _, t := range e.topics {
				t.update(func(time.Time) {})
			}
		}
	}
}

// noticePause runs under the lock, before any work is started. After a pause
// that may have cost the process its membership, it must not start calls from
// buffers that another owner has already worked through.
func (t *topic) noticePause(now time.Time) {
	pause := now.Sub(t.awake)
	if t.awake = now; pause < t.engine.member.expelledAfter || len(t.tenures) == 0 {
		return
	}
	t.log.Warn("the process was paused for so long that the group may have expelled it; taking its partitions over again", "pause", pause)
	for _, tenure := range t.tenures {
		t.core.Lose(tenure.Partition)
	}
}

// sweepInbox removes expired keys in small statements. It rests for as long as
// each one took, so that a million keys expiring at once stall nothing.
func (e *Engine) sweepInbox(ctx context.Context) {
	if !slices.ContainsFunc(e.topics, func(t *topic) bool { return t.HasInbox }) {
		return
	}
	lease := e.config.Store.Lease("inbox")
	defer lease.Release(ctx)
	for rest := time.Duration(0); store.Sleep(ctx, rest); {
		start, swept := time.Now(), 0
		leading, err := lease.Hold(ctx)
		if leading {
			swept, err = e.config.Store.Sweep(ctx, sweepKeys)
		}
		e.sweepAlarm.Set(ctx, err)
		if rest = sweepEvery; swept == sweepKeys {
			rest = time.Since(start)
		}
	}
}
