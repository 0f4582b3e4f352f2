package engine

import (
	"cmp"
	"context"
	"time"

	"github.com/pawl/pawl/internal/kafka"
	"github.com/pawl/pawl/internal/progress"
	"github.com/pawl/pawl/internal/store"
)

const mirrorEvery = 500 * time.Millisecond

func (m *member) mirrorUntil(ctx context.Context) {
	for store.Sleep(ctx, mirrorEvery) {
		var failure error
		for _, t := range m.engine.topics {
			failure = cmp.Or(m.mirror(ctx, t, t.currentTenures), failure)
		}
		if !kafka.IsRebalancing(failure) {
			m.mirrorAlarm.Set(ctx, failure)
		}
		// The client queues each error of the group for a poll, without limit.
		m.client.PollFetches(nil) //nolint:staticcheck // nil means without waiting
	}
}

// mirror commits the watermarks that the store holds and Kafka does not. which
// runs under the topic's lock. With no store, the batch itself is the commit.
func (m *member) mirror(ctx context.Context, t *topic, which func() []*tenure) error {
	if m.engine.config.Store == nil {
		return nil
	}
	select {
	case t.mirroring <- struct{}{}:
		defer func() { <-t.mirroring }()
	case <-ctx.Done():
		return ctx.Err()
	}
	commits := map[int32]progress.Commit{}
	t.mu.Lock()
	tenures := which()
	for _, tenure := range tenures {
		if held, stored := tenure.Progress(); stored && !tenure.fenced && held.Watermark != tenure.mirrored {
			commits[tenure.ID] = progress.Commit{Progress: progress.At(held.Watermark), HasStore: true, TopicID: tenure.topicID}
		}
	}
	t.mu.Unlock()
	if len(commits) == 0 {
		return nil
	}
	if err := m.commit(ctx, t.name, commits); err != nil {
		return err
	}
	for _, tenure := range tenures {
		if commit, sent := commits[tenure.ID]; sent {
			tenure.mirrored = commit.Watermark
		}
	}
	return nil
}

func (m *member) commit(ctx context.Context, topic string, commits map[int32]progress.Commit) error {
	start := time.Now()
	err := kafka.Commit(ctx, m.client, m.membership(), topic, commits)
	m.commitTime.Time(time.Since(start))
	if err != nil && !kafka.IsRebalancing(err) && ctx.Err() == nil {
		m.commitFailures.Add(1)
	}
	return err
}
