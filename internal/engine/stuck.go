package engine

import (
	"errors"
	"time"

	"github.com/pawl/pawl/internal/runner"
)

var errStillRunning = errors.New("the handler is still running past its time limit or the grace")

// overdue is a call's step that still runs though its context has ended.
type overdue struct {
	since    time.Time
	reported bool
}

// watchCalls runs under the lock. It looks for stuck calls for as long as any
// call runs, which may be beyond a shutdown. A few looks a second cost far less
// than waiting on the context of each call.
func (t *topic) watchCalls() {
	if t.watchingCalls || len(t.core.Calls()) == 0 {
		return
	}
	t.watchingCalls = true
	time.AfterFunc(runner.StuckAfter/4, func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		t.findStuckCalls(time.Now())
		t.watchingCalls = false
		t.watchCalls()
	})
}

func (t *topic) findStuckCalls(now time.Time) {
	found := map[*runner.Step]overdue{}
	for _, r := range t.core.Calls() {
		step := r.Payload.Step()
		if step == nil || step.Err() == nil {
			continue
		}
		o, known := t.overdue[step]
		if !known {
			o.since = now
		} else if !o.reported && now.Sub(o.since) >= runner.StuckAfter {
			o.reported = true
			t.reportStuck(r)
		}
		found[step] = o
	}
	for step, o := range t.overdue {
		if _, still := found[step]; o.reported && !still {
			t.reportUnstuck()
		}
	}
	t.overdue = found
}

func (t *topic) reportStuck(r *runner.Record) {
	t.counts.stuck.Add(1)
	t.alarms.stuck.Raise(errStillRunning, where(r)...)
}

func (t *topic) reportUnstuck() {
	if t.counts.stuck.Add(-1) == 0 {
		t.alarms.stuck.Clear()
	}
}
