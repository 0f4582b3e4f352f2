package group

import (
	"cmp"
	"context"
	"time"

	"github.com/pawl/pawl/internal/kafka"
	"github.com/pawl/pawl/internal/progress"
	"github.com/pawl/pawl/internal/store"
)

const mirrorEvery = 500 * time.Millisecond

func (m *Member) mirrorUntil(ctx context.Context) {
	for store.Sleep(ctx, mirrorEvery) {
		var failure error
		for _, t := range m.currentTopics() {
			failure = cmp.Or(m.mirror(ctx, t, t.liveTenures), failure)
		}
		if !kafka.IsRebalancing(failure) {
			m.Health.Mirror.Set(ctx, failure)
		}
		// The client queues each error of the group for a poll, without limit.
		m.client.PollFetches(nil) //nolint:staticcheck // nil means without waiting
	}
}

// mirror commits the watermarks that the store holds and Kafka does not. which
// runs under the topic's lock. With no store, the batch itself is the commit.
func (m *Member) mirror(ctx context.Context, t *Topic, which func() []*Tenure) error {
	if m.config.Store == nil {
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
		if held := tenure.stored.Load(); held != nil && !tenure.fenced.Load() && held.Watermark != tenure.mirrored {
			commits[tenure.ID] = progress.Commit{Progress: progress.At(held.Watermark), HasStore: true, TopicID: tenure.TopicID}
		}
	}
	t.mu.Unlock()
	if len(commits) == 0 {
		return nil
	}
	if err := t.Commit(ctx, commits); err != nil {
		return err
	}
	for _, tenure := range tenures {
		if commit, sent := commits[tenure.ID]; sent {
			tenure.mirrored = commit.Watermark
		}
	}
	return nil
}

// Commit commits offsets for the group.
func (t *Topic) Commit(ctx context.Context, commits map[int32]progress.Commit) error {
	m, start := t.member, time.Now()
	err := kafka.Commit(ctx, m.client, m.membership(), t.Name, commits)
	m.Health.CommitTime.Time(time.Since(start))
	if err != nil && !kafka.IsRebalancing(err) && ctx.Err() == nil {
		m.Health.CommitFailures.Add(1)
	}
	return err
}
