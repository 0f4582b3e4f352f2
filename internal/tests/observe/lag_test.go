package observe

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/testkit/rig"
	"github.com/pawl/pawl/internal/testkit/testenv"
	"github.com/pawl/pawl/status"
)

// awaitEnd returns the only partition once its end is known to be end.
func awaitEnd(t *testing.T, consumer *rig.Member, end int64) status.Partition {
	t.Helper()
	return consumer.AwaitStatus(fmt.Sprint("the log's end at ", end), func(s status.Consumer) bool {
		partitions := s.Topics[0].Partitions
		return len(partitions) == 1 && partitions[0].End == end
	}).Topics[0].Partitions[0]
}

func TestLagIsZeroWhenTheLastOffsetIsATransactionMarker(t *testing.T) {
	t.Parallel()
	w := newWorld(t, testenv.Kafka(t), nil, 1)
	producer := w.Kafka.NewClient(t, kgo.TransactionalID(w.Name))
	for _, outcome := range []kgo.TransactionEndTry{kgo.TryCommit, kgo.TryAbort} {
		w.Must(producer.BeginTransaction(), producer.ProduceSync(t.Context(), w.Record("k", "v")).FirstErr(), producer.EndTransaction(t.Context(), outcome))
	}
	consumer := w.Start(rig.CallWithoutStore, succeed)
	awaitEnd(t, consumer, 4)
	consumer.AwaitStatus("no lag, here and for Kafka's tools", func(s status.Consumer) bool {
		topic := s.Topics[0]
		return topic.Counts.Handled == 1 && topic.Lag == 0 && topic.LagSeconds == 0 && w.Committed()[0].At == 4
	})
}

func TestLagKeepsGrowingWhenTheConsumerHasStoppedFetching(t *testing.T) {
	t.Parallel()
	w := newWorld(t, testenv.Kafka(t), nil, 1)
	old := w.Record("old", "v")
	old.Timestamp = time.Now().Add(-time.Hour)
	w.Kafka.Produce(t, old)
	consumer := startPaused(w, options{BufferBytes: 1})
	before := consumer.AwaitStatus("a full buffer", func(s status.Consumer) bool {
		return len(s.Topics[0].Partitions) == 1 && s.Topics[0].Partitions[0].State == status.Full
	}).Topics[0]

	produce(w, 50)
	p := awaitEnd(t, consumer, 51)
	if p.Lag != 51 || p.Buffered == 51 || before.LagSeconds < 3600 || p.LagSeconds <= before.LagSeconds {
		t.Errorf("the lag went from %d (%vs) to %+v", before.Lag, before.LagSeconds, p)
	}
	if p.StalledSeconds != 0 {
		t.Errorf("a pause counts as a stall of %vs", p.StalledSeconds)
	}
	consumer.AwaitStatus("the lag in the history", func(s status.Consumer) bool {
		history := s.Topics[0].History
		return len(history) > 0 && history[len(history)-1].Lag == 51
	})
}

func TestLagKeepsGrowingForAPartitionThatCannotBeTakenOver(t *testing.T) {
	t.Parallel()
	w := newWorld(t, testenv.Kafka(t), testenv.SQLite(t), 1)
	produce(w, 5)
	first := w.Start(rig.Call, succeed)
	w.AwaitCommitted(w.Topic, 5)
	first.Stop()

	// Without the store that the commit names, the takeover is refused.
	second := w.Start(rig.CallWithoutStore, succeed)
	produce(w, 3)
	before := awaitEnd(t, second, 8)
	produce(w, 4)
	after := awaitEnd(t, second, 12)
	if before.Lag != 3 || after.Lag != 7 || after.State != status.Assigned || after.LagSeconds <= before.LagSeconds || after.StalledSeconds <= before.StalledSeconds {
		t.Errorf("the partition went from %+v to %+v", before, after)
	}
	second.AwaitStatus("the cause", func(s status.Consumer) bool {
		p := problem(s, status.TakeoverFailing)
		return p != nil && strings.Contains(p.Cause, "wrong database")
	})
}

func TestLagWithNoCommittedOffsetIsTheCountOfRecords(t *testing.T) {
	t.Parallel()
	t.Run("taken over", func(t *testing.T) {
		t.Parallel()
		w := newWorld(t, testenv.Kafka(t), nil, 1)
		produce(w, 7)
		consumer := startPaused(w, options{})
		if p := awaitEnd(t, consumer, 7); p.Lag != 7 {
			t.Errorf("the partition is %+v", p)
		}
	})
	t.Run("only assigned", func(t *testing.T) {
		t.Parallel()
		w := newWorld(t, testenv.Kafka(t), testenv.SQLite(t), 1)
		produce(w, 9)
		w.DeleteBelow(2)
		w.Must(w.Via(w.DB.URL).Store.Migrate(t.Context()))
		w.DB.Exec(t, "CREATE TRIGGER refuse BEFORE INSERT ON pawl_progress BEGIN SELECT RAISE(ABORT, 'refused'); END")
		consumer := w.Start(rig.Call, succeed)
		if p := awaitEnd(t, consumer, 9); p.Lag != 7 || p.Expired != 0 || p.State != status.Assigned {
			t.Errorf("the partition is %+v", p)
		}
	})
}

func TestRecordsBelowTheLogsStartAreLostAndNotLag(t *testing.T) {
	t.Parallel()
	t.Run("before the takeover", func(t *testing.T) {
		t.Parallel()
		w := newWorld(t, testenv.Kafka(t), nil, 1)
		produce(w, 10)
		w.Commit(2)
		w.DeleteBelow(6)
		consumer := startPaused(w, options{})
		s := consumer.AwaitStatus("the loss", func(s status.Consumer) bool { return s.Topics[0].Counts.Lost == 4 })
		if p := awaitEnd(t, consumer, 10); p.Lag != 4 || problem(s, status.RecordsLost) == nil {
			t.Errorf("the partition is %+v, and the problems are %v", p, s.Problems)
		}
	})
	t.Run("while nothing is fetched", func(t *testing.T) {
		t.Parallel()
		w := newWorld(t, testenv.Kafka(t), nil, 1)
		produce(w, 1)
		consumer := startPaused(w, options{BufferBytes: 1})
		consumer.AwaitStatus("a full buffer", func(s status.Consumer) bool { return s.Topics[0].BufferedBytes > 0 })
		produce(w, 9)
		w.DeleteBelow(6)
		s := consumer.AwaitStatus("the loss", func(s status.Consumer) bool { return problem(s, status.RecordsLost) != nil })
		// The record in memory is deleted too, but will still be handled.
		if p := s.Topics[0].Partitions[0]; p.Lag != 5 || p.Expired != 5 {
			t.Errorf("the partition is %+v", p)
		}
	})
}

func TestRecordsDoneAboveAStuckOneAreNotLag(t *testing.T) {
	t.Parallel()
	w := newWorld(t, testenv.Kafka(t), nil, 1)
	produce(w, 20)
	consumer := w.Start(rig.CallWithoutStore, func(_ context.Context, _ *pawl.Writes, m message) error {
		if m.Offset == 3 {
			return errors.New("no such customer")
		}
		return nil
	}, options{Retry: pawl.Retry{Attempts: pawl.Forever, Delay: time.Hour}})
	topic := consumer.AwaitStatus("all but one", func(s status.Consumer) bool {
		return s.Topics[0].Counts.Handled == 19 && s.Topics[0].Lag == 1 && s.Topics[0].Retrying == 1
	}).Topics[0]
	if r := topic.Records[0]; r.Offset != 3 || r.Key != "key-3" || r.State != status.Retrying || r.Attempts != 1 || r.Error != "no such customer" || topic.Partitions[0].Watermark != 3 {
		t.Errorf("the record is %+v in %+v", r, topic.Partitions[0])
	}
}
