package sim

import (
	"errors"
	"time"

	"github.com/pawl/pawl/internal/core"
	"github.com/pawl/pawl/internal/progress"
)

type (
	record = core.Record[*entry]
	batch  = core.Batch[*entry]
)

// consumer is a process. It drives its core as the engine does: Next runs after
// each event and at Wake, and never otherwise.
type consumer struct {
	w    *world
	id   int
	core *core.Topic[*entry]

	crashed     bool
	frozenUntil time.Duration
	backlog     []func()

	// assigned holds, by partition, the generation of what this process believes
	// that it owns, or 0.
	assigned []int
	tenures  []*tenure
	wake     time.Time

	hungry, polling, breakerOpen bool
	calls                        int
	running                      map[*entry]bool
}

type tenure struct {
	*core.Partition[*entry]
	generation int
	// cursor is the index of the next entry to fetch.
	cursor        int
	full, inBatch bool
	revoked       bool
}

func newConsumer(w *world, id int) *consumer {
	n := len(w.partitions)
	return &consumer{w: w, id: id, core: core.New[*entry](w.config), assigned: make([]int, n), tenures: make([]*tenure, n), running: map[*entry]bool{}}
}

// resume runs a step of the process that the core does not hear of.
func (c *consumer) resume(d time.Duration, step func()) {
	c.w.after(d, func() {
		c.backlog = append(c.backlog, step)
		c.catchUp()
	})
}

// catchUp runs the steps that are due, in their order, unless c is frozen.
func (c *consumer) catchUp() {
	if !c.crashed && c.w.now >= c.frozenUntil {
		for _, step := range c.backlog {
			step()
		}
		c.backlog = c.backlog[:0]
	}
}

// after delivers an event to the core.
func (c *consumer) after(d time.Duration, event func()) {
	c.resume(d, func() {
		event()
		c.next()
	})
}

func (c *consumer) next() {
	w := c.w
	actions := c.core.Next(w.clock())
	for _, drop := range actions.Dropped {
		c.dropped(drop)
	}
	for _, r := range actions.Calls {
		c.call(r)
	}
	for _, b := range actions.Batches {
		c.startBatch(b)
	}
	for _, p := range actions.Fetching {
		if c.tenures[p.ID].full = p.Full(); p.Full() {
			w.note("full", "consumer %d, partition %d", c.id, p.ID)
		}
	}
	c.hungry = actions.Hungry
	c.poll()
	if wake := actions.Wake; !wake.IsZero() && (c.wake.IsZero() || wake.Before(c.wake)) {
		w.require(wake.After(w.clock()), "Wake is not in the future, so the engine would spin")
		c.wake = wake
		c.resume(wake.Sub(w.clock()), func() {
			if c.wake.Equal(wake) {
				c.wake = time.Time{}
				c.next()
			}
		})
	}
	open, _, _ := c.core.Breaker()
	if open && !c.breakerOpen {
		w.note("breaker opens", "consumer %d", c.id)
	}
	c.breakerOpen = open
}

func (c *consumer) poll() {
	if !c.hungry || c.polling {
		return
	}
	first := c.w.IntN(len(c.tenures))
	for i := range c.tenures {
		t := c.tenures[(first+i)%len(c.tenures)]
		if t != nil && !t.full && !t.revoked && t.cursor < c.w.partitions[t.ID].visible {
			c.polling = true
			c.after(c.w.latency(), func() { c.receive(t) })
			return
		}
	}
}

func (c *consumer) receive(t *tenure) {
	c.polling = false
	p := c.w.partitions[t.ID]
	for end := min(p.visible, t.cursor+1+c.w.IntN(pollRecords)); t.cursor < end; t.cursor++ {
		if e := p.log[t.cursor]; e.id < 0 {
			c.core.Pass(t.Partition, e.offset, 0)
		} else {
			c.core.Arrive(t.Partition, &record{Payload: e, Offset: e.offset, Key: e.key, Keyed: e.key != "", Size: e.size})
		}
	}
	held := 0
	for _, p := range c.core.Partitions() {
		_, bytes := p.Buffered()
		held += bytes
	}
	c.w.peakBytes = max(c.w.peakBytes, held)
}

func (c *consumer) assign(p *partition, generation int) {
	c.assigned[p.id] = generation
	if t := c.tenures[p.id]; t != nil {
		// A member rejoins only after it has given up what it had lost.
		c.core.Lose(t.Partition)
	}
	c.takeOver(p, generation)
}

func (c *consumer) revoke(p *partition, generation int) {
	if c.assigned[p.id] != generation {
		return
	}
	c.assigned[p.id] = 0
	if t := c.tenures[p.id]; t != nil {
		t.revoked = true
		c.core.Revoke(t.Partition, c.w.clock().Add(c.w.upTo(3*time.Second)))
	} else {
		c.w.release(p, generation, c.w.latency())
	}
}

// loseStale is how an expelled member hears of it.
func (c *consumer) loseStale() {
	for _, p := range c.w.partitions {
		if c.assigned[p.id] != p.generation {
			c.assigned[p.id] = 0
		}
		if t := c.tenures[p.id]; t != nil && t.generation != p.generation {
			c.core.Lose(t.Partition)
		}
	}
}

func (c *consumer) dropped(drop core.Drop[*entry]) {
	w := c.w
	p, t := w.partitions[drop.Partition.ID], c.tenures[drop.Partition.ID]
	c.tenures[p.id] = nil
	if drop.Fenced {
		w.note("fenced", "consumer %d, partition %d", c.id, p.id)
	}
	switch {
	case t.revoked:
		w.release(p, t.generation, w.latency())
	// After a fence, the coordinator must confirm the assignment.
	case t.generation == p.generation && c.assigned[p.id] == t.generation:
		c.takeOver(p, t.generation)
	}
}

// takeOver replaces the token, and later reads the commit and decides.
func (c *consumer) takeOver(p *partition, generation int) {
	w := c.w
	c.resume(w.latency()+max(0, w.storeDownUntil-w.now), func() {
		if c.assigned[p.id] != generation {
			return
		}
		facts := progress.Takeover{HasStore: w.hasStore, TopicID: topicID}
		w.tokens++
		p.token = w.tokens
		token := p.token
		if p.row != nil {
			stored, err := progress.Decode(p.row.watermark, p.row.epoch, p.row.ranges)
			w.require(err == nil, "reading the row: %v", err)
			facts.Row = &progress.Stored{Progress: stored, TopicID: topicID}
		}
		c.after(w.latency(), func() {
			if c.assigned[p.id] == generation {
				c.begin(p, generation, token, facts)
			}
		})
	})
}

func (c *consumer) begin(p *partition, generation int, token int64, facts progress.Takeover) {
	w := c.w
	if p.visible > 0 {
		facts.LogEnd = p.log[p.visible-1].offset + 1
	}
	if p.commit != nil {
		commit, err := progress.ParseCommit(p.commit.offset, p.commit.metadata)
		w.require(err == nil, "reading the commit: %v", err)
		facts.Commit = &commit
	}
	start, err := facts.Decide()
	start = start.Fit(facts.LogStart, facts.LogEnd)
	if isOutdated := w.hasStore && p.token != token; isOutdated && errors.Is(err, progress.ErrWrongDatabase) {
		// Another owner has written the row and its mirror since this one looked.
		if p.generation == generation {
			c.takeOver(p, generation)
		}
		return
	} else if !isOutdated {
		w.require(err == nil && !start.Restored && start.Truncated+start.Lost == 0, "taking partition %d over: %+v, %v", p.id, start, err)
	}
	w.note("takeover", "consumer %d, partition %d at %v", c.id, p.id, start.Progress)
	stored := facts.Row != nil && facts.Row.Equal(start.Progress)
	t := &tenure{Partition: c.core.Assign(w.clock(), p.id, token, start.Progress, stored), generation: generation}
	for t.cursor < len(p.log) && p.log[t.cursor].offset < start.Watermark {
		t.cursor++
	}
	c.tenures[p.id] = t
}

func (c *consumer) skip(e *entry) {
	if t := c.tenures[e.partition.id]; t != nil {
		c.core.Skip(t.Partition, e.offset, errHandler)
	}
}
