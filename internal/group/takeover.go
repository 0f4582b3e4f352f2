package group

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pawl/pawl/internal/kafka"
	"github.com/pawl/pawl/internal/progress"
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

func (t *Topic) wantTakeover() {
	select {
	case t.wanted <- struct{}{}:
	default:
	}
}

// takeOverUntil gives every assignment a tenure, again and again.
func (t *Topic) takeOverUntil(ctx context.Context) {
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
			if t.tenure(id) == nil {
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
			t.Health.Takeover.Set(attempt, err)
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

func (t *Topic) takeOver(ctx context.Context, claims []claim, confirm bool) error {
	member := t.member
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
	if s := t.member.config.Store; s != nil {
		taken, err := s.TakeOver(ctx, t.inStore(), partitions)
		if err != nil {
			return err
		}
		for _, row := range taken {
			rows[row.Partition] = row
		}
		// A pause or a skip must hold from the first record.
		if commands, err = s.Commands(ctx, t.inStore()); err != nil {
			return err
		}
	}
	described, leaders, err := kafka.Locate(ctx, member.client, t.Name)
	if err != nil {
		return err
	}
	commits, err := kafka.Commits(ctx, member.client, t.member.config.Group, t.Name)
	if err != nil {
		return err
	}
	byID := map[int32]claim{}
	for _, c := range claims {
		id := c.assignment.id
		c.row = rows[id]
		c.facts = progress.Takeover{
			HasStore: t.member.config.Store != nil, Row: c.row.Position, TopicID: described.ID,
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
			logs := kafka.LogsAt(ctx, member.client, leader, t.Name, led)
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
func (t *Topic) survey(ctx context.Context, client *kgo.Client) (err error) {
	if t.first, err = kafka.Describe(ctx, client, t.Name, false); err != nil || !t.StartAtEnd {
		return err
	}
	commits, err := kafka.Commits(ctx, client, t.member.config.Group, t.Name)
	if err != nil {
		return err
	}
	var rows []store.ProgressRow
	if s := t.member.config.Store; s != nil {
		if rows, err = s.Rows(ctx, t.inStore()); err != nil {
			return err
		}
	}
	t.isNew = !slices.ContainsFunc(rows, func(row store.ProgressRow) bool { return row.Position != nil })
	for _, commit := range commits {
		t.isNew = t.isNew && commit.At < 0
	}
	return nil
}

func (t *Topic) decide(ctx context.Context, c *claim, commits map[int32]kadm.OffsetResponse, leader int32, log kafka.Log) error {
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
		end, known, err := kafka.EpochEnd(ctx, t.member.client, leader, t.Name, id, start.Epoch)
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
func (t *Topic) begin(claims []claim, topicID progress.TopicID, commands store.Commands) {
	t.retake(func(other *Tenure) bool { return other.TopicID != topicID })
	t.mu.Lock()
	defer t.mu.Unlock()
	var begun []*Tenure
	for _, c := range claims {
		id := c.assignment.id
		if t.assignments[id] != c.assignment {
			continue
		}
		c.assignment.validEnd = noLimit
		if former := t.tenures[id]; former != nil && former.TopicID != topicID && t.member.config.Store == nil {
			// Kafka has deleted the group's commit together with the topic.
			c.start.Recreated = true
		}
		t.reportStart(c)
		tenure := &Tenure{ID: id, TopicID: topicID, Token: c.row.Token, Start: c.start.Progress, topic: t, mirrored: -1}
		tenure.ctx, tenure.cancel = context.WithCancel(t.ctx)
		if row := c.row.Position; row != nil && row.TopicID == topicID && row.Equal(tenure.Start) {
			tenure.StartIsStored = true
			tenure.Committed(tenure.Start)
		}
		t.tenures[id], begun = tenure, append(begun, tenure)
	}
	// The consumer must know a tenure before its first record arrives.
	t.Consumer.Begin(begun, commands)
	for _, tenure := range begun {
		t.fetcher.add(tenure)
	}
}

func (t *Topic) reportStart(c claim) {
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
		t.Health.Recreated.Add(1)
		log.Error("the topic was deleted and created again; reading the new one from its start")
	}
	if c.start.Truncated > 0 {
		t.Health.Truncated.Add(c.start.Truncated)
		log.Error("the log was truncated below the progress, which is cut back to it", "offsets", c.start.Truncated)
	}
	t.reportLost(c.assignment.id, c.start.Lost)
}

func (t *Topic) reportLost(partition int32, lost int64) {
	if lost > 0 {
		t.Health.Lost.Add(lost)
		t.log.Error("retention has deleted unread records; going on from the oldest that is left", "partition", partition, "lost", lost)
	}
}
