package engine

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/pawl/pawl/internal/exec"
	"github.com/pawl/pawl/internal/policy"
	"github.com/pawl/pawl/internal/record"
	"github.com/pawl/pawl/internal/sched"
)

var errStillRunning = errors.New("the handler is still running past its time limit or the grace")

// call is an attempt that the scheduler has asked for. Its zero value is none.
type call struct {
	asked sched.Call
	made  *exec.Call
	// ctx ends with the record's tenure.
	ctx context.Context
}

// runningCalls is guarded by the topic's lock.
type runningCalls struct {
	all map[*exec.Call]overdue
	// watched says that a search for stuck calls is due.
	watched bool
}

// overdue is a call's step that still runs though its context has ended. It is
// zero for any other call.
type overdue struct {
	step     *exec.Step
	since    time.Time
	reported bool
}

// newCall runs under the lock.
func (t *topic) newCall(asked sched.Call) call {
	c := call{asked, exec.NewCall(asked.Record, asked.Attempt), t.held[asked.Partition.ID].tenure.Context()}
	t.calls.all[c.made] = overdue{}
	t.watchCalls()
	return c
}

// work makes a call, and then the one that takes its place, on a stack that has
// already grown. Nothing waits for its goroutine, since a handler may never
// return; the tenure's end is what cancels it.
func (t *topic) work(next call) {
	defer func() {
		// A handler has ended the goroutine.
		if next.made != nil {
			go t.work(next)
		}
	}()
	for next.made != nil {
		t.call(next, &next)
	}
}

func (t *topic) call(c call, next *call) {
	*next = call{}
	t.Runner.RunCall(c.ctx, c.made, func(failure *policy.Failure) {
		if failure != nil && errors.Is(failure.Err, exec.ErrNoStore) {
			// Every retry would repeat the outside call, and none could commit.
			t.engine.fail(fatal{fmt.Errorf("topic %q: %w", t.source.Name, exec.ErrNoStore)})
		}
		if failure != nil && c.ctx.Err() == nil {
			t.reportFailure(c.asked.Record, failure)
		}
		t.advance(func(now time.Time) {
			if t.calls.all[c.made].reported {
				t.reportUnstuck()
			}
			delete(t.calls.all, c.made)
			t.sched.Returned(now, c.asked, c.made, failure)
		}, next)
	})
}

// watchCalls runs under the lock. It looks for stuck calls for as long as any
// call runs, which may be beyond a shutdown. A few looks a second cost far less
// than waiting on the context of each call.
func (t *topic) watchCalls() {
	if t.calls.watched || len(t.calls.all) == 0 {
		return
	}
	t.calls.watched = true
	time.AfterFunc(exec.StuckAfter/4, func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		t.findStuckCalls(time.Now())
		t.calls.watched = false
		t.watchCalls()
	})
}

func (t *topic) findStuckCalls(now time.Time) {
	for c, o := range t.calls.all {
		switch step := c.Step(); {
		case o.reported || step == nil || step.Err() == nil:
		case step != o.step:
			t.calls.all[c] = overdue{step: step, since: now}
		case now.Sub(o.since) >= exec.StuckAfter:
			t.calls.all[c] = overdue{reported: true}
			t.reportStuck(c.Message.Record)
		}
	}
}

func (t *topic) reportStuck(r *record.Record) {
	t.monitor.Counts.Stuck.Add(1)
	t.monitor.Alarms.Stuck.Raise(errStillRunning, where(r)...)
}

func (t *topic) reportUnstuck() {
	if t.monitor.Counts.Stuck.Add(-1) == 0 {
		t.monitor.Alarms.Stuck.Clear()
	}
}
