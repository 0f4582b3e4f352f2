package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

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
	described, leaders, err := kafka.Locate(ctx, member.client, t.name)
	if err != nil {
		return err
	}
	commits, err := kafka.Commits(ctx, member.client, t.engine.config.Group, t.name)
	if err != nil {
		return err
	}
	byID := map[int32]claim{}
	for _, c := range claims {
		id := c.assignment.id
		c.row = rows[id]
		c.facts = progress.Takeover{
			HasStore: t.Runner.Store != nil, Row: c.row.Position, TopicID: described.ID,
			// A partition or topic that came later must be read from its start.
			StartAtEnd: t.isNew && described.ID == t.first.ID && int(id) < t.first.Partitions,
		}
		byID[id] = c
	}

	// A leader that is silent holds up only its own partitions.
	byLeader := leaders.Split(partitions)
	failures := make(chan error, len(byLeader))
	for leader, led := range byLeader {
		go func() {
			var decided []claim
			var failure error
			logs := kafka.LogsAt(ctx, member.client, leader, t.name, led)
			for _, id := range led {
				c := byID[id]
				if err := t.decide(ctx, &c, commits, leader, logs[id]); err != nil {
					failure = fmt.Errorf("partition %d: %w", id, err)
				} else {
					decided = append(decided, c)
				}
			}
			t.begin(decided, described.ID, commands)
			failures <- failure
		}()
	}
	for range byLeader {
		err = cmp.Or(<-failures, err)
	}
	return err
}

// survey notes how the topic stands before the member joins. Afterwards, progress
// in other partitions could be that of members which started together with it.
func (t *topic) survey(ctx context.Context, client *kgo.Client) (err error) {
	if t.first, err = kafka.Describe(ctx, client, t.name, false); err != nil || !t.StartAtEnd {
		return err
	}
	commits, err := kafka.Commits(ctx, client, t.engine.config.Group, t.name)
	if err != nil {
		return err
	}
	var rows []store.ProgressRow
	if s := t.Runner.Store; s != nil {
		if rows, err = s.Rows(ctx, t.Runner.Topic); err != nil {
			return err
		}
	}
	t.isNew = !slices.ContainsFunc(rows, func(row store.ProgressRow) bool { return row.Position != nil })
	for _, commit := range commits {
		t.isNew = t.isNew && commit.At < 0
	}
	return nil
}

func (t *topic) decide(ctx context.Context, c *claim, commits map[int32]kadm.OffsetResponse, leader int32, log kafka.Log) error {
	if log.Err != nil {
		return log.Err
	}
	c.facts.LogStart, c.facts.LogEnd = log.Start, log.End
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
		end, known, err := kafka.EpochEnd(ctx, t.engine.member.client, leader, t.name, id, start.Epoch)
		if err != nil {
			return err
		}
		if known {
			validEnd = min(validEnd, end)
		} else {
			start.Epoch = progress.NoEpoch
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
			if former, had := t.topicIDs[id]; had && former != topicID && t.Runner.Store == nil {
				// Kafka has deleted the group's commit together with the topic.
				c.start.Recreated = true
			}
			t.topicIDs[id] = topicID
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
