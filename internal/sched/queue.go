package sched

import "time"

// fifo is a plain queue.
type fifo[T any] struct {
	items []T
	head  int
}

func (q *fifo[T]) len() int    { return len(q.items) - q.head }
func (q *fifo[T]) all() []T    { return q.items[q.head:] }
func (q *fifo[T]) first() T    { return q.items[q.head] }
func (q *fifo[T]) push(item T) { q.items = append(q.items, item) }

func (q *fifo[T]) pop() T {
	var zero T
	item := q.items[q.head]
	q.items[q.head] = zero
	q.head++
	if q.head >= q.len() {
		// Moving no more than was popped keeps a pop's cost constant.
		n := copy(q.items, q.all())
		clear(q.items[n:])
		q.items, q.head = q.items[:n], 0
	}
	return item
}

// removeIf returns the items that it took out.
func (q *fifo[T]) removeIf(match func(T) bool) (removed []T) {
	all := q.all()
	*q = fifo[T]{}
	for _, item := range all {
		if match(item) {
			removed = append(removed, item)
		} else {
			q.push(item)
		}
	}
	return removed
}

// heap is a priority queue, lowest rank first. container/heap would allocate for
// each item, and read each rank through an interface.
type heap[T any] []ranked[T]

type ranked[T any] struct {
	rank int64
	item T
}

func (h *heap[T]) push(item T, rank int64) {
	*h = append(*h, ranked[T]{rank, item})
	for q, i := *h, len(*h)-1; i > 0 && q[i].rank < q[(i-1)/2].rank; i = (i - 1) / 2 {
		q[i], q[(i-1)/2] = q[(i-1)/2], q[i]
	}
}

func (h *heap[T]) pop() T {
	q, last := *h, len(*h)-1
	item := q[0].item
	q[0], q[last] = q[last], ranked[T]{}
	q = q[:last]
	for i, child := 0, 1; child < last; i, child = child, 2*child+1 {
		if child+1 < last && q[child+1].rank < q[child].rank {
			child++
		}
		if q[i].rank <= q[child].rank {
			break
		}
		q[i], q[child] = q[child], q[i]
	}
	*h = q
	return item
}

// removeIf returns the items that it took out.
func (h *heap[T]) removeIf(match func(T) bool) (removed []T) {
	all := *h
	*h = nil
	for _, r := range all {
		if match(r.item) {
			removed = append(removed, r.item)
		} else {
			h.push(r.item, r.rank)
		}
	}
	return removed
}

// readyLanes holds a partition's ready lanes in offset order. New records arrive
// in that order, so only the lanes that come back need a heap.
type readyLanes struct {
	arrived  fifo[*lane]
	returned heap[*lane]
}

func (q *readyLanes) len() int { return q.arrived.len() + len(q.returned) }

func (q *readyLanes) add(l *lane) {
	if all := q.arrived.all(); len(all) == 0 || all[len(all)-1].rank() < l.rank() {
		q.arrived.push(l)
	} else {
		q.returned.push(l, l.rank())
	}
}

func (q *readyLanes) returnedGoFirst() bool {
	return len(q.returned) > 0 && (q.arrived.len() == 0 || q.returned[0].rank < q.arrived.first().rank())
}

// first returns nil if there is none.
func (q *readyLanes) first() *lane {
	switch {
	case q.returnedGoFirst():
		return q.returned[0].item
	case q.arrived.len() > 0:
		return q.arrived.first()
	}
	return nil
}

func (q *readyLanes) pop() *lane {
	if q.returnedGoFirst() {
		return q.returned.pop()
	}
	return q.arrived.pop()
}

func (q *readyLanes) removeIf(match func(*lane) bool) []*lane {
	return append(q.arrived.removeIf(match), q.returned.removeIf(match)...)
}

// each visits the lanes in no order.
func (q *readyLanes) each(yield func(*lane) bool) {
	for _, l := range q.arrived.all() {
		if !yield(l) {
			return
		}
	}
	for _, r := range q.returned {
		if !yield(r.item) {
			return
		}
	}
}

// turns is a queue in which a partition stands at most once. Whoever takes one
// out checks that it still belongs there.
type turns struct {
	queue fifo[*Partition]
	// front goes before the queue.
	front *Partition
	// flag is this queue's bit in Partition.queuedIn.
	flag uint8
}

func (q *turns) add(p *Partition) {
	if p.queuedIn&q.flag == 0 {
		p.queuedIn |= q.flag
		q.queue.push(p)
	}
}

// putBack undoes the latest next.
func (q *turns) putBack(p *Partition) {
	p.queuedIn |= q.flag
	q.front = p
}

func (q *turns) len() int {
	if q.front != nil {
		return q.queue.len() + 1
	}
	return q.queue.len()
}

// next returns nil if the queue is empty.
func (q *turns) next() *Partition {
	if q.len() == 0 {
		return nil
	}
	p := q.front
	if p == nil {
		p = q.queue.pop()
	}
	q.front = nil
	p.queuedIn &^= q.flag
	return p
}

// timers holds items until they are due.
type timers[T any] struct {
	due    heap[T]
	origin time.Time
}

func (q *timers[T]) add(item T, due time.Time) {
	if len(q.due) == 0 {
		q.origin = due
	}
	q.due.push(item, int64(due.Sub(q.origin)))
}

// next returns false if there is no item.
func (q *timers[T]) next() (time.Time, bool) {
	if len(q.due) == 0 {
		return time.Time{}, false
	}
	return q.origin.Add(time.Duration(q.due[0].rank)), true
}

// fire hands out each item that is due.
func (q *timers[T]) fire(now time.Time, each func(T)) {
	for due, found := q.next(); found && !due.After(now); due, found = q.next() {
		each(q.due.pop())
	}
}
