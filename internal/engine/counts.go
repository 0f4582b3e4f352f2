package engine

import "sync/atomic"

type counts struct {
	handled, duplicates, failures, deadLetters atomic.Int64
	fenced, lost, truncated, recreated         atomic.Int64
	hookFailures, hooksDropped, stuck          atomic.Int64
}

// Counts is the public pawl.Counts, which converts to it.
type Counts struct {
	Handled      int64
	Duplicates   int64
	Failures     int64
	DeadLetters  int64
	Fenced       int64
	Lost         int64
	Truncated    int64
	Recreated    int64
	HookFailures int64
	HooksDropped int64
	Stuck        int64
}

// Counts returns a topic's counts, which are zero for an unknown topic.
func (e *Engine) Counts(name string) Counts {
	t := e.topic(name)
	if t == nil {
		return Counts{}
	}
	c := &t.counts
	return Counts{
		Handled: c.handled.Load(), Duplicates: c.duplicates.Load(), Failures: c.failures.Load(), DeadLetters: c.deadLetters.Load(),
		Fenced: c.fenced.Load(), Lost: c.lost.Load(), Truncated: c.truncated.Load(), Recreated: c.recreated.Load(),
		HookFailures: c.hookFailures.Load(), HooksDropped: c.hooksDropped.Load(), Stuck: c.stuck.Load(),
	}
}
