package status

import "slices"

// Histogram counts observations since the consumer was made. Times are seconds.
type Histogram struct {
	Count uint64  `json:"count"`
	Sum   float64 `json:"sum"`
	P50   float64 `json:"p50"`
	P99   float64 `json:"p99"`
	// Bounds are the buckets' upper limits. Counts, which is not cumulative, has
	// one more element, for what lies above the last.
	Bounds []float64 `json:"bounds"`
	Counts []uint64  `json:"counts"`
}

// NewHistogram fills in what follows from the buckets.
func NewHistogram(bounds []float64, counts []uint64, sum float64) Histogram {
	h := Histogram{Sum: sum, Bounds: bounds, Counts: counts}
	for _, count := range counts {
		h.Count += count
	}
	h.P50, h.P99 = h.Quantile(0.5), h.Quantile(0.99)
	return h
}

// Quantile estimates as Prometheus does: by a straight line within the bucket,
// and never above the last bound. It is 0 for an empty histogram.
func (h Histogram) Quantile(q float64) float64 {
	if h.Count == 0 {
		return 0
	}
	rank, lower := q*float64(h.Count), 0.0
	for i, upper := range h.Bounds {
		count := float64(h.Counts[i])
		if count > 0 && rank <= count {
			return lower + (upper-lower)*rank/count
		}
		rank, lower = rank-count, upper
	}
	return lower
}

// Since returns what was observed after an earlier snapshot of the same
// histogram. If the process has restarted in between, that is all of h.
func (h Histogram) Since(earlier Histogram) Histogram {
	if len(earlier.Counts) != len(h.Counts) {
		return h
	}
	counts := slices.Clone(h.Counts)
	for i, before := range earlier.Counts {
		if before > counts[i] {
			return h
		}
		counts[i] -= before
	}
	return NewHistogram(h.Bounds, counts, h.Sum-earlier.Sum)
}
