package core

import "container/heap"

// queue is a priority queue of records. Their ranks are kept beside them, since
// reading each from its record is a cache miss.
type queue[P any] struct {
	records []*Record[P]
	ranks   []int64
}

func (q *queue[P]) Len() int           { return len(q.records) }
func (q *queue[P]) Less(i, j int) bool { return q.ranks[i] < q.ranks[j] }

func (q *queue[P]) Swap(i, j int) {
	q.records[i], q.records[j] = q.records[j], q.records[i]
	q.ranks[i], q.ranks[j] = q.ranks[j], q.ranks[i]
}

// Push is for container/heap. The record's rank is already in place.
func (q *queue[P]) Push(added any) { q.records = append(q.records, added.(*Record[P])) }

func (q *queue[P]) Pop() any {
	last := len(q.records) - 1
	r := q.records[last]
	q.records[last], q.records, q.ranks = nil, q.records[:last], q.ranks[:last]
	return r
}

func (q *queue[P]) add(r *Record[P], rank int64) {
	q.ranks = append(q.ranks, rank)
	heap.Push(q, r)
}

func (q *queue[P]) take(i int) *Record[P] { return heap.Remove(q, i).(*Record[P]) }
func (q *queue[P]) clear()                { q.records, q.ranks = nil, nil }

// first returns nil if the queue is empty.
func (q *queue[P]) first() *Record[P] {
	if len(q.records) == 0 {
		return nil
	}
	return q.records[0]
}

// removeIf returns the records that it took out.
func (q *queue[P]) removeIf(match func(*Record[P]) bool) (removed []*Record[P]) {
	all := *q
	q.clear()
	for i, r := range all.records {
		if match(r) {
			removed = append(removed, r)
		} else {
			q.add(r, all.ranks[i])
		}
	}
	return removed
}
