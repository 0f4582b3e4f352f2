package observe

import (
	"context"
	"database/sql"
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
	g := rig.NewGroup(t, testenv.FakeKafka(t), 4)
	output := g.Kafka.Topic(t, 1)
	d := testenv.SQLite(t)
	store, _ := rig.SQLStore(t, d, d.URL)
	config := g.Config()
	config.Logger = slog.New(slog.NewTextHandler(g.Logs, nil))
	consumer := rig.New(t, store, config)
	pawl.Apply(consumer, g.Topic, func(_ context.Context, tx *pawl.Tx[*sql.Tx], m message) error {
		return tx.Publish(output, m.Key, m.Raw)
	})
	stop := rig.Start(t, consumer.Run)
	produce(t, g, 200)
	s := await(t, consumer, "all records", func(s status.Consumer) bool {
		return s.Outbox != nil && s.Outbox.Sent == 200 && s.Topics[0].Lag == 0 && s.OffsetCommitTime.Count > 0
	})
	stop()
	if log := g.Logs.String(); log != "" || s.Verdict != status.OK {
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
			g := rig.NewGroup(t, testenv.FakeKafka(t), 4)
			consumer := rig.New(t, pawl.NoStore(), g.Config())
			pawl.Call(consumer, g.Topic, func(context.Context, *pawl.Writes, message) error { return failure }, options{BreakAfter: pawl.Never})
			start := time.Now()
			stop := rig.Start(t, consumer.Run)
			produce(t, g, records)
			s := await(t, consumer, "the failures", func(s status.Consumer) bool {
				return s.Topics[0].Retrying == records || s.Topics[0].Counts.DeadLetters == records
			})
			stop()
			// One line for failures and one for dead letters, every ten seconds.
			allowed := 2 * (1 + int(time.Since(start)/(10*time.Second)))
			if lines := g.Logs.Count("answers 500"); lines == 0 || lines > allowed || strings.Contains(g.Logs.String(), "secret") || len(s.Topics[0].Records) > 20 {
				t.Errorf("%d lines are logged, and %d records listed", lines, len(s.Topics[0].Records))
			}
		})
	}
}
