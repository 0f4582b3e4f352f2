package observe

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/testkit/rig"
	"github.com/pawl/pawl/internal/testkit/testenv"
	"github.com/pawl/pawl/pawladmin"
	"github.com/pawl/pawl/status"
)

// awaitEnd returns the only partition once its end is known to be end.
func awaitEnd(t *testing.T, consumer pawladmin.Source, end int64) status.Partition {
	t.Helper()
	return await(t, consumer, fmt.Sprint("the log's end at ", end), func(s status.Consumer) bool {
		partitions := s.Topics[0].Partitions
		return len(partitions) == 1 && partitions[0].End == end
	}).Topics[0].Partitions[0]
}

func offsetsAt(topic string, offset int64) (offsets kadm.Offsets) {
	offsets.AddOffset(topic, 0, offset, -1)
	return offsets
}

func deleteBelow(t *testing.T, g *rig.Group, offset int64) {
	t.Helper()
	deleted, err := g.Kafka.Admin.DeleteRecords(t.Context(), offsetsAt(g.Topic, offset))
	if err = errors.Join(err, deleted.Error()); err != nil {
		t.Fatal(err)
	}
}

func commit(t *testing.T, g *rig.Group, offset int64) {
	t.Helper()
	if err := g.Kafka.Admin.CommitAllOffsets(t.Context(), g.Name, offsetsAt(g.Topic, offset)); err != nil {
		t.Fatal(err)
	}
}

func pausedConsumer(t *testing.T, g *rig.Group, o options) *pawl.Consumer[pawl.NoTx] {
	consumer := rig.New(t, pawl.NoStore(), g.Config())
	pawl.Call(consumer, g.Topic, succeed, o)
	if err := consumer.Pause(g.Topic); err != nil {
		t.Fatal(err)
	}
	rig.Start(t, consumer.Run)
	return consumer
}

func TestLagIsZeroWhenTheLastOffsetIsATransactionMarker(t *testing.T) {
	t.Parallel()
	g := rig.NewGroup(t, testenv.Kafka(t), 1)
	producer := g.Kafka.NewClient(t, kgo.TransactionalID(g.Name))
	for _, outcome := range []kgo.TransactionEndTry{kgo.TryCommit, kgo.TryAbort} {
		err := errors.Join(producer.BeginTransaction(), producer.ProduceSync(t.Context(), g.Record("k", "v")).FirstErr(), producer.EndTransaction(t.Context(), outcome))
		if err != nil {
			t.Fatal(err)
		}
	}
	consumer := rig.New(t, pawl.NoStore(), g.Config())
	pawl.Call(consumer, g.Topic, succeed)
	rig.Start(t, consumer.Run)
	awaitEnd(t, consumer, 4)
	await(t, consumer, "no lag, here and for Kafka's tools", func(s status.Consumer) bool {
		topic := s.Topics[0]
		return topic.Counts.Handled == 1 && topic.Lag == 0 && topic.LagSeconds == 0 && g.Kafka.Committed(t, g.Name, g.Topic)[0].At == 4
	})
}

func TestLagKeepsGrowingWhenTheConsumerHasStoppedFetching(t *testing.T) {
	t.Parallel()
	g := rig.NewGroup(t, testenv.Kafka(t), 1)
	old := g.Record("old", "v")
	old.Timestamp = time.Now().Add(-time.Hour)
	g.Kafka.Produce(t, old)
	consumer := pausedConsumer(t, g, options{BufferBytes: 1})
	before := await(t, consumer, "a full buffer", func(s status.Consumer) bool {
		return len(s.Topics[0].Partitions) == 1 && s.Topics[0].Partitions[0].State == status.Full
	}).Topics[0]

	produce(t, g, 50)
	p := awaitEnd(t, consumer, 51)
	if p.Lag != 51 || p.Buffered == 51 || before.LagSeconds < 3600 || p.LagSeconds <= before.LagSeconds {
		t.Errorf("the lag went from %d (%vs) to %+v", before.Lag, before.LagSeconds, p)
	}
	if p.StalledSeconds != 0 {
		t.Errorf("a pause counts as a stall of %vs", p.StalledSeconds)
	}
	await(t, consumer, "the lag in the history", func(s status.Consumer) bool {
		history := s.Topics[0].History
		return len(history) > 0 && history[len(history)-1].Lag == 51
	})
}

func TestLagKeepsGrowingForAPartitionThatCannotBeTakenOver(t *testing.T) {
	t.Parallel()
	g := rig.NewGroup(t, testenv.Kafka(t), 1)
	produce(t, g, 5)
	d := testenv.SQLite(t)
	store, _ := rig.SQLStore(t, d, d.URL)
	first := rig.New(t, store, g.Config())
	pawl.Call(first, g.Topic, succeed)
	stop := rig.Start(t, first.Run)
	testenv.Eventually(t, "the commit", func() bool { return g.Kafka.Committed(t, g.Name, g.Topic)[0].At == 5 })
	stop()

	// Without the store that the commit names, the takeover is refused.
	second := rig.New(t, pawl.NoStore(), g.Config())
	pawl.Call(second, g.Topic, succeed)
	rig.Start(t, second.Run)
	produce(t, g, 3)
	before := awaitEnd(t, second, 8)
	produce(t, g, 4)
	after := awaitEnd(t, second, 12)
	if before.Lag != 3 || after.Lag != 7 || after.State != status.Assigned || after.LagSeconds <= before.LagSeconds || after.StalledSeconds <= before.StalledSeconds {
		t.Errorf("the partition went from %+v to %+v", before, after)
	}
	await(t, second, "the cause", func(s status.Consumer) bool {
		p := problem(s, status.TakeoverFailing)
		return p != nil && strings.Contains(p.Cause, "wrong database")
	})
}

func TestLagWithNoCommittedOffsetIsTheCountOfRecords(t *testing.T) {
	t.Parallel()
	t.Run("taken over", func(t *testing.T) {
		t.Parallel()
		g := rig.NewGroup(t, testenv.Kafka(t), 1)
		produce(t, g, 7)
		consumer := pausedConsumer(t, g, options{})
		if p := awaitEnd(t, consumer, 7); p.Lag != 7 {
			t.Errorf("the partition is %+v", p)
		}
	})
	t.Run("only assigned", func(t *testing.T) {
		t.Parallel()
		g := rig.NewGroup(t, testenv.Kafka(t), 1)
		produce(t, g, 9)
		deleteBelow(t, g, 2)
		d := testenv.SQLite(t)
		store, _ := rig.SQLStore(t, d, d.URL)
		if err := store.Migrate(t.Context()); err != nil {
			t.Fatal(err)
		}
		d.Exec(t, "CREATE TRIGGER refuse BEFORE INSERT ON pawl_progress BEGIN SELECT RAISE(ABORT, 'refused'); END")
		consumer := rig.New(t, store, g.Config())
		pawl.Call(consumer, g.Topic, succeed)
		rig.Start(t, consumer.Run)
		if p := awaitEnd(t, consumer, 9); p.Lag != 7 || p.Expired != 0 || p.State != status.Assigned {
			t.Errorf("the partition is %+v", p)
		}
	})
}

func TestRecordsBelowTheLogsStartAreLostAndNotLag(t *testing.T) {
	t.Parallel()
	t.Run("before the takeover", func(t *testing.T) {
		t.Parallel()
		g := rig.NewGroup(t, testenv.Kafka(t), 1)
		produce(t, g, 10)
		commit(t, g, 2)
		deleteBelow(t, g, 6)
		consumer := pausedConsumer(t, g, options{})
		s := await(t, consumer, "the loss", func(s status.Consumer) bool { return s.Topics[0].Counts.Lost == 4 })
		if p := awaitEnd(t, consumer, 10); p.Lag != 4 || problem(s, status.RecordsLost) == nil {
			t.Errorf("the partition is %+v, and the problems are %v", p, s.Problems)
		}
	})
	t.Run("while nothing is fetched", func(t *testing.T) {
		t.Parallel()
		g := rig.NewGroup(t, testenv.Kafka(t), 1)
		produce(t, g, 1)
		consumer := pausedConsumer(t, g, options{BufferBytes: 1})
		await(t, consumer, "a full buffer", func(s status.Consumer) bool { return s.Topics[0].BufferedBytes > 0 })
		produce(t, g, 9)
		deleteBelow(t, g, 6)
		s := await(t, consumer, "the loss", func(s status.Consumer) bool { return problem(s, status.RecordsLost) != nil })
		// The record in memory is deleted too, but will still be handled.
		if p := s.Topics[0].Partitions[0]; p.Lag != 5 || p.Expired != 5 {
			t.Errorf("the partition is %+v", p)
		}
	})
}

func TestRecordsDoneAboveAStuckOneAreNotLag(t *testing.T) {
	t.Parallel()
	g := rig.NewGroup(t, testenv.Kafka(t), 1)
	produce(t, g, 20)
	consumer := rig.New(t, pawl.NoStore(), g.Config())
	pawl.Call(consumer, g.Topic, func(_ context.Context, _ *pawl.Writes, m message) error {
		if m.Offset == 3 {
			return errors.New("no such customer")
		}
		return nil
	}, options{Retry: pawl.Retry{Attempts: pawl.Forever, Delay: time.Hour}})
	rig.Start(t, consumer.Run)
	topic := await(t, consumer, "all but one", func(s status.Consumer) bool {
		return s.Topics[0].Counts.Handled == 19 && s.Topics[0].Lag == 1 && s.Topics[0].Retrying == 1
	}).Topics[0]
	if r := topic.Records[0]; r.Offset != 3 || r.Key != "key-3" || r.State != status.Retrying || r.Attempts != 1 || r.Error != "no such customer" || topic.Partitions[0].Watermark != 3 {
		t.Errorf("the record is %+v in %+v", r, topic.Partitions[0])
	}
}
