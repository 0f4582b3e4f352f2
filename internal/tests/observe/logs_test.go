package observe

import (
	"context"
	"errors"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/testkit/rig"
	"github.com/pawl/pawl/internal/testkit/testenv"
	"github.com/pawl/pawl/status"
)

func TestTheLogIsEmptyWhenAllIsWell(t *testing.T) {
	t.Parallel()
	w := newWorld(t, testenv.FakeKafka(t), testenv.SQLite(t), 4)
	output := w.Kafka.Topic(t, 1)
	config := w.Config()
	config.Logger = slog.New(slog.NewTextHandler(w.Logs, nil))
	consumer := w.StartWith(rig.Apply, config, func(_ context.Context, tx *pawl.Writes, m message) error {
		return tx.Publish(output, m.Key, m.Raw)
	})
	produce(w, 200)
	s := consumer.AwaitStatus("all records", func(s status.Consumer) bool {
		return s.Outbox != nil && s.Outbox.Sent == 200 && s.Topics[0].Lag == 0 && s.OffsetCommitTime.Count > 0
	})
	consumer.Stop()
	if log := w.Logs.String(); log != "" || s.Verdict != status.OK {
		t.Errorf("the problems are %v, and the log is %q", s.Problems, log)
	}
	if topic := s.Topics[0]; topic.HandlerTime.Count < 200 || topic.BatchSize.Sum < 200 || topic.CommitTime.Count == 0 || s.Rebalances == 0 || s.ProcessPauses.Count == 0 {
		t.Errorf("something was not counted: %+v", s)
	}
}

func TestAnOutageIsNotALineForEachRecord(t *testing.T) {
	t.Parallel()
	const records = 500
	for name, failure := range map[string]error{
		"retries":      errors.New("the supplier answers 500"),
		"dead letters": pawl.Permanent(errors.New("the supplier answers 500")),
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := newWorld(t, testenv.FakeKafka(t), nil, 4)
			start := time.Now()
			consumer := w.Start(rig.CallWithoutStore, func(context.Context, *pawl.Writes, message) error { return failure }, options{BreakAfter: pawl.Never})
			produce(w, records)
			s := consumer.AwaitStatus("the failures", func(s status.Consumer) bool {
				return s.Topics[0].Retrying == records || s.Topics[0].Counts.DeadLetters == records
			})
			consumer.Stop()
			// One line for failures and one for dead letters, every ten seconds.
			allowed := 2 * (1 + int(time.Since(start)/(10*time.Second)))
			if lines := w.Logs.Count("answers 500"); lines == 0 || lines > allowed || strings.Contains(w.Logs.String(), "secret") || len(s.Topics[0].Records) > 20 {
				t.Errorf("%d lines are logged, and %d records listed", lines, len(s.Topics[0].Records))
			}
		})
	}
}
