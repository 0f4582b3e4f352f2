package engine

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/pawl/pawl/internal/core"
	"github.com/pawl/pawl/internal/histogram"
	"github.com/pawl/pawl/internal/kafka"
	"github.com/pawl/pawl/internal/outbox"
	"github.com/pawl/pawl/internal/progress"
	"github.com/pawl/pawl/internal/runner"
	"github.com/pawl/pawl/internal/store"
)

func where(r *runner.Record) []any {
	return []any{"partition", r.Payload.Partition, "offset", r.Payload.Offset}
}

// call is an attempt that the core has asked for. Its zero value is none.
type call struct {
	tenure  *tenure
	record  *runner.Record
	attempt int
}

// work makes a call, and then the one that takes its place, on a stack that has
// already grown. Nothing waits for its goroutine, since a handler may never
// return; the tenure's end is what cancels it.
func (t *topic) work(next call) {
	defer func() {
		// A handler has ended the goroutine.
		if next.record != nil {
			go t.work(next)
		}
	}()
	for next.record != nil {
		t.call(next, &next)
	}
}

func (t *topic) call(c call, next *call) {
	tenure, r := c.tenure, c.record
	*next = call{}
	t.Runner.RunCall(tenure.ctx, &r.Payload, c.attempt, func(failure *core.Failure) {
		if failure != nil && errors.Is(failure.Err, runner.ErrNoStore) {
			// Every retry would repeat the outside call, and none could commit.
			t.engine.fail(fmt.Errorf("topic %q: %w", t.name, runner.ErrNoStore))
		}
		if failure != nil && tenure.ctx.Err() == nil {
			t.reportFailure(r, failure)
		}
		t.advance(func(now time.Time) { t.core.Returned(now, r, failure) }, next)
	})
}

func (t *topic) reportFailure(r *runner.Record, failure *core.Failure) {
	t.counts.failures.Add(1)
	if failure.Kind == core.Contended || failure.Kind == core.Throttled {
		// These two are part of normal work.
		return
	}
	attributes := where(r)
	if panicked, ok := errors.AsType[*runner.Panic](failure.Err); ok {
		attributes = append(attributes, "stack", string(panicked.Stack))
	}
	t.alarms.failure.Raise(failure.Err, attributes...)
}

// startBatch runs under the lock.
func (t *topic) startBatch(batch *runner.Batch) {
	ctx, cancel := context.WithCancel(t.ctx)
	var topicID progress.TopicID
	var stops []func() bool
	for _, part := range batch.Parts {
		tenure := t.tenures[part.Partition.ID]
		topicID, stops = tenure.topicID, append(stops, context.AfterFunc(tenure.ctx, cancel))
	}
	t.batches.Go(func() {
		defer cancel()
		var report runner.Report
		if t.Runner.Store != nil {
			report = t.Runner.RunBatch(ctx, batch, topicID)
		} else {
			report = t.commitToKafka(ctx, batch, topicID)
		}
		for _, stop := range stops {
			stop()
		}
		if !kafka.IsRebalancing(report.Err) {
			t.alarms.commit.Set(ctx, report.Err)
		}
		t.endBatch(batch, report)
	})
}

func (t *topic) endBatch(batch *runner.Batch, report runner.Report) {
	if report.Committed {
		t.count(batch, report)
		t.hooks.add(report.Hooks)
	}
	if report.DroppedHooks > 0 {
		t.counts.hooksDropped.Add(int64(report.DroppedHooks))
		t.alarms.hook.Raise(errors.New("the hooks were dropped: the partition moved before the outcome of their commit was known"), "hooks", report.DroppedHooks)
	}
	if report.Published && t.engine.relay != nil {
		t.engine.relay.Nudge()
	}
	t.update(func(now time.Time) { t.core.BatchEnded(now, batch, report.Result) })

	for _, stuck := range report.Stuck {
		if len(stuck.Records) == 0 {
			continue
		}
		failure := stuck.Failure
		if !report.Committed {
			// The handler may only be waiting for a database that hangs.
			failure = &core.Failure{Kind: core.Contended, Err: failure.Err}
		}
		t.reportStuck(stuck.Records[0])
		go func() {
			<-stuck.Returned
			t.reportUnstuck()
			if report.Committed {
				t.reportFailure(stuck.Records[0], failure)
			}
			t.update(func(now time.Time) {
				for _, r := range stuck.Records {
					t.core.Unstuck(now, r, failure)
				}
			})
		}()
	}
}

func (t *topic) count(batch *runner.Batch, report runner.Report) {
	if len(batch.Items) > 0 {
		t.batchSize.Observe(&histogram.Sizes, int64(len(batch.Items)))
	}
	if t.Runner.Store != nil {
		t.commitTime.Time(report.CommitTime)
	}
	var handled, duplicates int64
	for i := range batch.Items {
		switch item := &batch.Items[i]; {
		case item.Outcome == core.Failed && item.Step != core.DeadLetter:
			t.reportFailure(item.Record, item.Failure)
		case item.Outcome == core.Duplicate:
			duplicates++
		case item.Outcome == core.Succeeded && item.Step == core.DeadLetter:
			t.counts.deadLetters.Add(1)
			t.alarms.deadLetter.Raise(item.Failure.Err, append(where(item.Record), "to", t.Runner.DeadLetterTopic)...)
		case item.Outcome == core.Succeeded:
			handled++
		}
	}
	t.counts.handled.Add(handled)
	t.counts.duplicates.Add(duplicates)
}

// commitToKafka is a batch with no store: first the dead letters, then an offset
// commit whose metadata holds the done ranges.
func (t *topic) commitToKafka(ctx context.Context, batch *runner.Batch, topicID progress.TopicID) runner.Report {
	var hooks []runner.Hook
	var dead []*runner.Item
	var letters []outbox.Record
	for i := range batch.Items {
		item := &batch.Items[i]
		if item.Outcome = core.Succeeded; item.Step == core.DeadLetter {
			dead, letters = append(dead, item), append(letters, t.Runner.DeadLetter(item))
		} else {
			hooks = append(hooks, item.Record.Payload.Hooks()...)
		}
	}
	if len(letters) > 0 {
		results, err := t.sender.Send(ctx, letters)
		if err != nil {
			return runner.Report{Err: fmt.Errorf("sending dead letters: %w", err)}
		}
		var refusal error
		for i, result := range results {
			if result != nil {
				dead[i].Outcome, refusal = core.Failed, result
			}
		}
		t.alarms.refused.Set(ctx, refusal)
	}

	commits := map[int32]progress.Commit{}
	for i, done := range batch.Progress() {
		commits[batch.Parts[i].Partition.ID] = progress.Commit{Progress: done, TopicID: topicID}
	}
	for {
		err := t.engine.member.commit(ctx, t.name, commits)
		if err == nil {
			return runner.Report{Result: core.Result{Committed: true}, Hooks: hooks}
		}
		// Going back to the core would send the dead letters again.
		if len(letters) == 0 || ctx.Err() != nil {
			return runner.Report{Err: err}
		}
		t.alarms.commit.Raise(err)
		store.Sleep(ctx, retryWait)
	}
}
