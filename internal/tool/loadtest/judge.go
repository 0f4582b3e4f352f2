package loadtest

import (
	"fmt"
	"slices"
	"time"

	"github.com/pawl/pawl/internal/tool/inspect"
	"github.com/pawl/pawl/status"
)

// keptUp is the share of the rate that counts as keeping up.
const keptUp = 0.9

func (t *Test) judge(seen observed) *Report {
	end, last := seen.samples[seen.loaded], seen.samples[len(seen.samples)-1]
	r := &Report{
		Failures: []string{}, Handlers: []Handler{},
		Produced: t.Count(), ProducedRate: float64(t.Count()) / seen.took.Seconds(), SustainedRate: t.sustained(seen.samples[:seen.loaded+1]),
		FinalLag: t.left(last, end), DrainSeconds: last.At.Sub(end.At).Seconds(), Rebalances: rebalances(seen.samples),
	}
	for _, sample := range seen.samples {
		r.PeakLag = max(r.PeakLag, t.lag(sample))
	}
	fail := func(format string, args ...any) { r.Failures = append(r.Failures, fmt.Sprintf(format, args...)) }
	if r.ProducedRate < keptUp*t.Rate {
		fail("only %.0f of the %.0f records a second could be produced, so the group was not tested at that rate", r.ProducedRate, t.Rate)
	}
	if r.FinalLag > 0 {
		fail("%d records were still not done %s after the last", r.FinalLag, t.Drain)
	} else if r.SustainedRate < keptUp*r.ProducedRate && r.DrainSeconds > t.commitInterval(seen.samples).Seconds()+1 {
		// A group that is done at its next commit has kept up, whatever a short
		// run makes of its rate.
		fail("the group did %.0f of the %.0f records a second, so its lag would grow without end", r.SustainedRate, r.ProducedRate)
	}
	if r.Rebalances > 0 {
		fail("the group rebalanced under the load")
	}
	var runs uint64
	for i, after := range seen.after {
		before, now := seen.before[i].Topic(t.Topic), after.Topic(t.Topic)
		times := now.HandlerTime.Since(before.HandlerTime)
		h := Handler{times.Count, times.P99, now.TimeLimitSeconds, now.Counts.DeadLetters - before.Counts.DeadLetters}
		r.Handlers, runs = append(r.Handlers, h), runs+h.Runs
		if h.Runs > 0 && h.P99Seconds >= h.TimeLimitSeconds/2 {
			fail("a handler's p99 of %.3g s is not under half its time limit of %.3g s", h.P99Seconds, h.TimeLimitSeconds)
		}
		if now.Counts.Stuck > 0 {
			fail("a handler is stuck; `pawl doctor --admin` names its record")
		}
		if h.DeadLetters > 0 {
			fail("%d records were dead-lettered; check the template", h.DeadLetters)
		}
		if refusals(after) > refusals(seen.before[i]) {
			fail("Kafka refused published records; `pawl outbox` says why")
		}
	}
	if len(seen.after) > 0 && runs == 0 {
		fail("no handler ran at the admin addresses")
	}
	r.Passed = len(r.Failures) == 0
	return r
}

func refusals(consumer status.Consumer) int64 {
	if consumer.Outbox == nil {
		return 0
	}
	return consumer.Outbox.Refused
}

// done is a running total of the topic's offsets that are done.
func (t *Test) done(group *inspect.Group) (done int64) {
	for _, p := range group.Partitions {
		if p.Topic == t.Topic {
			done += p.End - p.Lag()
		}
	}
	return done
}

// commits returns the samples at which the group had just committed.
func (t *Test) commits(samples []*inspect.Group) (at []*inspect.Group) {
	for i := 1; i < len(samples); i++ {
		if t.done(samples[i]) != t.done(samples[i-1]) {
			at = append(at, samples[i])
		}
	}
	return at
}

// sustained measures from commit to commit, since a group's offsets move in steps.
func (t *Test) sustained(samples []*inspect.Group) float64 {
	if commits := t.commits(samples); len(commits) > 1 {
		samples = commits
	}
	first, last := samples[0], samples[len(samples)-1]
	return float64(t.done(last)-t.done(first)) / last.At.Sub(first.At).Seconds()
}

func (t *Test) commitInterval(samples []*inspect.Group) time.Duration {
	commits := t.commits(samples)
	return samples[len(samples)-1].At.Sub(samples[0].At) / time.Duration(max(1, len(commits)))
}

// rebalances counts the runs of samples in which ownership changed.
func rebalances(samples []*inspect.Group) (count int) {
	changing := false
	for i := 1; i < len(samples); i++ {
		joined, left := inspect.Changes(samples[i-1 : i+1])
		same := slices.EqualFunc(samples[i-1].Partitions, samples[i].Partitions, func(a, b inspect.Partition) bool { return a.Owner == b.Owner })
		changed := joined+left > 0 || !same
		if changed && !changing {
			count++
		}
		changing = changed || changing && samples[i].State != "Stable"
	}
	return count
}
