package sim

import (
	"fmt"
	"slices"
	"time"

	"github.com/pawl/pawl/internal/progress"
)

// partition is a log, and its place in the group.
type partition struct {
	id  int32
	log []*entry
	// visible counts the entries that have been produced so far.
	visible int
	end     int64

	// owner is nil during a rebalance. generation rises with each new owner.
	owner      *consumer
	generation int
	commit     *offsetCommit

	// watermark is the durable one, in the row or else in the commit.
	watermark int64
}

type offsetCommit struct {
	offset   int64
	metadata string
}

// entry is a record or, if its id is negative, a transaction's marker.
type entry struct {
	id             int
	partition      *partition
	offset         int64
	key, ledgerKey string
	size           int
	previous       *entry
	nature         nature
	program        []op
	inboxKey       string

	// interruptions counts the failures that a broken connection has caused.
	interruptions int
	// fixed says that the handler has had a fix for the record.
	fixed bool
	// struck says that a nature which strikes once has done so, and ran that a fickle
	// record has had its first run.
	struck, ran bool
	// called says that a call has succeeded; done, that the outcome is durable.
	called, done bool
}

func (e *entry) String() string {
	return fmt.Sprintf("record %d (%d@%d, key %q, nature %d)", e.id, e.partition.id, e.offset, e.key, e.nature)
}

func (w *world) produce() {
	keys, gaps, odd := pick(w, 1, 3, 40), pick(w, 0, 0.1, 0.5), pick(w, 0, 0.05, 0.3)
	author, inboxKeys, fickleness := w.newAuthor(), pick(w, 0, 0, 20, 300), pick(w, 0, 0, 0, 0.4)
	if author.picky {
		// Failures then often rest on what a record wrote that has since failed itself.
		fickleness = 0.5
	}
	for id := range pick[int32](w, 1, 2, 5) {
		p := &partition{id: id}
		w.partitions = append(w.partitions, p)
		last := map[string]*entry{}
		for range 1 + w.IntN(80) {
			if w.chance(gaps) {
				p.end += pick[int64](w, 1, 3, 200, 1<<33)
			}
			e := &entry{id: -1, partition: p, offset: p.end}
			p.log, p.end = append(p.log, e), p.end+1
			if w.chance(gaps / 2) {
				continue
			}
			e.id, e.size = len(w.entries), 1+w.IntN(maxRecordSize)
			w.entries = append(w.entries, e)
			if w.hasStore {
				e.program = author.program()
			}
			if w.hasStore && inboxKeys > 0 && w.chance(0.8) {
				e.inboxKey = fmt.Sprint(w.IntN(inboxKeys))
			}
			if w.chance(0.9) {
				e.key = fmt.Sprint(w.IntN(keys))
				e.ledgerKey, e.previous, last[e.key] = fmt.Sprint(id, "/", e.key), last[e.key], e
			}
			w.ledger.Produced(e.id, e.ledgerKey)
			if w.chance(odd) {
				e.nature = nature(w.IntN(int(natures)))
			} else if w.chance(fickleness) {
				e.nature = fickle
			}
			if e.nature >= poison || canFail(e.program) {
				w.ledger.Bad(e.id)
			}
		}
		if w.chance(0.1) {
			w.inherit(p)
		}
		for range w.IntN(5) {
			w.after(w.upTo(healAt), func() { w.reveal(p, 1+w.IntN(40)) })
		}
		w.after(w.upTo(healAt), func() { w.reveal(p, len(p.log)) })
	}
	w.holdAKey()
}

// inherit gives p the commit of the consumer that pawl replaces.
func (w *world) inherit(p *partition) {
	p.visible = w.IntN(len(p.log))
	p.commit = &offsetCommit{offset: p.log[p.visible].offset}
	p.visible++
	for _, e := range p.log[:p.visible-1] {
		if e.done = true; e.id >= 0 {
			w.ledger.Excused(e.id)
		}
	}
}

// holdAKey picks a record to be stuck, if no limit then stops the other keys.
func (w *world) holdAKey() {
	roomy := w.config.BufferBytes == 1<<20 && w.config.Workers != 1 && (w.hasStore || w.config.StampBytes == progress.MaxStampedRanges)
	if e := pick(w, w.partitions[0].log...); roomy && e.key != "" && !e.done {
		w.held = e
	}
}

func (w *world) reveal(p *partition, entries int) {
	p.visible = min(len(p.log), p.visible+entries)
	for _, c := range w.consumers {
		c.poll()
	}
}

// hand gives p to any consumer.
func (w *world) hand(p *partition) {
	c := pick(w, w.consumers...)
	p.owner = c
	p.generation++
	generation := p.generation
	c.after(0, func() { c.assign(p, generation) })
}

// move is an orderly rebalance: p gets its next owner when this one has let go.
func (w *world) move(p *partition) {
	w.note("move", "partition %d", p.id)
	if c := p.owner; c != nil {
		generation := p.generation
		c.after(0, func() { c.revoke(p, generation) })
	}
}

// release ends an assignment, unless it has ended before.
func (w *world) release(p *partition, generation int, wait time.Duration) {
	if p.generation == generation {
		p.owner = nil
		p.generation++
		w.after(wait, func() { w.hand(p) })
	}
}

func (w *world) expel(c *consumer) {
	for _, p := range w.partitions {
		if p.owner == c {
			w.release(p, p.generation, w.upTo(2*time.Second))
		}
	}
}

func (w *world) crash(c *consumer) {
	w.note("crash", "consumer %d", c.id)
	c.kill()
	w.dropConnections(c)
	w.consumers[slices.Index(w.consumers, c)] = newConsumer(w, c.id)
	w.expel(c)
}

// freeze stops c for a while. If the group expels it meanwhile, it wakes as a
// zombie that works on until it hears of that.
func (w *world) freeze(c *consumer) {
	w.note("freeze", "consumer %d", c.id)
	d := w.upTo(6 * time.Second)
	c.frozenUntil = max(c.frozenUntil, w.now+d)
	w.after(d, c.catchUp)
	if w.chance(0.7) {
		w.after(d/3, func() {
			w.note("expel", "consumer %d", c.id)
			w.zombies = true
			w.expel(c)
			c.after(d+w.upTo(2*time.Second), c.loseStale)
		})
	}
}

// commitOffset is refused for a member of an earlier generation.
func (w *world) commitOffset(p *partition, generation int, c progress.Commit) bool {
	if p.generation == generation {
		p.commit = &offsetCommit{c.Watermark, c.Stamp()}
	}
	return p.generation == generation
}
