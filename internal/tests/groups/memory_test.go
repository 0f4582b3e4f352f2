package groups

import (
	"context"
	"runtime"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/testkit/rig"
	"github.com/pawl/pawl/internal/testkit/testenv"
)

func liveHeap() int {
	// The second collection empties the pools.
	runtime.GC()
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc)
}

// backlog fills the first partitions with compressed records of zeros.
func backlog(t *testing.T, w *rig.World[[]byte], partitions, records, size int) {
	t.Helper()
	producer := w.Kafka.NewClient(t, kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerBatchCompression(kgo.ZstdCompression()),
		kgo.ManualFlushing(), kgo.MaxBufferedRecords(records))
	defer producer.Close()
	value := make([]byte, size)
	for partition := range int32(partitions) {
		for range records {
			producer.Produce(t.Context(), &kgo.Record{Topic: w.Topic, Partition: partition, Value: value}, func(_ *kgo.Record, err error) {
				if err != nil {
					t.Error(err)
				}
			})
		}
		if err := producer.Flush(t.Context()); err != nil {
			t.Fatal(err)
		}
	}
}

// It runs alone, since it measures the process's heap.
func TestBlockedPartitionsTakeBoundedMemoryWhileOthersFlow(t *testing.T) {
	const partitions, blocked, buffer = 256, 48, 4 << 20
	// Twice the buffer, what the client may hold, and the clients themselves.
	const bound = 2*buffer + 16<<20 + 16<<20
	for name, c := range map[string]struct{ records, size int }{
		"tiny":         {rig.Scale(3000, 100_000), 1},
		"compressible": {rig.Scale(512, 16_000), 4 << 10},
	} {
		t.Run(name, func(t *testing.T) {
			w := rig.NewWorld[[]byte](t, fake(t), nil, partitions)
			backlog(t, w, blocked, c.records, c.size)
			before, peak := liveHeap(), 0

			var stuck, flowed atomic.Int64
			w.StartWith(rig.CallWithoutStore, w.Hasty(), func(ctx context.Context, _ *pawl.Writes, m pawl.Message[[]byte]) error {
				if m.Partition >= blocked {
					flowed.Add(1)
					return nil
				}
				stuck.Add(1)
				<-ctx.Done()
				return ctx.Err()
			}, pawl.Options[[]byte]{Order: pawl.ByPartition, BufferBytes: buffer, Timeout: time.Hour})

			for round := int64(1); round <= 5; round++ {
				w.Kafka.ProduceTo(t, &kgo.Record{Topic: w.Topic, Partition: partitions - int32(round), Value: []byte("x")})
				w.Until("a free partition to flow", func() bool { return flowed.Load() == round })
				// A sample also counts garbage that was made while it was taken.
				peak = max(peak, min(liveHeap(), liveHeap(), liveHeap())-before)
				w.Until("each blocked partition to start", func() bool { return stuck.Load() == blocked })
			}
			if t.Logf("the heap grew by %d MiB", peak>>20); peak > bound {
				t.Errorf("that is more than %d MiB", bound>>20)
			}
		})
	}
}

// unpolled follows how many bytes of values the clients hold.
type unpolled struct{ now, peak atomic.Int64 }

func (u *unpolled) OnFetchRecordBuffered(r *kgo.Record) {
	u.peak.Store(max(u.peak.Load(), u.now.Add(int64(len(r.Value)))))
}

func (u *unpolled) OnFetchRecordUnbuffered(r *kgo.Record, _ bool) { u.now.Add(-int64(len(r.Value))) }

func TestABacklogBeyondTheDecompressionBudgetArrivesWhole(t *testing.T) {
	t.Parallel()
	const partitions, records = 4, 256
	w := rig.NewWorld[[]byte](t, kafka(t), nil, partitions)
	backlog(t, w, partitions, records, 64<<10)
	var sums [partitions]atomic.Int64
	var held unpolled
	consumer := w.StartWith(rig.CallWithoutStore, w.Config(kgo.WithHooks(&held)), func(_ context.Context, _ *pawl.Writes, m pawl.Message[[]byte]) error {
		sums[m.Partition].Add(m.Offset + 1)
		return nil
	})
	w.Until("all records", func() bool { return consumer.Counts().Handled >= partitions*records })
	for i := range sums {
		testenv.Equal(t, "sum of offsets", sums[i].Load(), records*(records+1)/2)
	}
	// A fetch can begin while the poll that ends the last one is still counted.
	if peak := held.peak.Load() >> 20; peak > 2*17 {
		t.Errorf("the client held %d MiB", peak)
	}
	testenv.Equal(t, "errors in the log", w.Logs.Count("cannot be fetched"), 0)
}
