package sim

import (
	"context"
	"errors"
	"strconv"
	"testing/synctest"
	"time"

	"github.com/pawl/pawl/internal/commit"
	"github.com/pawl/pawl/internal/progress"
	"github.com/pawl/pawl/internal/record"
	"github.com/pawl/pawl/internal/sched"
	"github.com/pawl/pawl/internal/store"
	"github.com/pawl/pawl/internal/testkit/fakedb"
)

var (
	topic      = store.Topic{Group: "group", Name: "in"}
	errSkipped = errors.New("an operator has skipped the record")
)

// consumer is a process. It drives its scheduler as the engine does: Next runs after
// each event and at Wake, and never otherwise.
type consumer struct {
	w         *world
	id        int
	sched     *sched.Topic
	committer commit.Committer
	store     *store.Store
	// ctx ends with the process.
	ctx    context.Context
	cancel context.CancelFunc
	// sessions holds the connections that have opened a transaction.
	sessions []*fakedb.Session

	crashed     bool
	frozenUntil time.Duration
	backlog     []func()

	// assigned holds, by partition, the generation of what this process believes
	// that it owns, or 0.
	assigned []int
	tenures  []*tenure
	wake     time.Time

	wantsFetch, polling, paused, breakerOpen bool
	calls                                    int
	running                                  map[*entry]bool
}

type tenure struct {
	*sched.Partition
	ctx    context.Context
	cancel context.CancelFunc
	// batch is the open one that holds the partition, or nil.
	batch      *job
	generation int
	// cursor is the index of the next entry to fetch.
	cursor        int
	full, revoked bool
}

func newConsumer(w *world, id int) *consumer {
	n := len(w.partitions)
	c := &consumer{w: w, id: id, sched: sched.New(w.config), assigned: make([]int, n), tenures: make([]*tenure, n), running: map[*entry]bool{}}
	c.ctx, c.cancel = context.WithCancel(context.Background())
	letters, ignore := commit.DeadLetters{Group: topic.Group, Topic: "dead"}, func(context.Context, error) {}
	if w.hasStore {
		c.store = &store.Store{Driver: &fakedb.Driver{Manner: w.manner, Dial: dial}}
		c.committer = &commit.SQL{Runner: c.newRunner(), DeadLetters: letters, InboxKeep: time.Hour, Delayed: ignore}
	} else {
		c.committer = &commit.Kafka{DeadLetters: letters, Send: sendLetters, CommitOffsets: commitOffsets, Refused: ignore, Delayed: ignore}
	}
	return c
}

// kill ends the process. Its goroutines run to their ends, but nothing hears of them.
func (c *consumer) kill() {
	c.crashed = true
	c.cancel()
}

// resume runs a step of the process that the scheduler does not hear of.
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
			// A goroutine that one step wakes must not race with the next step.
			synctest.Wait()
		}
		c.backlog = c.backlog[:0]
	}
}

// after delivers an event to the scheduler.
func (c *consumer) after(d time.Duration, event func()) {
	c.resume(d, func() {
		event()
		c.next()
	})
}

func (c *consumer) next() {
	w := c.w
	actions := c.sched.Next(time.Now())
	for _, drop := range actions.Dropped {
		c.dropped(drop)
	}
	for _, r := range actions.Calls {
		c.call(r)
	}
	for _, b := range actions.Plans {
		c.startBatch(b)
	}
	for _, p := range actions.Fetching {
		if c.tenures[p.ID].full = p.Full(); p.Full() {
			w.note("full", "consumer %d, partition %d", c.id, p.ID)
		}
	}
	c.wantsFetch = actions.WantFetch
	c.poll()
	if wake := actions.Wake; !wake.IsZero() && (c.wake.IsZero() || wake.Before(c.wake)) {
		w.require(wake.After(time.Now()), "Wake is not in the future, so the engine would spin")
		c.wake = wake
		c.resume(time.Until(wake), func() {
			if c.wake.Equal(wake) {
				c.wake = time.Time{}
				c.next()
			}
		})
	}
	_, cause := c.sched.Breaker()
	open := cause != nil
	if open && !c.breakerOpen {
		w.note("breaker opens", "consumer %d", c.id)
	}
	c.breakerOpen = open
}

func (c *consumer) poll() {
	if !c.wantsFetch || c.polling {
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
	for end := min(p.visible, t.cursor+1+c.w.IntN(c.w.pollRecords)); t.cursor < end; t.cursor++ {
		if e := p.log[t.cursor]; e.id < 0 {
			c.sched.Pass(t.Partition, e.offset, 0)
		} else {
			c.sched.Arrive(t.Partition, e.record())
		}
	}
	held := 0
	for _, p := range c.sched.Snapshot().Partitions {
		held += p.Bytes
	}
	c.w.peakBytes = max(c.w.peakBytes, held)
}

// record returns e as a fetch gives it. Its value is its id.
func (e *entry) record() *record.Record {
	r := &record.Record{TopicID: topicID, ID: record.At(e.offset), Size: e.size}
	r.Data = record.Data{Topic: topic.Name, Partition: e.partition.id, Offset: e.offset, Raw: strconv.AppendInt(nil, int64(e.id), 10)}
	if e.key != "" {
		r.Lane = record.LaneOf([]byte(e.key))
	}
	return r
}

func (w *world) entryOf(value []byte) *entry {
	id, _ := strconv.Atoi(string(value))
	return w.entries[id]
}

func (c *consumer) assign(p *partition, generation int) {
	c.assigned[p.id] = generation
	if t := c.tenures[p.id]; t != nil {
		// A member rejoins only after it has given up what it had lost.
		c.sched.Lose(t.Partition)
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
		c.sched.Revoke(t.Partition, time.Now().Add(c.w.upTo(3*time.Second)))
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
			c.sched.Lose(t.Partition)
		}
	}
}

func (c *consumer) dropped(drop sched.Drop) {
	w := c.w
	p, t := w.partitions[drop.Partition.ID], c.tenures[drop.Partition.ID]
	c.tenures[p.id] = nil
	t.cancel()
	if t.batch != nil {
		t.batch.cancel()
	}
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
		j := c.newJob(c.ctx)
		go func() {
			rows, err := make([]store.ProgressRow, 1), error(nil)
			if w.hasStore {
				rows, err = c.store.TakeOver(j.ctx, topic, []int32{p.id})
			}
			j.finish(func() {
				if err != nil {
					c.takeOver(p, generation)
					return
				}
				c.after(w.latency(), func() {
					if c.assigned[p.id] == generation {
						c.begin(p, generation, rows[0].Token, progress.Takeover{HasStore: w.hasStore, TopicID: topicID, Row: rows[0].Position})
					}
				})
			})
		}()
	})
}

func (c *consumer) begin(p *partition, generation int, token int64, facts progress.Takeover) {
	w := c.w
	if p.visible > 0 {
		facts.LogEnd = p.log[p.visible-1].offset + 1
	}
	if p.commit != nil {
		committed, err := progress.ParseCommit(p.commit.offset, p.commit.metadata)
		w.require(err == nil, "reading the commit: %v", err)
		facts.Commit = &committed
	}
	start, err := facts.Decide()
	start = start.Fit(facts.LogStart, facts.LogEnd)
	if isOutdated := w.hasStore && w.server.Tables().Progress[p.id].Token != token; isOutdated && errors.Is(err, progress.ErrWrongDatabase) {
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
	t := &tenure{Partition: c.sched.Assign(time.Now(), sched.Tenure{ID: p.id, TopicID: topicID, Token: token, Start: start.Progress, Stored: stored}), generation: generation}
	t.ctx, t.cancel = context.WithCancel(c.ctx)
	for t.cursor < len(p.log) && p.log[t.cursor].offset < start.Watermark {
		t.cursor++
	}
	c.tenures[p.id] = t
}

func (c *consumer) skip(e *entry) {
	if t := c.tenures[e.partition.id]; t != nil {
		c.sched.Skip(t.Partition, record.At(e.offset), errSkipped)
	}
}
