package engine

import (
	"context"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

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
	for first := true; first || store.Sleep(ctx, topicEvery); first = false {
		described, err := kafka.Describe(ctx, client, t.name, false)
		if t.engine.member.stopping.Load() {
			return
		}
		if t.replaysFor == nil {
			t.alarms.missing.Set(ctx, err)
		}
		if err != nil || described == known {
			continue
		}
		if t.replaysFor != nil {
			client.AddConsumeTopics(t.name)
		}
		if !first {
			t.retake(func(tenure *tenure) bool { return tenure.topicID != described.ID })
			if known != (kafka.Topic{}) && known.ID != described.ID {
				client.PurgeTopicsFromClient(t.name)
				client.AddConsumeTopics(t.name)
			}
			client.ForceMetadataRefresh()
		}
		known = described
	}
}

// watchPauses notices that the whole process has stood still. After a pause
// that may have cost it its membership, it must not start calls from buffers
// that another owner has already worked through.
func (e *Engine) watchPauses(ctx context.Context) {
	expelledAfter := e.member.duration(kgo.SessionTimeout) - e.member.duration(kgo.HeartbeatInterval)
	for last := time.Now(); store.Sleep(ctx, pauseTick); last = time.Now() {
		pause := time.Since(last) - pauseTick
		if e.pauses.Time(pause); pause >= max(expelledAfter, time.Second) {
			e.config.Log.Warn("the process was paused for so long that the group may have expelled it; taking its partitions over again", "pause", pause)
			for _, t := range e.topics {
				t.retake(func(*tenure) bool { return true })
			}
		}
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
