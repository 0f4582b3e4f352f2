package sim

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/pawl/pawl/internal/commit"
	"github.com/pawl/pawl/internal/outbox"
	"github.com/pawl/pawl/internal/policy"
	"github.com/pawl/pawl/internal/progress"
	"github.com/pawl/pawl/internal/sched"
	"github.com/pawl/pawl/internal/testkit/fakedb"
)

var errKafka = errors.New("the broker did not take it")

// batchState is what the world knows of a job that commits a plan.
type batchState struct {
	plan *sched.Plan
	// entries has one for each item, and parts one for each part.
	entries []*entry
	parts   []*tenure
	// changesBefore is the world's count of commits that changed rows, at the start.
	changesBefore int

	// results holds what each statement last gave in the open transaction.
	results map[label]int64
	// borrowing is true while a handler waits for the native transaction.
	borrowing    atomic.Bool
	disconnected bool
	// refused holds the dead letters that Kafka has refused.
	refused []*entry
	// expected is nil until the database has committed.
	expected *expected
	// hooked holds the records whose hooks have run.
	hooked []*entry
	// abandoned counts the records that were left to stuck code.
	abandoned int
}

func (c *consumer) startBatch(plan *sched.Plan) {
	w, j := c.w, c.newJob(c.ctx)
	j.plan, j.changesBefore = plan, w.changes
	for _, part := range plan.Parts {
		t := c.tenures[part.Partition.ID]
		w.require(t.batch == nil, "partition %d is in two open batches", t.ID)
		t.batch, j.parts = j, append(j.parts, t)
	}
	w.require(len(plan.Items) <= w.config.BatchRecords, "a batch has %d records", len(plan.Items))
	for _, item := range plan.Items {
		e := w.entryOf(item.Record.Raw)
		w.require(item.Step != sched.Save || e.called || item.Call.Duplicate, "G1: %v is saved though no call has succeeded", e)
		j.entries = append(j.entries, e)
	}
	w.note("batch", "consumer %d, job %d: %v", c.id, j.number, j.entries)
	go func() {
		report := c.committer.Commit(j.ctx, plan)
		j.finish(func() { j.end(report) })
	}()
}

func (j *job) end(report commit.Report) {
	w := j.w
	w.note("report", "job %d: committed %v, fenced %v, %v", j.number, report.Committed, report.Fenced, report.Err)
	if w.hasStore {
		j.checkReport(report)
	}
	if report.Committed && report.CutShort {
		w.note("cut short", "job %d", j.number)
	}
	j.sched.Ended(time.Now(), j.plan, report.Result)
	for _, t := range j.parts {
		t.batch = nil
		if held, stored := t.Progress(); w.hasStore && stored && w.chance(0.3) {
			p := w.partitions[t.ID]
			if w.commitOffset(p, t.generation, progress.Commit{Progress: progress.At(held.Watermark), HasStore: true, TopicID: topicID}) {
				w.require(held.Watermark <= p.watermark, "the mirror of partition %d is ahead of its row", p.id)
			}
		}
	}
	for _, stuck := range report.Stuck {
		j.abandoned += len(stuck.Items)
		waiter := j.newJob(j.consumer.ctx)
		go func() {
			<-stuck.Returned
			waiter.finish(func() {
				for _, item := range stuck.Items {
					j.sched.Unstuck(time.Now(), item, stuck.Failure)
				}
			})
		}()
	}
}

// committedToStore is the server's side of a commit.
func (j *job) committedToStore(tx *fakedb.Transaction) {
	w := j.w
	w.require(j.expected == nil, "job %d commits twice", j.number)
	done := map[*partition]progress.Progress{}
	for _, t := range j.parts {
		row, written := tx.Progress[t.ID]
		stored, err := progress.Decode(row.Watermark, row.Epoch, row.Ranges)
		w.require(written && err == nil, "job %d commits without the progress of partition %d: %v", j.number, t.ID, err)
		done[w.partitions[t.ID]] = stored
	}
	isDone := func(e *entry) bool { return done[e.partition].Has(e.offset) }
	j.checkSerial(tx, isDone)
	for _, t := range j.parts {
		j.takeEffect(w.partitions[t.ID], done[w.partitions[t.ID]], isDone)
	}
}

// takeEffect makes the items of p durable, with the progress that says so.
func (j *job) takeEffect(p *partition, done progress.Progress, isDone func(*entry) bool) {
	w := j.w
	w.note("commit", "consumer %d, partition %d at %v", j.id, p.id, done)
	for i, e := range j.entries {
		// With no store, a commit whose reply was lost is simply made again.
		if e.partition != p || !isDone(e) || e.done && !w.hasStore {
			continue
		}
		if e.done = true; j.plan.Items[i].Step == sched.DeadLetter {
			w.note("dead letter", "%v", e)
			w.ledger.DeadLettered(e.id)
		} else {
			w.ledger.Applied(e.id)
		}
	}
	p.watermark = done.Watermark
	for _, e := range p.log[:p.visible] {
		if has := done.Has(e.offset); e.id >= 0 && has != e.done {
			w.require(!has, "G1: progress %v passes over %v", done, e)
			w.require(!w.hasStore, "G2: progress %v leaves out %v, which has taken effect", done, e)
		}
	}
}

// sendLetters is how a consumer without a store sends dead letters.
func sendLetters(ctx context.Context, letters []outbox.Record) ([]error, error) {
	j := jobOf(ctx)
	w, refusals := j.w, make([]error, len(letters))
	err := request(ctx, func(answer func(time.Duration, error)) {
		if w.now < w.storeDownUntil {
			answer(w.latency(), errKafka)
			return
		}
		for i, letter := range letters {
			if w.chance(w.lossy) {
				refusals[i], j.refused = errKafka, append(j.refused, w.entryOf(letter.Value))
			}
		}
		answer(w.latency(), nil)
	})
	return refusals, err
}

// commitOffsets is how a consumer without a store commits.
func commitOffsets(ctx context.Context, commits map[int32]progress.Commit) error {
	j := jobOf(ctx)
	w := j.w
	return request(ctx, func(answer func(time.Duration, error)) {
		// The commit is on the wire now, so it arrives whatever becomes of the process.
		w.after(w.latency(), func() {
			lost, err := w.now < healAt && w.chance(w.lossy), errKafka
			if w.now < w.storeDownUntil || lost && w.chance(0.5) {
				w.note("lost commit", "job %d", j.number)
			} else {
				err = j.commitToKafka(commits)
			}
			if !lost {
				answer(w.latency(), err)
				return
			}
			w.note("lost reply", "job %d", j.number)
			answer(w.upTo(time.Second)+max(0, w.storeDownUntil-w.now), errKafka)
		})
	})
}

func (j *job) commitToKafka(commits map[int32]progress.Commit) (err error) {
	w := j.w
	for _, t := range j.parts {
		p, c := w.partitions[t.ID], commits[t.ID]
		size := len(c.EncodeRanges())
		w.require(size <= w.config.StampBytes, "the ranges take %d bytes of a stamp", size)
		if w.commitOffset(p, t.generation, c) {
			j.takeEffect(p, c.Progress, func(e *entry) bool { return !slices.Contains(j.refused, e) })
		} else {
			err = errKafka
		}
	}
	return err
}

// checkReport compares what the committer says with what the database has done.
func (j *job) checkReport(report commit.Report) {
	w := j.w
	if !report.Committed {
		w.require(j.expected == nil || len(report.Fenced) > 0, "job %d has committed, but reports an outage", j.number)
		return
	}
	if w.require(j.expected != nil, "job %d reports a commit that it has not made", j.number); j.expected == nil {
		return
	}
	for _, hook := range report.Hooks {
		_ = hook.Run(j.ctx)
	}
	w.require(slices.Equal(j.hooked, j.expected.applied), "G9: job %d runs the hooks of %v, but has applied %v", j.number, j.hooked, j.expected.applied)
	for i, outcome := range report.Outcomes {
		e, fate := j.entries[i], j.expected.fates[i]
		w.require(outcome.Fate == fate || fate == sched.PutOff && !outcome.IsDone(), "job %d reports fate %d for %v, and not %d", j.number, outcome.Fate, e, fate)
		if outcome.Fate == sched.Failed {
			w.note("rolled back", "%v: %v", e, outcome.Failure.Err)
			w.require(j.isDeserved(i, outcome.Failure), "G9: job %d blames %v for what does not happen at its place: %v", j.number, e, outcome.Failure.Err)
			if outcome.Failure.Kind == policy.Interrupted {
				e.interruptions++
			}
		}
	}
}

// isDeserved reports whether a failure costs nothing or is really the item's.
func (j *job) isDeserved(item int, failure *policy.Failure) bool {
	e, err := j.entries[item], failure.Err
	struck, isStrike := errors.AsType[*strike](err)
	switch {
	case failure.Kind == policy.Contended, failure.Kind == policy.Unavailable, failure.Kind == policy.Throttled:
		return true
	case failure.Kind == policy.Interrupted && j.disconnected:
		return true
	case isStrike:
		return struck.entry == e
	case errors.Is(err, policy.ErrTimeLimit):
		// A native statement runs on its handler's clock, waits for locks included.
		couldOverrun := e.nature == overdue || j.frozenUntil > j.started || usesNative(e.program)
		return couldOverrun && j.w.now-j.started >= timeLimit
	case errors.Is(err, errData), errors.Is(err, fakedb.ErrRefused), errors.Is(err, fakedb.ErrSyntax):
		// A failure keeps no locks, so another transaction may have changed its cause.
		return j.expected.fails[item] || j.expected.overlapped && canFail(e.program)
	}
	return false
}
