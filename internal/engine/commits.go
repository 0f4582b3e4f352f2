package engine

import (
	"context"
	"errors"
	"time"

	"github.com/pawl/pawl/internal/commit"
	"github.com/pawl/pawl/internal/exec"
	"github.com/pawl/pawl/internal/histogram"
	"github.com/pawl/pawl/internal/kafka"
	"github.com/pawl/pawl/internal/policy"
	"github.com/pawl/pawl/internal/record"
	"github.com/pawl/pawl/internal/sched"
)

var errHooksDropped = errors.New("the hooks were dropped: the partition moved before the outcome of their commit was known")

// startCommit runs under the lock. The end of any of the plan's tenures cancels it.
func (t *topic) startCommit(plan *sched.Plan) {
	ctx, cancel := context.WithCancel(t.ctx)
	var parts []*held
	var stops []func() bool
	for _, part := range plan.Parts {
		h := t.held[part.Partition.ID]
		parts, stops = append(parts, h), append(stops, context.AfterFunc(h.tenure.Context(), cancel))
	}
	t.running.Go(func() {
		defer cancel()
		report := t.committer.Commit(ctx, plan)
		for _, stop := range stops {
			stop()
		}
		if !kafka.IsRebalancing(report.Err) {
			t.monitor.Alarms.Commit.Set(ctx, report.Err)
		}
		t.endCommit(plan, parts, report)
	})
}

func (t *topic) endCommit(plan *sched.Plan, parts []*held, report commit.Report) {
	if report.Committed {
		t.count(plan, report)
		t.hooks.add(report.Hooks)
	}
	if report.DroppedHooks > 0 {
		t.monitor.Counts.HooksDropped.Add(int64(report.DroppedHooks))
		t.monitor.Alarms.Hook.Raise(errHooksDropped, "hooks", report.DroppedHooks)
	}
	if report.Published && t.engine.relay != nil {
		t.engine.relay.Nudge()
	}
	t.update(func(now time.Time) {
		t.sched.Ended(now, plan, report.Result)
		for _, h := range parts {
			if stored, _ := h.partition.Progress(); report.Committed {
				h.tenure.Committed(stored)
				h.noteReplays(plan, report.Outcomes)
			}
		}
	})

	for _, stuck := range report.Stuck {
		first := stuck.Items[0].Record
		t.reportStuck(first)
		go func() {
			<-stuck.Returned
			t.reportUnstuck()
			if report.Committed {
				t.reportFailure(first, stuck.Failure)
			}
			t.update(func(now time.Time) {
				for _, item := range stuck.Items {
					t.sched.Unstuck(now, item, stuck.Failure)
				}
			})
		}()
	}
}

func (t *topic) count(plan *sched.Plan, report commit.Report) {
	m := t.monitor
	if len(plan.Items) > 0 {
		m.BatchSize.Observe(&histogram.Sizes, int64(len(plan.Items)))
	}
	if report.CommitTime > 0 {
		m.CommitTime.Time(report.CommitTime)
	}
	var handled, duplicates int64
	for i, outcome := range report.Outcomes {
		switch item := &plan.Items[i]; {
		case outcome.Fate == sched.Failed && item.Step != sched.DeadLetter:
			t.reportFailure(item.Record, outcome.Failure)
		case outcome.Fate == sched.Duplicate:
			duplicates++
		case outcome.Fate == sched.Succeeded && item.Step == sched.DeadLetter:
			m.Counts.DeadLetters.Add(1)
			m.Alarms.DeadLetter.Raise(item.Failure.Err, append(where(item.Record), "to", t.DeadLetterTopic)...)
		case outcome.Fate == sched.Succeeded:
			handled++
		}
	}
	m.Counts.Handled.Add(handled)
	m.Counts.Duplicates.Add(duplicates)
}

func (t *topic) reportFailure(r *record.Record, failure *policy.Failure) {
	t.monitor.Counts.Failures.Add(1)
	if failure.Kind == policy.Contended || failure.Kind == policy.Throttled {
		// These two are part of normal work.
		return
	}
	attributes := where(r)
	if panicked, ok := errors.AsType[*exec.Panic](failure.Err); ok {
		attributes = append(attributes, "stack", string(panicked.Stack))
	}
	t.monitor.Alarms.Failure.Raise(failure.Err, attributes...)
}

func where(r *record.Record) []any { return []any{"partition", r.Partition, "offset", r.Offset} }
