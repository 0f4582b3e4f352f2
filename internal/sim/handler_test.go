package sim

import (
	"errors"
	"strconv"
	"time"

	"github.com/pawl/pawl/internal/core"
)

// nature is what a record does to its handler.
type nature uint8

const (
	good nature = iota
	slow
	// These strike once.
	flaky
	throttled
	contended
	interrupted
	stuck
	// These strike every time.
	poison
	permanent
	malformed
	natures
)

var (
	errHandler = errors.New("the handler failed")
	failures   = [natures]core.Kind{
		throttled: core.Throttled, contended: core.Contended, interrupted: core.Interrupted,
		permanent: core.Permanent, malformed: core.Malformed,
	}
)

// handle runs e's handler. If hangs is set, it ignores its time limit.
func (c *consumer) handle(e *entry) (failure *core.Failure, hangs bool) {
	w := c.w
	w.require(!c.running[e], "consumer %d starts %v beside a copy that still runs", c.id, e)
	open, since, _ := c.core.Breaker()
	switch {
	case e == w.held:
		return &core.Failure{Kind: core.Contended, Err: errHandler}, true
	case w.now < w.supplierDownUntil:
		return &core.Failure{Kind: w.supplierFailure, Err: errHandler}, false
	case e.nature <= slow, e.nature < poison && e.struck:
		return nil, false
	case open && w.clock().Sub(since) > 20*time.Second:
		// Only bad records are left, and somebody has answered the alert with a fix.
		return nil, false
	}
	e.struck = true
	return &core.Failure{Kind: failures[e.nature], Err: errHandler, After: w.upTo(2 * time.Second)}, e.nature == stuck
}

// hang reports the handler's return long after its time limit.
func (c *consumer) hang(e *entry, returned func()) {
	w := c.w
	c.resume(w.upTo(10*time.Second), func() {
		if e == w.held {
			if w.heldUp() != nil {
				c.hang(e, returned)
				return
			}
			w.note("held key is freed", "%v", e)
			w.held = nil
		}
		c.after(0, returned)
	})
}

func (c *consumer) call(r *record) {
	w, e := c.w, r.Payload
	w.require(e.previous == nil || e.previous.done, "G3: %v is called before the progress of %v is durable", e, e.previous)
	w.require(c.calls < w.config.Workers, "more calls than workers")
	w.require(!c.core.Paused() && !r.Partition().Draining(), "%v is called during a pause or a revoke", e)
	w.ledger.Called(e.id, strconv.FormatInt(r.Offset, 10))
	failure, hangs := c.handle(e)
	w.note("call", "consumer %d, %v: %v", c.id, e, failure)
	c.running[e], e.called = true, e.called || failure == nil
	c.calls++
	returned := func() {
		delete(c.running, e)
		c.calls--
		c.core.Returned(w.clock(), r, failure)
	}
	switch {
	case hangs:
		w.note("stuck", "%v", e)
		c.hang(e, returned)
	case e.nature == slow:
		c.after(w.upTo(4*time.Second), returned)
	default:
		c.after(w.latency(), returned)
	}
}
