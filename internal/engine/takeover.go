package engine

import (
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/pawl/pawl/internal/kafka"
	"github.com/pawl/pawl/internal/progress"
	"github.com/pawl/pawl/internal/runner"
	"github.com/pawl/pawl/internal/store"
)

const noLimit = math.MaxInt64

// assignment is a partition that the group has given this member.
type assignment struct {
	id int32
	// fresh says that no takeover has been tried since the coordinator spoke.
	fresh bool
	// validEnd is where the fetcher saw the log truncated, or noLimit.
	validEnd int64
}

func (t *topic) wantTakeover() {
	select {
	case t.wanted <- struct{}{}:
	default:
	}
}

// takeOverUntil gives every assignment a tenure, again and again.
func (t *topic) takeOverUntil(ctx context.Context) {
	for {
		select {
		case <-t.wanted:
		case <-ctx.Done():
			return
		}
		attempt, cancel := context.WithCancel(ctx)
		var claims []claim
		confirm := false
		t.mu.Lock()
		t.cancelTakeover = cancel
		for id, a := range t.assignments {
			if t.tenures[id] == nil {
				claims = append(claims, claim{assignment: a, validEnd: a.validEnd})
				confirm, a.fresh = confirm || !a.fresh, false
			}
		}
		t.mu.Unlock()

		var err error
		if len(claims) > 0 {
			err = t.takeOver(attempt, claims, confirm)
		}
		if !kafka.IsRebalancing(err) {
			t.alarms.takeover.Set(attempt, err)
		}
		if err != nil {
			store.Sleep(attempt, retryWait)
			t.wantTakeover()
		}
		cancel()
	}
}

// claim is one attempt at taking a partition over.
type claim struct {
	assignment *assignment
	validEnd   int64
	row        store.ProgressRow
	facts      progress.Takeover
	start      progress.Start
}

func (t *topic) takeOver(ctx context.Context, claims []claim, confirm bool) error {
	member := t.engine.member
	if confirm {
		// Without this, an owner that the group has expelled and the real one
		// would take the token from each other in turns.
		if err := kafka.Confirm(ctx, member.client, member.membership()); err != nil {
			return fmt.Errorf("confirming the assignment with the coordinator: %w", err)
		}
	}
	var partitions []int32
	for _, c := range claims {
		partitions = append(partitions, c.assignment.id)
	}
	// The token goes first: nothing that is read afterwards can be outdated by
	// a former owner.
	rows := map[int32]store.ProgressRow{}
	var commands store.Commands
	if s := t.Runner.Store; s != nil {
		taken, err := s.TakeOver(ctx, t.Runner.Topic, partitions)
		if err != nil {
			return err
		}
		for _, row := range taken {
			rows[row.Partition] = row
		}
		// A pause or a skip must hold from the first record.
		if commands, err = s.Commands(ctx, t.Runner.Topic); err != nil {
			return err
		}
	}
	described, err := kafka.Describe(ctx, member.client, t.name, false)
	if err != nil {
		return err
	}
	commits, err := kafka.Commits(ctx, member.client, t.engine.config.Group, t.name)
	if err != nil {
		return err
	}
	logs := kafka.Logs(ctx, member.client, t.name, partitions)

	var decided []claim
	var failure error
	for _, c := range claims {
		id := c.assignment.id
		c.row = rows[id]
		c.facts = progress.Takeover{
			HasStore: t.Runner.Store != nil, Row: c.row.Position, TopicID: described.ID,
			LogStart: logs[id].Start, LogEnd: logs[id].End,
			// A partition that is added later must be read from its start.
			StartAtEnd: t.StartAtEnd && int(id) < t.firstPartitions,
		}
		err := logs[id].Err
		if err == nil {
			err = t.decide(ctx, &c, commits)
		}
		if err != nil {
			failure = fmt.Errorf("partition %d: %w", id, err)
			continue
		}
		decided = append(decided, c)
	}
	t.begin(decided, described.ID, commands)
	return failure
}

func (t *topic) decide(ctx context.Context, c *claim, commits map[int32]kadm.OffsetResponse) error {
	id := c.assignment.id
	if committed, found := commits[id]; found && committed.Err != nil {
		return fmt.Errorf("reading the group's offset: %w", committed.Err)
	} else if found && committed.At >= 0 {
		commit, err := progress.ParseCommit(committed.At, committed.Metadata)
		if err != nil {
			return errors.Join(err, errors.New("choose an offset with `pawl offsets reset`"))
		}
		c.facts.Commit = &commit
	}
	start, err := c.facts.Decide()
	if err != nil {
		return err
	}
	validEnd := min(c.facts.LogEnd, c.validEnd)
	if start.Epoch != progress.NoEpoch {
		end, known, err := kafka.EpochEnd(ctx, t.engine.member.client, t.name, id, start.Epoch)
		if err != nil {
			return err
		}
		if known {
			validEnd = min(validEnd, end)
		}
	}
	c.start = start.Fit(c.facts.LogStart, validEnd)
	return nil
}

// begin starts a tenure for each claim whose assignment still stands.
func (t *topic) begin(claims []claim, topicID progress.TopicID, commands store.Commands) {
	t.retake(func(other *tenure) bool { return other.topicID != topicID })
	t.update(func(now time.Time) {
		for _, c := range claims {
			id := c.assignment.id
			if t.assignments[id] != c.assignment {
				continue
			}
			c.assignment.validEnd = noLimit
			t.reportStart(c)
			row := c.row.Position
			stored := row != nil && row.TopicID == topicID && row.Equal(c.start.Progress)
			tenure := &tenure{Partition: t.core.Assign(now, id, c.row.Token, c.start.Progress, stored), topicID: topicID, mirrored: -1, replays: map[int64]*runner.Record{}}
			tenure.ctx, tenure.cancel = context.WithCancel(t.ctx)
			t.tenures[id] = tenure
			t.fetcher.add(tenure, c.start.Progress)
		}
		t.applyCommands(commands)
	})
}

func (t *topic) reportStart(c claim) {
	log := t.log.With("partition", c.assignment.id, "start", c.start.Watermark)
	log.Debug("took the partition over")
	if c.start.Jumped > 0 {
		log.Warn("progress jumps to the offset that another consumer or a reset tool has committed", "skipped", c.start.Jumped)
	}
	if c.start.IgnoredRewind {
		log.Warn("ignoring a commit in Kafka that lies behind the store's progress; to apply records again, use `pawl offsets reset`",
			"kafka", c.facts.Commit.Watermark)
	}
	if c.start.Restored {
		log.Warn("the store is behind pawl's commit in Kafka, as after a restored backup; applying the missing records again",
			"kafka", c.facts.Commit.Watermark)
	}
	if c.start.Recreated {
		t.counts.recreated.Add(1)
		log.Error("the topic was deleted and created again; reading the new one from its start")
	}
	if c.start.Truncated > 0 {
		t.counts.truncated.Add(c.start.Truncated)
		log.Error("the log was truncated below the progress, which is cut back to it", "offsets", c.start.Truncated)
	}
	t.reportLost(c.assignment.id, c.start.Lost)
}

func (t *topic) reportLost(partition int32, lost int64) {
	if lost > 0 {
		t.counts.lost.Add(lost)
		t.log.Error("retention has deleted unread records; going on from the oldest that is left", "partition", partition, "lost", lost)
	}
}
