package monitor

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/pawl/pawl/internal/alarm"
	"github.com/pawl/pawl/status"
)

const (
	// An event stays a problem for long enough to be seen by whom it has woken.
	eventTime = 5 * time.Minute
	outboxAge = 30 * time.Second
)

// A cause comes before its effects, since the first problem is the summary.
var (
	failing = []status.Kind{
		status.DatabaseUnavailable, status.KafkaUnreachable, status.NotInGroup, status.TopicUnavailable, status.CommitFailing,
		status.TakeoverFailing, status.FetchFailing, status.BreakerOpen, status.HandlerStuck, status.DeadLetterRefused,
		status.RelayFailing, status.PartitionStalled,
	}
	gravity = append(slices.Clone(failing),
		status.RecordsLost, status.OffsetCommitFailing, status.OutboxRefused, status.OutboxAgeing, status.HandlerSlow,
		status.RecordsRetrying, status.DeadLetters, status.HooksFailing, status.Paused, status.UpkeepFailing)
)

// event is a count, and when it was last seen to move.
type event struct {
	count int64
	moved time.Time
}

func (e *event) note(now time.Time, count int64) event {
	if count != e.count {
		e.count, e.moved = count, now
	}
	return *e
}

func (e event) isRecent(now time.Time) bool { return e.count > 0 && now.Sub(e.moved) < eventTime }

type problems []status.Problem

func (p *problems) add(kind status.Kind, since time.Time, cause, format string, args ...any) {
	*p = append(*p, status.Problem{Kind: kind, Since: since, Cause: cause, Message: fmt.Sprintf(format, args...)})
}

func (p *problems) alarm(kind status.Kind, a *alarm.Alarm) {
	if message, since, cause := a.State(); cause != nil {
		p.add(kind, since, errorText(cause), "%s", message)
	}
}

func latestCause(a *alarm.Alarm) string {
	_, _, cause := a.State()
	return errorText(cause)
}

func (c *Consumer) problems(s *status.Consumer) (found problems) {
	found.alarm(status.DatabaseUnavailable, c.StoreAlarm)
	found.alarm(status.UpkeepFailing, c.SweepAlarm)
	found.alarm(status.KafkaUnreachable, c.Member.Broker)
	found.alarm(status.NotInGroup, c.Member.Group)
	found.alarm(status.OffsetCommitFailing, c.Member.Mirror)
	if c.Relay != nil {
		found.alarm(status.RelayFailing, c.Relay.Failing)
		found.alarm(status.OutboxRefused, c.Relay.Refusing)
	}
	if o := s.Outbox; o != nil && o.AgeSeconds >= outboxAge.Seconds() {
		found.add(status.OutboxAgeing, before(o.Measured, o.AgeSeconds), fmt.Sprintf("%d waiting, %d held", o.Waiting, o.Held),
			"records are not leaving the outbox")
	}
	return found
}

func (t *Topic) problems(now time.Time, v *view) (found problems) {
	found.alarm(status.TopicUnavailable, t.Reading.Missing)
	found.alarm(status.UpkeepFailing, t.Alarms.Commands)
	found.alarm(status.BreakerOpen, t.Alarms.Breaker)
	if message, since, cause := t.Alarms.Stuck.State(); cause != nil {
		text := errorText(cause)
		if r, ok := v.first(status.Stuck); ok {
			text = describe(r)
		}
		found.add(status.HandlerStuck, since, text, "%s", message)
	}
	// Only more work would clear these, and a member with no partition has none.
	if len(v.Partitions) > 0 {
		found.alarm(status.TakeoverFailing, t.Reading.Takeover)
		found.alarm(status.FetchFailing, t.Reading.Fetch)
		found.alarm(status.FetchFailing, t.Reading.Leaderless)
		found.alarm(status.CommitFailing, t.Alarms.Commit)
		found.alarm(status.DeadLetterRefused, t.Alarms.Refused)
	}
	found.ofPartitions(now, v)
	if r, ok := v.first(status.Slow); ok {
		found.add(status.HandlerSlow, before(now, r.Seconds), describe(r),
			"%s slow; the handler's time limit is %s", plural(v.slow, "record is", "records are"), t.TimeLimit)
	}
	if v.Retrying > 0 && !v.Breaker.Open {
		cause := latestCause(t.Alarms.Failure)
		if r, ok := v.first(status.Retrying); ok {
			cause = describe(r)
		}
		found.add(status.RecordsRetrying, time.Time{}, cause, "%s for another attempt", plural(v.Retrying, "record waits", "records wait"))
	}
	if v.deadLetters.isRecent(now) {
		found.add(status.DeadLetters, v.deadLetters.moved, latestCause(t.Alarms.DeadLetter),
			"%s dead-lettered to %s", plural(v.deadLetters.count, "record has been", "records have been"), t.DeadLetterTopic)
	}
	if v.hooks.isRecent(now) {
		found.add(status.HooksFailing, v.hooks.moved, latestCause(t.Alarms.Hook), "%s failed or never ran", plural(v.hooks.count, "after-commit hook", "after-commit hooks"))
	}
	if v.Paused {
		found.add(status.Paused, time.Time{}, "", "the topic is paused")
	}
	for i := range found {
		found[i].Topic = t.Name
	}
	return found
}

func (p *problems) ofPartitions(now time.Time, v *view) {
	var stalled int
	var expired int64
	var worst status.Partition
	for _, partition := range v.Partitions {
		expired += partition.Expired
		if partition.Stalled {
			stalled++
		}
		if partition.StalledSeconds > worst.StalledSeconds {
			worst = partition
		}
	}
	if stalled > 0 {
		cause := fmt.Sprintf("partition %d stands at offset %d", worst.ID, worst.Watermark)
		if i := slices.IndexFunc(v.Records, func(r status.Record) bool { return r.Partition == worst.ID }); i >= 0 {
			cause = describe(v.Records[i])
		}
		p.add(status.PartitionStalled, before(now, worst.StalledSeconds), cause, "%s stalled", plural(stalled, "partition has", "partitions have"))
	}
	if c := v.Counts; expired > 0 || v.lost.isRecent(now) {
		p.add(status.RecordsLost, v.lost.moved,
			fmt.Sprintf("%d unread offsets deleted by retention, %d offsets truncated, %d partitions recreated", c.Lost+expired, c.Truncated, c.Recreated),
			"Kafka has lost records")
	}
}

func (v *view) first(state status.RecordState) (status.Record, bool) {
	for _, r := range v.Records {
		if r.State == state {
			return r, true
		}
	}
	return status.Record{}, false
}

func describe(r status.Record) string {
	what := fmt.Sprintf("has been running for %.1fs", r.Seconds)
	if r.State == status.Retrying {
		what = "failed: " + r.Error
	}
	return fmt.Sprintf("partition %d offset %d %s", r.Partition, r.Offset, what)
}

func before(now time.Time, seconds float64) time.Time {
	return now.Add(-time.Duration(seconds * float64(time.Second)))
}

func plural[N int | int64](n N, one, many string) string {
	if n == 1 {
		return "1 " + one
	}
	return fmt.Sprintf("%d %s", n, many)
}

// judge puts the problems in order, and gives the verdict.
func judge(s *status.Consumer, found problems, refusal error) {
	s.Verdict, s.Problems = status.OK, append([]status.Problem{}, found...)
	slices.SortStableFunc(s.Problems, func(a, b status.Problem) int {
		return cmp.Compare(slices.Index(gravity, a.Kind), slices.Index(gravity, b.Kind))
	})
	for i := range s.Problems {
		p := &s.Problems[i]
		p.Verdict = status.Warning
		if slices.Contains(failing, p.Kind) {
			p.Verdict = status.Failing
		}
	}
	if len(s.Problems) > 0 {
		s.Verdict = s.Problems[0].Verdict
	}
	switch {
	case refusal != nil:
		s.Verdict, s.Summary = status.Failing, "the consumer has stopped: "+errorText(refusal)
	case s.Phase == status.Stopped:
		s.Verdict, s.Summary = status.Failing, "the consumer has stopped"
	case len(s.Problems) > 0:
		first := s.Problems[0]
		s.Summary = first.Message
		if first.Topic != "" {
			s.Summary += " (" + first.Topic + ")"
		}
	case s.Phase != status.Running:
		s.Summary = "the consumer is " + string(s.Phase)
	case !slices.ContainsFunc(s.Topics, func(t status.Topic) bool { return len(t.Partitions) > 0 }):
		s.Summary = "the group has given this instance no partition"
	default:
		s.Summary = "all is well"
	}
	s.Summary = strings.ToUpper(s.Summary[:1]) + s.Summary[1:] + "."
}
