package sched_test

import (
	"cmp"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/pawl/pawl/internal/policy"
	"github.com/pawl/pawl/internal/progress"
	"github.com/pawl/pawl/internal/record"
	"github.com/pawl/pawl/internal/sched"
)

type (
	partition = sched.Partition
	batch     = sched.Plan
)

var errHandler = errors.New("the handler failed")

func fail(kind policy.Kind) *policy.Failure { return &policy.Failure{Kind: kind, Err: errHandler} }

// handler says how an attempt ends.
type handler func(*record.Record) *policy.Failure

func succeed(*record.Record) *policy.Failure { return nil }

func failAll(kind policy.Kind) handler { return failKey("", kind) }

// failKey fails the records whose key starts with prefix.
func failKey(prefix string, kind policy.Kind) handler {
	return func(r *record.Record) *policy.Failure {
		if strings.HasPrefix(string(r.Key), prefix) {
			return fail(kind)
		}
		return nil
	}
}

// script drives a topic by hand, on a clock of its own. As in the engine, Next
// runs only after an event and at the time that it asked for.
type script struct {
	*testing.T
	*sched.Topic
	now  time.Time
	last sched.Actions
	// p is partition 0.
	p       *partition
	ends    map[int32]int64
	calls   []*record.Record
	asked   map[*record.Record]sched.Call
	batches []*batch
	drops   []sched.Drop
	// tried, saved and dead list the records in the order that it happened.
	tried, saved, dead []*record.Record
}

func newScript(t *testing.T, config sched.Config) *script {
	config.Transactions.Usual = cmp.Or(config.Transactions.Usual, 1)
	if config.Workers > 0 {
		config.Mode = sched.Calls
	}
	config.BatchRecords = cmp.Or(config.BatchRecords, 100)
	config.BufferBytes = cmp.Or(config.BufferBytes, 1<<20)
	config.Retry = cmp.Or(config.Retry, policy.Retry{Attempts: 4, Delay: time.Second})
	s := &script{T: t, Topic: sched.New(config), now: time.Unix(1e9, 0), ends: map[int32]int64{}, asked: map[*record.Record]sched.Call{}}
	s.p = s.assign(0)
	return s
}

// inBothModes runs a test for a handler in the batch, and for calls.
func inBothModes(t *testing.T, config sched.Config, test func(*script)) {
	for name, workers := range map[string]int{"Apply": 0, "Call": 64} {
		config.Workers = workers
		t.Run(name, func(t *testing.T) { test(newScript(t, config)) })
	}
}

func (s *script) assign(id int32) *partition {
	s.ends[id] = 0
	return s.Assign(s.now, sched.Tenure{ID: id, Token: 1, Start: progress.At(0), Stored: true})
}

func (s *script) next() {
	s.last = s.Next(s.now)
	for _, c := range s.last.Calls {
		s.calls, s.asked[c.Record] = append(s.calls, c.Record), c
	}
	s.batches = append(s.batches, s.last.Plans...)
	s.drops = append(s.drops, s.last.Dropped...)
}

// newRecord returns a record of 10 bytes; "" is no key.
func newRecord(offset int64, key string) *record.Record {
	r := &record.Record{Data: record.Data{Offset: offset, Key: []byte(key)}, ID: record.At(offset), Size: 10}
	if key != "" {
		r.Lane = record.LaneOf(r.Key)
	}
	return r
}

// busy returns what a snapshot says of the record.
func (s *script) busy(r *record.Record) sched.Busy {
	all := s.Snapshot().Busy
	if i := slices.IndexFunc(all, func(b sched.Busy) bool { return b.Record == r }); i >= 0 {
		return all[i]
	}
	return sched.Busy{}
}

func (s *script) isDropped() bool { return s.p.Phase() == sched.Dropped }

// arrive appends a record for each key.
func (s *script) arrive(p *partition, keys ...string) (records []*record.Record) {
	for _, key := range keys {
		r := newRecord(s.ends[p.ID], key)
		s.ends[p.ID]++
		s.Arrive(p, r)
		records = append(records, r)
	}
	s.next()
	return records
}

func (s *script) returns(r *record.Record, failure *policy.Failure) {
	s.Helper()
	i := slices.Index(s.calls, r)
	if i < 0 {
		s.Fatalf("offset %d is not in a call", r.Offset)
	}
	s.calls, s.tried = slices.Delete(s.calls, i, i+1), append(s.tried, r)
	s.Returned(s.now, s.asked[r], nil, failure)
	s.next()
}

// end ends the oldest batch, with the given outcomes for its first items.
func (s *script) end(result sched.Result, outcomes ...sched.Outcome) {
	s.Helper()
	if len(s.batches) == 0 {
		s.Fatal("no batch is open")
	}
	b := s.batches[0]
	result.Outcomes = make([]sched.Outcome, len(b.Items))
	copy(result.Outcomes, outcomes)
	s.batches = s.batches[1:]
	s.Ended(s.now, b, result)
	s.next()
}

var (
	committed = sched.Result{Committed: true, Token: 2}
	outage    = sched.Result{}

	succeeded = sched.Outcome{Fate: sched.Succeeded}
)

func failed(kind policy.Kind) sched.Outcome {
	return sched.Outcome{Fate: sched.Failed, Failure: fail(kind)}
}

// commit runs the oldest batch.
func (s *script) commit(handle handler) {
	items := s.batches[0].Items
	outcomes := make([]sched.Outcome, len(items))
	for i, item := range items {
		if item.Follows >= 0 && !outcomes[item.Follows].IsDone() {
			continue
		}
		if item.Step == sched.Handle {
			s.tried = append(s.tried, item.Record)
			if failure := handle(item.Record); failure != nil {
				outcomes[i] = sched.Outcome{Fate: sched.Failed, Failure: failure}
				continue
			}
		}
		outcomes[i] = succeeded
		if item.Step == sched.DeadLetter {
			s.dead = append(s.dead, item.Record)
		} else {
			s.saved = append(s.saved, item.Record)
		}
	}
	s.end(committed, outcomes...)
}

// run lets d pass, in which every call and batch ends at once.
func (s *script) run(d time.Duration, handle handler) {
	end := s.now.Add(d)
	for {
		switch wake := s.last.Wake; {
		case len(s.batches) > 0:
			s.commit(handle)
		case len(s.calls) > 0:
			s.returns(s.calls[0], handle(s.calls[0]))
		case !wake.IsZero() && !wake.After(end):
			s.wake()
		default:
			s.now = end
			return
		}
	}
}

// wake moves to the time that Next asked for, and returns how far that was.
func (s *script) wake() time.Duration {
	s.Helper()
	d := s.last.Wake.Sub(s.now)
	if d <= 0 {
		s.Fatalf("Wake is %v at %v", s.last.Wake, s.now)
	}
	s.now = s.last.Wake
	s.next()
	return d
}

func (s *script) want(ok bool, format string, args ...any) {
	s.Helper()
	if !ok {
		s.Fatalf(format, args...)
	}
}

func (s *script) wantOffsets(what string, records []*record.Record, want ...int64) {
	s.Helper()
	var got []int64
	for _, r := range records {
		got = append(got, r.Offset)
	}
	s.want(slices.Equal(got, want), "%s: offsets %v, want %v", what, got, want)
}

func (s *script) wantProgress(watermark int64, done ...progress.Range) {
	s.Helper()
	got, _ := s.p.Progress()
	s.want(got.Equal(progress.Progress{Watermark: watermark, Done: done}), "progress is %v, want %d and %v", got, watermark, done)
}

func (s *script) wantBreaker(want bool) {
	s.Helper()
	_, cause := s.Breaker()
	open := cause != nil
	s.want(open == want, "the breaker's being open is %v, want %v", open, want)
}

func (s *script) wantCounts(saved, dead int) {
	s.Helper()
	s.want(len(s.saved) == saved && len(s.dead) == dead, "%d saved and %d dead, want %d and %d", len(s.saved), len(s.dead), saved, dead)
}

// keys returns n different keys with the prefix.
func keys(prefix string, n int) []string {
	all := make([]string, n)
	for i := range all {
		all[i] = prefix + string(rune('0'+i))
	}
	return all
}

func span(from, to int64) progress.Range { return progress.Range{From: from, To: to} }
