package core

import "github.com/pawl/pawl/internal/progress"

// Taken returns the offsets that need no fetch: they are done, or in memory.
func (p *Partition[P]) Taken() progress.Progress {
	return p.base.With(progress.NoEpoch, progress.Range{To: p.fetched})
}

// Watermark returns the lowest offset that is not done, counting what the
// takeover decided even if the store does not hold that yet.
func (p *Partition[P]) Watermark() int64 { return p.base.Watermark }

// Calls returns the running calls, those of dropped partitions included. The
// caller must not keep the slice.
func (t *Topic[P]) Calls() []*Record[P] { return t.calls }

// Inspect visits, in no order, every record that is not just queued behind its
// key. A partition's oldest undone record is therefore among them, and so are
// the handlers that still run for a partition that was dropped.
func (t *Topic[P]) Inspect(visit func(*Record[P])) {
	each := func(records []*Record[P]) {
		for _, r := range records {
			visit(r)
		}
	}
	for _, r := range t.active {
		visit(r)
	}
	for _, r := range t.calls {
		if !r.owner.dropped {
			visit(r)
		}
	}
	for _, r := range t.twins {
		visit(r)
	}
	each(t.waiting.records)
	for _, p := range t.partitions {
		each(p.ready.records)
		each(p.finished)
	}
	for _, b := range t.batches {
		for i := range b.Items {
			if r := b.Items[i].Record; !r.owner.dropped {
				visit(r)
			}
		}
	}
}
