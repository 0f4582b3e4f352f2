package group

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/pawl/pawl/internal/kafka"
	"github.com/pawl/pawl/internal/progress"
	"github.com/pawl/pawl/internal/store"
)

const topicEvery = 2 * time.Second

// watch reports a topic that is missing, and notices one that has been created,
// recreated or given more partitions.
func (t *Topic) watch(ctx context.Context) {
	client := t.member.client
	var known kafka.Topic
	if !t.Optional {
		known = t.first
	}
	for first := true; first || store.Sleep(ctx, topicEvery); first = false {
		described, leaders, err := kafka.Locate(ctx, client, t.Name)
		if t.member.stopping.Load() {
			return
		}
		if !t.Optional {
			t.Health.Missing.Set(ctx, err)
		}
		if err != nil {
			continue
		}
		// A broker that has left the cluster for good is never connected to again.
		t.member.Health.Broker.Clear()
		t.fetcher.clearAlarmIfQuiet()
		t.reportLeaderless(leaders)
		if described == known {
			continue
		}
		t.retake(func(tenure *Tenure) bool { return tenure.TopicID != described.ID })
		if known != (kafka.Topic{}) && known.ID != described.ID {
			client.PurgeTopicsFromClient(t.Name)
		}
		client.AddConsumeTopics(t.Name)
		client.ForceMetadataRefresh()
		known = described
	}
}

// reportLeaderless speaks for the fetching client, which waits in silence.
func (t *Topic) reportLeaderless(leaders kafka.Leaders) {
	if orphans := leaders.Split(slices.Sorted(maps.Keys(leaders)))[kafka.NoLeader]; len(orphans) > 0 {
		t.Health.Leaderless.Raise(fmt.Errorf("partitions %v", orphans))
	} else {
		t.Health.Leaderless.Clear()
	}
}

// Measurement is what Kafka says of a partition.
type Measurement struct {
	Log kafka.Log
	// Committed is where the group would start. It is nil unless a partition is
	// still waiting for its takeover.
	Committed *progress.Progress
}

// Measure asks Kafka about the member's partitions, and leaves out those for which
// it gets no answer. Fetches would not do: a consumer that cannot work stops
// fetching just when its lag matters.
func (t *Topic) Measure(ctx context.Context) map[int32]Measurement {
	t.mu.Lock()
	partitions := t.partitions()
	waiting := len(t.liveTenures()) < len(partitions)
	t.mu.Unlock()
	if len(partitions) == 0 {
		return nil
	}
	measured := map[int32]Measurement{}
	for id, log := range kafka.Logs(ctx, t.member.client, t.Name, partitions) {
		if log.Err == nil {
			measured[id] = Measurement{Log: log}
		}
	}
	if !waiting {
		return measured
	}
	commits, err := kafka.Commits(ctx, t.member.client, t.member.config.Group, t.Name)
	for id, m := range measured {
		switch commit, found := commits[id]; {
		case err != nil || commit.Err != nil:
		case found && commit.At >= 0:
			m.Committed = new(progress.At(commit.At))
		case !t.isNew || int(id) >= t.first.Partitions:
			m.Committed = new(progress.At(m.Log.Start))
		default:
			m.Committed = new(progress.At(m.Log.End))
		}
		measured[id] = m
	}
	return measured
}
