package engine

import (
	"sync/atomic"

	"github.com/pawl/pawl/status"
)

type counts struct {
	handled, duplicates, failures, deadLetters atomic.Int64
	fenced, lost, truncated, recreated         atomic.Int64
	hookFailures, hooksDropped, stuck          atomic.Int64
}

// Counts returns a topic's counts, which are zero for an unknown topic.
func (e *Engine) Counts(name string) status.Counts {
	if t := e.topic(name); t != nil {
		return t.counts.load()
	}
	return status.Counts{}
}

func (c *counts) load() status.Counts {
	return status.Counts{
		Handled: c.handled.Load(), Duplicates: c.duplicates.Load(), Failures: c.failures.Load(), DeadLetters: c.deadLetters.Load(),
		Fenced: c.fenced.Load(), Lost: c.lost.Load(), Truncated: c.truncated.Load(), Recreated: c.recreated.Load(),
		HookFailures: c.hookFailures.Load(), HooksDropped: c.hooksDropped.Load(), Stuck: c.stuck.Load(),
	}
}
