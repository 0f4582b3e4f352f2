package observe

import (
	"strings"
	"testing"

	"github.com/pawl/pawl/internal/testkit/rig"
	"github.com/pawl/pawl/internal/testkit/testenv"
	"github.com/pawl/pawl/pawladmin"
	"github.com/pawl/pawl/status"
)

func TestAPartitionsSeriesGoAwayWithIt(t *testing.T) {
	t.Parallel()
	w := newWorld(t, testenv.Kafka(t), nil, 4)
	join := func() (awaitSeries func(int), stop func()) {
		consumer := w.Start(rig.CallWithoutStore, succeed)
		admin := pawladmin.Handler(consumer)
		return func(want int) {
			t.Helper()
			testenv.Eventually(t, "the partitions' series", func() bool {
				_, body := get(admin, "/metrics")
				return strings.Count(body, "\npawl_lag_records{") == want && strings.Count(body, "partition=") == 3*want
			})
		}, consumer.Stop
	}
	first, stopFirst := join()
	first(4)
	second, _ := join()
	first(2)
	second(2)
	stopFirst()
	first(0)
	second(4)
}

// BenchmarkStatus is one snapshot of 256 partitions with 16,000 records ready to
// run, which is the most that the default limits allow. The topic waits for it,
// at each scrape and every two seconds.
func BenchmarkStatus(b *testing.B) {
	const records = 16_000
	w := newWorld(b, testenv.FakeKafka(b), nil, 256)
	produce(w, records)
	consumer := startPaused(w, options{})
	consumer.AwaitStatus("all records in memory", func(s status.Consumer) bool {
		buffered := 0
		for _, p := range s.Topics[0].Partitions {
			buffered += p.Buffered
		}
		return buffered == records
	})
	b.Run("snapshot", func(b *testing.B) {
		for b.Loop() {
			consumer.Status()
		}
	})
	b.Run("scrape", func(b *testing.B) {
		admin := pawladmin.Handler(consumer)
		for b.Loop() {
			get(admin, "/metrics")
		}
	})
}
