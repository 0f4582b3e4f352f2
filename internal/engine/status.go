package engine

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/pawl/pawl/internal/core"
	"github.com/pawl/pawl/internal/histogram"
	"github.com/pawl/pawl/internal/runner"
	"github.com/pawl/pawl/status"
)

const (
	stalledAfter  = 30 * time.Second
	listedRecords = 20
	maxKeyBytes   = 100
	maxErrorBytes = 1000
)

var phases = map[Phase]status.Phase{Starting: status.Starting, Running: status.Running, Draining: status.Draining, Stopped: status.Stopped}

// Status returns a snapshot from memory. It must not run beside Add. refusal is
// why Run will never be called, if there is such a reason.
func (e *Engine) Status(refusal error) status.Consumer {
	s := status.Consumer{
		Group: e.config.Group, Time: time.Now(), Phase: phases[Phase(e.phase.Load())],
		Topics: []status.Topic{}, Outbox: e.outboxStatus(),
		Rebalances: e.member.rebalances.Load(), OffsetCommitFailures: e.member.commitFailures.Load(),
		OffsetCommitTime: e.member.commitTime.Seconds(), ProcessPauses: e.pauses.Seconds(),
	}
	if refusal != nil {
		s.Phase = status.Stopped
	}
	found := e.problems(&s)
	for _, t := range e.topics {
		view := t.status()
		found = append(found, t.problems(s.Time, &view)...)
		// A replay topic is of no interest until it exists.
		if t.replaysFor == nil || len(view.Partitions) > 0 || view.Counts != (status.Counts{}) {
			s.Topics = append(s.Topics, view.Topic)
		}
	}
	judge(&s, found, refusal)
	return s
}

// view is a topic's status, with what its problems are made from.
type view struct {
	status.Topic
	busy                     []busy
	slow                     int
	deadLetters, lost, hooks event
}

// busy is a record's status before its texts are made, which runs users' code
// and so must wait until the lock is released.
type busy struct {
	status.Record
	key     []byte
	failure *core.Failure
}

func (t *topic) status() view {
	t.mu.Lock()
	v := t.look(time.Now())
	v.History = append([]status.Sample{}, t.watched.history...)
	t.mu.Unlock()

	v.Records = make([]status.Record, len(v.busy))
	for i, b := range v.busy {
		if b.Key = printable(b.key); b.failure != nil {
			b.Error = errorText(b.failure.Err)
		}
		v.Records[i] = b.Record
	}
	if _, since, cause := t.alarms.breaker.State(); cause != nil {
		v.Breaker = status.Breaker{Open: true, Since: since, Cause: errorText(cause)}
	}
	v.TimeLimitSeconds = t.Runner.TimeLimit().Seconds()
	v.CommitTime, v.BatchSize = t.commitTime.Seconds(), t.batchSize.Snapshot(&histogram.Sizes, 1)
	// A replay topic shares its source's handler, whose runs count once.
	if v.HandlerTime = new(histogram.Histogram).Seconds(); t.replaysFor == nil {
		v.HandlerTime = t.Runner.HandlerTime.Seconds()
	}
	return v
}

// look runs under the lock.
func (t *topic) look(now time.Time) view {
	v := view{Topic: status.Topic{Name: t.name, Counts: t.counts.load(), Paused: t.pausedByUser || t.pausedByOperator}}
	w := &t.watched
	v.deadLetters = w.deadLetters.note(now, v.Counts.DeadLetters)
	v.lost = w.lost.note(now, v.Counts.Lost+v.Counts.Truncated+v.Counts.Recreated)
	v.hooks = w.hooks.note(now, v.Counts.HookFailures+v.Counts.HooksDropped)

	first := map[int32]*runner.Record{}
	if t.core != nil {
		t.core.Inspect(func(r *runner.Record) {
			// A replay has a negative offset, and its age is not the partition's.
			if p := r.Partition(); r.Offset >= 0 && !p.Dropped() && (first[p.ID] == nil || r.Offset < first[p.ID].Offset) {
				first[p.ID] = r
			}
			if state := t.recordState(now, r); state != "" {
				v.add(now, r, state)
			}
		})
	}
	lags := t.lags()
	v.Partitions = make([]status.Partition, 0, len(lags))
	for _, id := range slices.Sorted(maps.Keys(lags)) {
		var oldest time.Time
		if r := first[id]; r != nil {
			oldest = r.Payload.Timestamp
		}
		if v.Paused {
			lags[id].moved = now
		}
		p := lags[id].look(now, id, t.tenures[id], oldest)
		p.Stalled = p.StalledSeconds >= max(stalledAfter, t.Runner.TimeLimit()/2).Seconds()
		v.Partitions = append(v.Partitions, p)
		v.Lag, v.LagSeconds, v.BufferedBytes = v.Lag+p.Lag, max(v.LagSeconds, p.LagSeconds), v.BufferedBytes+int64(p.BufferedBytes)
	}
	return v
}

// recordState is empty for a record that only waits for its turn.
func (t *topic) recordState(now time.Time, r *runner.Record) status.RecordState {
	switch r.State() {
	case core.Stuck:
		// One that was never started only waits for the copy that is listed.
		if !r.Tried().IsZero() {
			return status.Stuck
		}
	case core.Running:
		isCall, limit := t.Core.Workers > 0, t.Runner.TimeLimit()
		switch running := now.Sub(r.Tried()); {
		case isCall && running > limit+runner.StuckAfter:
			return status.Stuck
		case isCall && running > limit/3, running > limit:
			return status.Slow
		}
		return status.InFlight
	case core.Waiting, core.Ready:
		if r.Failure() != nil {
			return status.Retrying
		}
	default:
	}
	return ""
}

var urgency = []status.RecordState{status.Stuck, status.Slow, status.Retrying, status.InFlight}

func moreUrgent(a, b busy) int {
	if a.State != b.State {
		return slices.Index(urgency, a.State) - slices.Index(urgency, b.State)
	}
	if a.State != status.Retrying && a.Seconds != b.Seconds {
		return cmp.Compare(b.Seconds, a.Seconds)
	}
	return cmp.Or(cmp.Compare(b.AgeSeconds, a.AgeSeconds), cmp.Compare(a.Partition, b.Partition), cmp.Compare(a.Offset, b.Offset))
}

// add counts a record, and lists it if it is among the most urgent.
func (v *view) add(now time.Time, r *runner.Record, state status.RecordState) {
	if state == status.Retrying {
		v.Retrying++
	} else {
		v.Running++
	}
	if state == status.Slow {
		v.slow++
	}
	b := busy{key: r.Payload.Key, failure: r.Failure(), Record: status.Record{
		Partition: r.Payload.Partition, Offset: r.Payload.Offset, State: state, Attempts: r.Attempts(),
		Seconds: seconds(now, r.Tried()), AgeSeconds: seconds(now, r.Payload.Timestamp),
	}}
	if len(v.busy) == listedRecords {
		if moreUrgent(b, v.busy[listedRecords-1]) >= 0 {
			return
		}
		v.busy = v.busy[:listedRecords-1]
	}
	at, _ := slices.BinarySearchFunc(v.busy, b, moreUrgent)
	v.busy = slices.Insert(v.busy, at, b)
}

func printable(key []byte) string {
	quoted := strconv.Quote(string(key[:min(len(key), maxKeyBytes)]))
	text := strings.ReplaceAll(quoted[1:len(quoted)-1], `\"`, `"`)
	if len(key) > maxKeyBytes {
		text += "…"
	}
	return text
}

func errorText(err error) string {
	if err == nil {
		return ""
	}
	text := err.Error()
	if len(text) > maxErrorBytes {
		text = text[:maxErrorBytes] + "…"
	}
	return strings.ToValidUTF8(text, "?")
}
