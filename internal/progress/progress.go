// Package progress says which offsets of a partition are done, how that is
// written down, and where a new owner starts. It does no I/O.
package progress

import (
	"cmp"
	"slices"
	"sort"
)

// NoEpoch stands for a leader epoch that is not known.
const NoEpoch int32 = -1

// Range is the offsets from From up to, but not including, To.
type Range struct{ From, To int64 }

// Progress is a set of done offsets. It is a value: no method changes Done in
// place, so a copy may be handed to another goroutine.
type Progress struct {
	// Watermark is the lowest offset that is not done.
	Watermark int64
	// Done lies above the watermark, sorted, and no two ranges touch.
	Done []Range
	// Epoch is the leader epoch of the highest done offset. It lets the next
	// owner find out whether the log was truncated below that offset.
	Epoch int32
}

// At returns the progress in which exactly the offsets below offset are done.
func At(offset int64) Progress { return Progress{Watermark: offset, Epoch: NoEpoch} }

// End is the offset after the highest done one.
func (p Progress) End() int64 {
	if len(p.Done) == 0 {
		return p.Watermark
	}
	return p.Done[len(p.Done)-1].To
}

// Has reports whether offset is done.
func (p Progress) Has(offset int64) bool {
	if offset < p.Watermark {
		return true
	}
	i := sort.Search(len(p.Done), func(i int) bool { return p.Done[i].To > offset })
	return i < len(p.Done) && p.Done[i].From <= offset
}

// Equal reports whether both hold the same offsets.
func (p Progress) Equal(q Progress) bool {
	return p.Watermark == q.Watermark && slices.Equal(p.Done, q.Done)
}

// With adds ranges, which may overlap and come in any order. epoch belongs to
// the highest offset among them.
func (p Progress) With(epoch int32, ranges ...Range) Progress {
	if len(ranges) == 0 {
		return p
	}
	all := slices.Concat(p.Done, ranges)
	slices.SortFunc(all, func(a, b Range) int { return cmp.Compare(a.From, b.From) })

	next := Progress{Watermark: p.Watermark, Epoch: p.Epoch}
	for _, r := range all {
		last := len(next.Done) - 1
		switch {
		case r.From >= r.To:
		case r.From <= next.Watermark:
			next.Watermark = max(next.Watermark, r.To)
		case last >= 0 && r.From <= next.Done[last].To:
			next.Done[last].To = max(next.Done[last].To, r.To)
		default:
			next.Done = append(next.Done, r)
		}
	}
	if next.End() > p.End() {
		next.Epoch = epoch
	}
	return next
}

// Union returns the offsets that are done in either.
func (p Progress) Union(q Progress) Progress {
	return p.With(q.Epoch, append([]Range{{To: q.Watermark}}, q.Done...)...)
}

// CutAt forgets offset and everything above it.
func (p Progress) CutAt(offset int64) Progress {
	if offset >= p.End() {
		return p
	}
	cut := At(min(p.Watermark, offset))
	for _, r := range p.Done {
		if r.From < offset {
			cut.Done = append(cut.Done, Range{r.From, min(r.To, offset)})
		}
	}
	return cut
}

// PendingBelow counts the offsets under offset that are not done.
func (p Progress) PendingBelow(offset int64) int64 {
	pending := max(0, offset-p.Watermark)
	for _, r := range p.Done {
		pending -= max(0, min(r.To, offset)-r.From)
	}
	return pending
}
