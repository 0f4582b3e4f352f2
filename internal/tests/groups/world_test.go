// Package groups tests membership, takeover, fetching and the mirror.
package groups

import (
	"context"
	"os"
	"slices"
	"strconv"
	"testing"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/testkit/rig"
	"github.com/pawl/pawl/internal/testkit/testenv"
)

func TestMain(m *testing.M) { rig.Main(m) }

const insert = "INSERT INTO applied VALUES (?)"

// kafka is testenv.Kafka, with a fake whose KIP-848 timers are short too.
func kafka(t *testing.T) *testenv.Broker {
	t.Helper()
	if os.Getenv("PAWL_TEST_KAFKA") != "" {
		return testenv.RealKafka(t)
	}
	return fake(t)
}

func fake(t *testing.T, options ...kfake.Opt) *testenv.Broker {
	t.Helper()
	return testenv.FakeKafka(t, append(options, kfake.BrokerConfigs(map[string]string{
		"group.consumer.heartbeat.interval.ms": "200", "group.consumer.session.timeout.ms": "5000",
	}))...)
}

// world is a group, and a database in which each record leaves its number. The
// table has no key, so a repeat shows as well as a loss.
type world struct {
	*rig.World[int]
	options pawl.Options[int]
}

func newWorld(t *testing.T, broker *testenv.Broker, partitions int) *world {
	t.Helper()
	w := &world{World: rig.NewWorld[int](t, broker, nil, partitions)}
	w.use(testenv.SQLite(t))
	return w
}

func (w *world) use(db *testenv.Database) {
	w.DB = db
	db.Exec(w.T, "CREATE TABLE applied (n BIGINT)")
}

// applying returns a consumer that applies the records of the topics.
func (w *world) applying(config pawl.Config, topics ...string) rig.Consumer {
	var routes []rig.Route[int]
	for _, topic := range topics {
		routes = append(routes, rig.On(topic, func(_ context.Context, writes *pawl.Writes, m pawl.Message[int]) error {
			writes.Queue(insert, m.Value)
			return nil
		}, w.options))
	}
	return w.Build(rig.Apply, config, routes...)
}

// join starts a member that applies records.
func (w *world) join(options ...kgo.Opt) *rig.Member {
	return w.Run(w.applying(w.Config(options...), w.Topic))
}

type hook = func(context.Context, pawl.Message[int]) error

// joinCalling starts a member whose calls run before, and then queue their write.
func (w *world) joinCalling(config pawl.Config, before hook) *rig.Member {
	return w.StartWith(rig.Call, config, func(ctx context.Context, writes *pawl.Writes, m pawl.Message[int]) error {
		err := before(ctx, m)
		writes.Queue(insert, m.Value)
		return err
	}, w.options)
}

// joinWithoutStore starts a member whose calls run before, if it is not nil, and
// then write by themselves.
func (w *world) joinWithoutStore(config pawl.Config, before hook) *rig.Member {
	db := w.DB.DB
	return w.StartWith(rig.CallWithoutStore, config, func(ctx context.Context, _ *pawl.Writes, m pawl.Message[int]) error {
		if before != nil {
			if err := before(ctx, m); err != nil {
				return err
			}
		}
		_, err := db.ExecContext(ctx, insert, m.Value)
		return err
	}, w.options)
}

// holding returns a hook that keeps one record from finishing.
func holding(number int) hook {
	return func(ctx context.Context, m pawl.Message[int]) error {
		if m.Value == number {
			<-ctx.Done()
		}
		return ctx.Err()
	}
}

func (w *world) applied() []int {
	var numbers []int
	for _, text := range w.DB.Strings(w.T, "SELECT n FROM applied ORDER BY n") {
		n, _ := strconv.Atoi(text)
		numbers = append(numbers, n)
	}
	return numbers
}

// expect waits until the group has reached the topic's end, and then demands
// exactly these records.
func (w *world) expect(numbers ...[]int) {
	w.T.Helper()
	want := slices.Sorted(slices.Values(slices.Concat(numbers...)))
	w.AwaitAtLeast("applied", int64(len(want)))
	w.Until("the group's commits to reach the end", func() bool {
		ends, err := w.Kafka.Admin.ListEndOffsets(w.T.Context(), w.Topic)
		commits := w.Committed()
		for id, end := range ends[w.Topic] {
			if commit, found := commits[id]; !found || commit.At != end.Offset {
				return false
			}
		}
		return err == nil
	})
	if got := w.applied(); !slices.Equal(got, want) {
		w.T.Fatalf("applied %d records, want %d:\n%v\n%v", len(got), len(want), got[:min(len(got), 100)], want[:min(len(want), 100)])
	}
}

func (w *world) grow(partitions int) {
	w.T.Helper()
	grown, err := w.Kafka.Admin.UpdatePartitions(w.T.Context(), partitions, w.Topic)
	w.Must(err, grown.Error())
	w.Until("the new partitions", func() bool {
		ends, err := w.Kafka.Admin.ListEndOffsets(w.T.Context(), w.Topic)
		return err == nil && ends.Error() == nil && len(ends[w.Topic]) == partitions
	})
	// The producers would keep the old count for minutes.
	fresh := testenv.KafkaAt(w.T, w.Kafka.Addrs...)
	fresh.Fake, w.Kafka = w.Kafka.Fake, fresh
}

func (w *world) recreate(partitions int) {
	w.T.Helper()
	w.Kafka.DeleteTopic(w.T, w.Topic)
	w.Kafka.CreateTopic(w.T, w.Topic, partitions)
}
