// Package check holds the guarantees G1 to G8 as checkers over plain
// observations. A test writes what it produced and what it saw into a Ledger,
// and each checker returns nil or an error that names the first violation.
package check

import (
	"hash/fnv"
	"math"
	"sync"
)

// Ledger holds what was produced and what became of it, in 16 bytes a record.
//
// The test numbers its records from 0, with few holes, and so that the numbers
// of one key rise in offset order. Report a record as Produced before reporting
// anything else about it. The zero value is ready, and safe for concurrent use.
type Ledger struct {
	mu      sync.Mutex
	records []entry
	// keys[0] stands for no key.
	keys     []key
	keyIndex map[string]uint32

	strangers, effectOrder, callOrder, publishOrder, callKeys, messageIDs violations
}

type entry struct {
	key uint32
	// callKey and messageID are hashes of the first that were seen, or 0.
	callKey, messageID uint32
	applied, calls     uint8
	flags              flags
}

type flags uint8

const (
	produced flags = 1 << iota
	bad
	excused
	dead
)

// key holds the highest record of a key that was seen in each way.
type key struct {
	name                       string
	applied, called, published int
}

// Produced notes a record that Kafka has acknowledged. Records with the same
// key must keep their order; the empty key orders nothing.
func (l *Ledger) Produced(id int, keyName string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.keys == nil {
		l.keys, l.keyIndex = []key{{}}, map[string]uint32{"": 0}
	}
	index, known := l.keyIndex[keyName]
	if !known {
		index = uint32(len(l.keys))
		l.keyIndex[keyName], l.keys = index, append(l.keys, key{name: keyName})
	}
	if id >= len(l.records) {
		l.records = append(l.records, make([]entry, id+1-len(l.records))...)
	}
	l.records[id].key = index
	l.records[id].flags |= produced
}

// Bad notes that the record is one which may be dead-lettered.
func (l *Ledger) Bad(id int) { l.flag(id, bad) }

// Excused notes that retention or an operator may have skipped the record.
func (l *Ledger) Excused(id int) { l.flag(id, excused) }

// DeadLettered notes a durable dead letter of the record.
func (l *Ledger) DeadLettered(id int) { l.flag(id, dead) }

// Applied notes one committed effect of the record. Report the effects of a
// key in the order of their commits.
func (l *Ledger) Applied(id int) {
	l.observe(id, func(e *entry, k *key) {
		if e.applied == 0 && e.key != 0 && id < k.applied {
			l.effectOrder.add("record %d of key %q took effect after record %d", id, k.name, k.applied)
		}
		increment(&e.applied)
		k.applied = max(k.applied, id)
	})
}

// Called notes an outside call for the record, also one that failed. Report
// the calls of a key in the order in which they arrived.
func (l *Ledger) Called(id int, idempotencyKey string) {
	l.observe(id, func(e *entry, k *key) {
		if e.key != 0 && id < k.called {
			l.callOrder.add("record %d of key %q was called after record %d", id, k.name, k.called)
		}
		if !sameAsFirst(&e.callKey, idempotencyKey) {
			l.callKeys.add("record %d was called with the idempotency key %q, which is empty or not its first", id, idempotencyKey)
		}
		increment(&e.calls)
		k.called = max(k.called, id)
	})
}

// Published notes a delivery of the one record that the handler of record id
// published. Report the deliveries of a key in offset order.
func (l *Ledger) Published(id int, messageID string) {
	l.observe(id, func(e *entry, k *key) {
		if e.messageID == 0 && e.key != 0 && id < k.published {
			l.publishOrder.add("record %d of key %q was first delivered after record %d", id, k.name, k.published)
		}
		if !sameAsFirst(&e.messageID, messageID) {
			l.messageIDs.add("record %d was published under the ID %q, which is empty or not its first", id, messageID)
		}
		k.published = max(k.published, id)
	})
}

func (l *Ledger) flag(id int, f flags) { l.observe(id, func(e *entry, _ *key) { e.flags |= f }) }

func (l *Ledger) observe(id int, note func(*entry, *key)) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if id < 0 || id >= len(l.records) || l.records[id].flags&produced == 0 {
		l.strangers.add("record %d was seen but never produced", id)
		return
	}
	note(&l.records[id], &l.keys[l.records[id].key])
}

func increment(count *uint8) {
	if *count < math.MaxUint8 {
		*count++
	}
}

func sameAsFirst(first *uint32, text string) bool {
	hash := fnv.New32a()
	hash.Write([]byte(text))
	sum := max(1, hash.Sum32())
	if *first == 0 {
		*first = sum
	}
	return *first == sum && text != ""
}
