package histogram

import (
	"math"
	"slices"
	"testing"
	"time"
)

func TestQuantilesOverAnInterval(t *testing.T) {
	var h Histogram
	if empty := h.Seconds(); empty.P99 != 0 {
		t.Errorf("an empty histogram has a p99 of %v", empty.P99)
	}
	for range 1000 {
		h.Time(time.Millisecond)
	}
	earlier := h.Seconds()
	for range 10 {
		h.Time(7 * time.Second)
	}
	now := h.Seconds()
	if since := now.Since(earlier); since.Count != 10 || since.P50 != 7.5 || math.Abs(since.Sum-70) > 1e-9 {
		t.Errorf("the interval is %+v", since)
	}
	if now.P50 <= 0.0005 || now.P50 > 0.001 {
		t.Errorf("a value on a bound belongs below it, but the median is %v", now.P50)
	}
	if restarted := earlier.Since(now); restarted.Count != 1000 {
		t.Errorf("after a restart the interval holds %d", restarted.Count)
	}
	h.Time(time.Hour)
	if top := h.Seconds().Quantile(1); top != 600 {
		t.Errorf("a value above the last bound gives %v", top)
	}
}

func TestScalesAscend(t *testing.T) {
	if !slices.IsSorted(Durations[:]) || !slices.IsSorted(Sizes[:]) || Durations[0] <= 0 {
		t.Error("a scale is out of order")
	}
}

// BenchmarkTimingAHandler is all that metrics cost for each record.
func BenchmarkTimingAHandler(b *testing.B) {
	var h Histogram
	b.RunParallel(func(pb *testing.PB) {
		for pb.Next() {
			start := time.Now()
			h.Time(time.Since(start))
		}
	})
}
