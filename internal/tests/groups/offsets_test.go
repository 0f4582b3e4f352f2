package groups

import (
	"context"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/testkit/rig"
	"github.com/pawl/pawl/internal/testkit/testenv"
)

func TestProgressPassesMarkersAndAbortedRecords(t *testing.T) {
	t.Parallel()
	w := newWorld(t, kafka(t), 1)
	producer := w.Kafka.NewClient(t, kgo.TransactionalID(testenv.Name("producer")))
	transact := func(end kgo.TransactionEndTry) []int {
		records, numbers := w.Numbered(0, 3)
		w.Must(producer.BeginTransaction(), producer.ProduceSync(t.Context(), records...).FirstErr(), producer.EndTransaction(t.Context(), end))
		return numbers
	}
	first := transact(kgo.TryCommit)
	transact(kgo.TryAbort)
	second := transact(kgo.TryCommit)
	transact(kgo.TryAbort)
	// These are overridden.
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	w.join(kgo.FetchIsolationLevel(kgo.ReadUncommitted()), kgo.ConsumeResetOffset(kgo.NewOffset().AtEnd()), kgo.WithContext(ended))
	w.AwaitCommitted(w.Topic, 16)
	w.expect(first, second)
	testenv.Equal(t, "bytes of done ranges", w.DB.Int(t, "SELECT LENGTH(done) FROM pawl_progress"), 0)
}

func TestRecordsThatRetentionDeletedAreReportedAsLost(t *testing.T) {
	t.Parallel()
	w, before := consumed(t, 40)
	later := w.ProduceNumbered(0, 70)
	w.DeleteBelow(100)
	m := w.join()
	w.expect(before, later[60:])
	testenv.Equal(t, "lost", m.Counts().Lost, 60)
	w.AwaitLog("retention has deleted")
}

func TestFallingOutOfRangeSkipsNothingThatStillExists(t *testing.T) {
	t.Parallel()
	w := newWorld(t, kafka(t), 1)
	proxy, through := rig.BehindProxy(t, w.Kafka.Addrs[0])
	slow := rig.NewGate(t)
	m := w.joinCalling(w.Config(through), func(_ context.Context, m pawl.Message[int]) error {
		if m.Value == 2 {
			slow.Pass()
		}
		return nil
	})
	before := w.ProduceNumbered(0, 5)
	w.AwaitAtLeast("applied", 4)
	proxy.Down()
	later := w.ProduceNumbered(0, 20)
	w.DeleteBelow(15)
	proxy.Up()
	w.AwaitAtLeast("applied", 14)
	// Offset 2 is deleted too, but it was in memory by then.
	slow.Open()
	w.expect(before, later[10:])
	testenv.Equal(t, "lost", m.Counts().Lost, 10)
}

func TestARecreatedTopicIsReadFromItsStart(t *testing.T) {
	rig.EachProtocol(t, func(t *testing.T, protocol ...kgo.Opt) {
		for name, join := range map[string]func(*world) *rig.Member{
			"store":    func(w *world) *rig.Member { return w.join(protocol...) },
			"no store": func(w *world) *rig.Member { return w.joinWithoutStore(w.Config(protocol...), nil) },
		} {
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				w := newWorld(t, kafka(t), 2)
				m := join(w)
				all := append(w.ProduceNumbered(0, 5), w.ProduceNumbered(1, 5)...)
				w.expect(all)
				// The new logs are longer than the old, so no offset is out of range.
				for i, partitions := range []int{2, 1, 3} {
					w.recreate(partitions)
					for id := range int32(partitions) {
						all = append(all, w.ProduceNumbered(id, 6+i)...)
					}
					w.expect(all)
				}
				testenv.Equal(t, "recreated partitions", m.Counts().Recreated, 5)
			})
		}
	})
}

func TestATopicRecreatedWhileNoMemberRunsIsReadFromItsStart(t *testing.T) {
	t.Parallel()
	w, before := consumed(t, 5)
	w.recreate(1)
	after := w.ProduceNumbered(0, 8)
	m := w.join()
	w.expect(before, after)
	testenv.Equal(t, "recreated partitions", m.Counts().Recreated, 1)
}

func TestAddedPartitionsAreReadFromTheirStart(t *testing.T) {
	rig.EachProtocol(t, func(t *testing.T, protocol ...kgo.Opt) {
		w := newWorld(t, kafka(t), 2)
		w.join(protocol...)
		before := w.ProduceNumbered(0, 3)
		w.expect(before)
		w.grow(4)
		w.expect(before, w.ProduceNumbered(2, 3), w.ProduceNumbered(3, 3))
	})
}

func TestANullValueIsATombstone(t *testing.T) {
	t.Parallel()
	w := newWorld(t, kafka(t), 1)
	w.Kafka.Produce(t, &kgo.Record{Topic: w.Topic, Key: []byte("gone")})
	var tombstone atomic.Bool
	w.joinCalling(w.Config(), func(_ context.Context, m pawl.Message[int]) error {
		tombstone.Store(m.Tombstone())
		return nil
	})
	w.expect([]int{0})
	testenv.Equal(t, "tombstone", tombstone.Load(), true)
}

// The broker comes back from an older copy of its disk, as a replica that lagged
// does in an unclean election: it has 5 of the 10 applied records, and goes on in
// a new leader epoch.
func TestATruncatedLogCutsProgressBack(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		live    bool
		regrown int
	}{"stopped": {false, 2}, "stopped and regrown": {false, 9}, "live": {true, 2}, "live and regrown": {true, 9}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			disk, older := t.TempDir(), filepath.Join(t.TempDir(), "older")
			w := newWorld(t, fake(t, kfake.DataDir(disk)), 1)
			kept := w.ProduceNumbered(0, 5)
			w.Kafka.Fake.Close()
			w.Must(os.CopyFS(older, os.DirFS(disk)))

			w.Kafka = fake(t, kfake.DataDir(disk))
			var current atomic.Pointer[testenv.Broker]
			current.Store(w.Kafka)
			follow := rig.Dialing(func(string) string { return current.Load().Addrs[0] })
			m, lost := w.join(follow), w.ProduceNumbered(0, 5)
			w.expect(kept, lost)
			if !c.live {
				m.Stop()
			}

			w.Group = &rig.Group{Kafka: fake(t, kfake.DataDir(older)), Name: w.Name, Topic: w.Topic, Logs: w.Logs}
			w.Kafka.Fake.ShufflePartitionLeaders()
			regrown := w.ProduceNumbered(0, c.regrown)
			current.Swap(w.Kafka).Fake.Close()
			if !c.live {
				m = w.join()
			}
			w.expect(kept, lost, regrown)
			testenv.Equal(t, "truncated offsets", m.Counts().Truncated, 5)
			w.AwaitLog("the log was truncated")
		})
	}
}
