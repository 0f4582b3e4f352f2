package core_test

import (
	"cmp"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/pawl/pawl/internal/core"
	"github.com/pawl/pawl/internal/progress"
)

type (
	record    = core.Record[struct{}]
	partition = core.Partition[struct{}]
	batch     = core.Batch[struct{}]
)

var errHandler = errors.New("the handler failed")

func fail(kind core.Kind) *core.Failure { return &core.Failure{Kind: kind, Err: errHandler} }

// handler says how an attempt ends.
type handler func(*record) *core.Failure

func succeed(*record) *core.Failure { return nil }

func failAll(kind core.Kind) handler { return failKey("", kind) }

// failKey fails the records whose key starts with prefix.
func failKey(prefix string, kind core.Kind) handler {
	return func(r *record) *core.Failure {
		if strings.HasPrefix(r.Key, prefix) {
			return fail(kind)
		}
		return nil
	}
}

// script drives a topic by hand, on a clock of its own. As in the engine, Next
// runs only after an event and at the time that it asked for.
type script struct {
	*testing.T
	*core.Topic[struct{}]
	now  time.Time
	last core.Actions[struct{}]
	// p is partition 0.
	p       *partition
	ends    map[int32]int64
	calls   []*record
	batches []*batch
	drops   []core.Drop[struct{}]
	// tried, saved and dead list the records in the order that it happened.
	tried, saved, dead []*record
}

func newScript(t *testing.T, config core.Config) *script {
	config.Transactions = cmp.Or(config.Transactions, 1)
	config.BatchRecords = cmp.Or(config.BatchRecords, 100)
	config.BufferBytes = cmp.Or(config.BufferBytes, 1<<20)
	config.Retry = cmp.Or(config.Retry, core.Retry{Attempts: 4, Delay: time.Second})
	s := &script{T: t, Topic: core.New[struct{}](config), now: time.Unix(1e9, 0), ends: map[int32]int64{}}
	s.p = s.assign(0)
	return s
}

// inBothModes runs a test for a handler in the batch, and for calls.
func inBothModes(t *testing.T, config core.Config, test func(*script)) {
	for name, workers := range map[string]int{"Apply": 0, "Call": 64} {
		config.Workers = workers
		t.Run(name, func(t *testing.T) { test(newScript(t, config)) })
	}
}

func (s *script) assign(id int32) *partition {
	s.ends[id] = 0
	return s.Assign(s.now, id, 1, progress.At(0), true)
}

func (s *script) next() {
	s.last = s.Next(s.now)
	s.calls, s.batches = append(s.calls, s.last.Calls...), append(s.batches, s.last.Batches...)
	s.drops = append(s.drops, s.last.Dropped...)
}

// arrive appends a record of 10 bytes for each key; "" is no key.
func (s *script) arrive(p *partition, keys ...string) (records []*record) {
	for _, key := range keys {
		r := &record{Offset: s.ends[p.ID], Key: key, Keyed: key != "", Size: 10}
		s.ends[p.ID]++
		s.Arrive(p, r)
		records = append(records, r)
	}
	s.next()
	return records
}

func (s *script) returns(r *record, failure *core.Failure) {
	s.Helper()
	i := slices.Index(s.calls, r)
	if i < 0 {
		s.Fatalf("offset %d is not in a call", r.Offset)
	}
	s.calls, s.tried = slices.Delete(s.calls, i, i+1), append(s.tried, r)
	s.Returned(s.now, r, failure)
	s.next()
}

// end ends the oldest batch, with the given outcomes for its first items.
func (s *script) end(result core.Result, outcomes ...core.Outcome) {
	s.Helper()
	if len(s.batches) == 0 {
		s.Fatal("no batch is open")
	}
	b := s.batches[0]
	for i, outcome := range outcomes {
		b.Items[i].Outcome = outcome
	}
	s.batches = s.batches[1:]
	s.BatchEnded(s.now, b, result)
	s.next()
}

var (
	committed = core.Result{Committed: true, Token: 2}
	outage    = core.Result{}
)

// commit runs the oldest batch.
func (s *script) commit(handle handler) {
	items := s.batches[0].Items
	for i := range items {
		item := &items[i]
		if item.Follows >= 0 && !items[item.Follows].IsDone() {
			continue
		}
		if item.Step == core.Handle {
			s.tried = append(s.tried, item.Record)
			if item.Failure = handle(item.Record); item.Failure != nil {
				item.Outcome = core.Failed
				continue
			}
		}
		if item.Outcome = core.Succeeded; item.Step == core.DeadLetter {
			s.dead = append(s.dead, item.Record)
		} else {
			s.saved = append(s.saved, item.Record)
		}
	}
	s.end(committed)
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

func (s *script) wantOffsets(what string, records []*record, want ...int64) {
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
	open, _, _ := s.Breaker()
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
