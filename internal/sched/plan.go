package sched

import (
	"time"

	"github.com/pawl/pawl/internal/exec"
	"github.com/pawl/pawl/internal/policy"
	"github.com/pawl/pawl/internal/progress"
	"github.com/pawl/pawl/internal/record"
)

// BatchTime is how long a batch should hold its locks.
const BatchTime = 500 * time.Millisecond

// Plan is one transaction's worth of work. It does not change once Next has
// returned it, so any goroutine may read its exported fields.
type Plan struct {
	TopicID progress.TopicID
	Parts   []Part
	// Items are in offset order within a partition.
	Items []Item
	// LockWait is how long a record may wait for a lock behind other records,
	// whose locks the transaction then holds.
	LockWait time.Duration

	started time.Time
	full    bool
	// solo says that the plan holds one record that has cost others time, so that
	// it can fail alone.
	solo bool
}

// Part is a partition's share of a plan.
type Part struct {
	Partition *Partition
	// Token is what the partition's row must hold.
	Token int64
	base  progress.Progress
}

// Item is a record in a plan.
type Item struct {
	Record *record.Record
	Step   Step
	// Follows is the index of the item before this one in its key, or -1.
	Follows int
	// Attempts counts those that the record has spent.
	Attempts int
	// Failure is the record's latest, or nil. It is the cause of a DeadLetter step.
	Failure *policy.Failure
	// Call is what a Save step commits.
	Call *exec.Call

	partition *Partition
	lane      *lane
	part      int
	span      progress.Range
}

// Fate is what became of an item.
type Fate uint8

// The fates.
const (
	// PutOff items did not run, or were rolled back through no fault of theirs.
	PutOff Fate = iota
	Succeeded
	// Duplicate items were skipped by the inbox.
	Duplicate
	Failed
	// Abandoned items have code that has not returned. Unstuck follows.
	Abandoned
)

// Outcome is an item's fate, and its reason.
type Outcome struct {
	Fate Fate
	// Costly says that the failure held up the other records.
	Costly bool
	// Failure is the cause of the fate Failed.
	Failure *policy.Failure
}

// IsDone reports whether a commit makes the item's record done.
func (o Outcome) IsDone() bool { return o.Fate == Succeeded || o.Fate == Duplicate }

// Result is how a plan ended.
type Result struct {
	// Outcomes has one for each item. Without a commit, only Abandoned counts.
	Outcomes  []Outcome
	Committed bool
	// Token is what the rows hold after a commit.
	Token int64
	// Fenced lists the partitions whose rows hold an unexpected token. A plan
	// that is neither committed nor fenced has met an outage.
	Fenced []int32

	// CutShort says that the transaction could not take all the items.
	CutShort bool
	// Contended says that it lost a deadlock or a wait for a lock.
	Contended bool
	// RoundTrips says that its records paid for round trips of their own.
	RoundTrips bool
	// OnePerKey says that two records of one key could not share it.
	OnePerKey bool
}

// Progress returns what to store for each part, given the outcomes.
func (p *Plan) Progress(outcomes []Outcome) []progress.Progress {
	type done struct {
		spans []progress.Range
		epoch int32
		end   int64
	}
	parts := make([]done, len(p.Parts))
	for i := range p.Items {
		item := &p.Items[i]
		if !outcomes[i].IsDone() || item.span == (progress.Range{}) {
			continue
		}
		d := &parts[item.part]
		if last := len(d.spans) - 1; last >= 0 && d.spans[last].To == item.span.From {
			d.spans[last].To = item.span.To
		} else {
			d.spans = append(d.spans, item.span)
		}
		if item.span.To > d.end {
			d.epoch, d.end = item.Record.Epoch, item.span.To
		}
	}
	all := make([]progress.Progress, len(p.Parts))
	for i, d := range parts {
		all[i] = p.Parts[i].base.With(d.epoch, d.spans...)
	}
	return all
}
