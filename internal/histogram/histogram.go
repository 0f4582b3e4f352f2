// Package histogram counts observations in fixed buckets, cheaply enough to be
// always on.
package histogram

import (
	"sort"
	"sync/atomic"
	"time"

	"github.com/pawl/pawl/status"
)

const buckets = 24

// Scale is the upper bounds of the buckets, in a histogram's unit.
type Scale [buckets]int64

// The scales. Durations has a bound at each alert's default threshold.
var (
	Durations = durations("100us", "250us", "500us", "1ms", "2.5ms", "5ms", "10ms", "20ms", "50ms", "100ms", "250ms", "500ms",
		"1s", "1.666s", "2.5s", "5s", "10s", "15s", "20s", "30s", "45s", "1m", "2m", "10m")
	Sizes = Scale{1, 2, 3, 5, 7, 10, 20, 30, 50, 70, 100, 200, 300, 500, 700, 1000, 2000, 3000, 5000, 7000, 10_000, 20_000, 50_000, 100_000}
)

func durations(bounds ...string) (scale Scale) {
	for i, bound := range bounds {
		d, _ := time.ParseDuration(bound)
		scale[i] = int64(d)
	}
	return scale
}

// Histogram is safe for concurrent use. Its zero value is empty.
type Histogram struct {
	// Counts has one more bucket than a scale has bounds, for what lies above.
	Counts [buckets + 1]atomic.Uint64
	Sum    atomic.Int64
}

// Observe counts a value on the histogram's scale.
func (h *Histogram) Observe(scale *Scale, value int64) {
	h.Counts[sort.Search(buckets, func(i int) bool { return value <= scale[i] })].Add(1)
	h.Sum.Add(value)
}

// Time counts a duration.
func (h *Histogram) Time(d time.Duration) { h.Observe(&Durations, int64(d)) }

// Seconds returns a snapshot of what Time has counted.
func (h *Histogram) Seconds() status.Histogram { return h.Snapshot(&Durations, float64(time.Second)) }

// Snapshot returns what has been counted on the scale, divided by unit.
func (h *Histogram) Snapshot(scale *Scale, unit float64) status.Histogram {
	bounds, counts := make([]float64, buckets), make([]uint64, buckets+1)
	for i, bound := range scale {
		bounds[i] = float64(bound) / unit
	}
	for i := range counts {
		counts[i] = h.Counts[i].Load()
	}
	return status.NewHistogram(bounds, counts, float64(h.Sum.Load())/unit)
}
