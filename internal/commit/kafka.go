package commit

import (
	"context"
	"fmt"
	"time"

	"github.com/pawl/pawl/internal/outbox"
	"github.com/pawl/pawl/internal/progress"
	"github.com/pawl/pawl/internal/sched"
	"github.com/pawl/pawl/internal/store"
)

const offsetRetryWait = 500 * time.Millisecond

// Kafka commits without a store: first the dead letters, then an offset commit
// whose metadata holds the done ranges.
type Kafka struct {
	DeadLetters DeadLetters
	// Send returns each record's refusal, or an error for all of them.
	Send func(context.Context, []outbox.Record) ([]error, error)
	// CommitOffsets commits for the group's member.
	CommitOffsets func(context.Context, map[int32]progress.Commit) error
	// Refused is told the refusal of a dead letter, or nil if there was none.
	// Delayed is told why a commit is being tried again.
	Refused, Delayed func(context.Context, error)
}

// Commit implements Committer.
func (k *Kafka) Commit(ctx context.Context, plan *sched.Plan) Report {
	report := Report{Result: sched.Result{Outcomes: make([]sched.Outcome, len(plan.Items))}}
	var dead []int
	var letters []outbox.Record
	for i := range plan.Items {
		report.Outcomes[i].Fate = sched.Succeeded
		if item := &plan.Items[i]; item.Step == sched.DeadLetter {
			dead, letters = append(dead, i), append(letters, k.DeadLetters.of(item))
		} else {
			report.Hooks = append(report.Hooks, item.Call.Writes.Hooks...)
		}
	}
	if len(letters) > 0 {
		refusals, err := k.Send(ctx, letters)
		if err != nil {
			report.Err = fmt.Errorf("sending dead letters: %w", err)
			return report
		}
		var last error
		for i, refusal := range refusals {
			if refusal != nil {
				report.Outcomes[dead[i]].Fate, last = sched.Failed, refusal
			}
		}
		k.Refused(ctx, last)
	}

	commits := map[int32]progress.Commit{}
	for i, done := range plan.Progress(report.Outcomes) {
		commits[plan.Parts[i].Partition.ID] = progress.Commit{Progress: done, TopicID: plan.TopicID}
	}
	for {
		report.Err = k.CommitOffsets(ctx, commits)
		report.Committed = report.Err == nil
		// Going back to the scheduler would send the dead letters again.
		if report.Committed || len(letters) == 0 || ctx.Err() != nil {
			return report
		}
		k.Delayed(ctx, report.Err)
		store.Sleep(ctx, offsetRetryWait)
	}
}
