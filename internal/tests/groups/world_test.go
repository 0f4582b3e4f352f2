// Package groups tests membership, takeover, fetching and the mirror.
package groups

import (
	"context"
	"database/sql"
	"net"
	"os"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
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

// eachProtocol runs a test in a classic and in a KIP-848 group.
func eachProtocol(t *testing.T, test func(t *testing.T, protocol ...kgo.Opt)) {
	t.Helper()
	t.Parallel()
	t.Run("classic", func(t *testing.T) { t.Parallel(); test(t) })
	t.Run("kip848", func(t *testing.T) { t.Parallel(); test(t, kgo.ServerSideBalancer()) })
}

// world is a group, and a database in which each record leaves its number. The
// table has no key, so a repeat shows as well as a loss.
type world struct {
	*rig.Group
	t        *testing.T
	db       *testenv.Database
	produced int
	options  pawl.Options[int]
}

func newWorld(t *testing.T, broker *testenv.Broker, partitions int) *world {
	t.Helper()
	w := &world{Group: rig.NewGroup(t, broker, partitions), t: t}
	w.use(testenv.SQLite(t))
	return w
}

func (w *world) use(db *testenv.Database) {
	w.db = db
	db.Exec(w.t, "CREATE TABLE applied (n BIGINT)")
}

// records numbers count records for a partition, each with a key of its own.
func (w *world) records(partition int32, count int) (records []*kgo.Record, numbers []int) {
	for range count {
		text := strconv.Itoa(w.produced)
		r := w.Record(text, text)
		r.Partition = partition
		records, numbers = append(records, r), append(numbers, w.produced)
		w.produced++
	}
	return records, numbers
}

func (w *world) produce(partition int32, count int) []int {
	w.t.Helper()
	records, numbers := w.records(partition, count)
	w.Kafka.ProduceTo(w.t, records...)
	return numbers
}

type member struct {
	counts func() pawl.Counts
	stop   func()
}

func start[T any](w *world, c *pawl.Consumer[T]) member {
	return member{func() pawl.Counts { return c.Counts(w.Topic) }, rig.Start(w.t, c.Run)}
}

func (w *world) consumer(config pawl.Config) *pawl.Consumer[*sql.Tx] {
	store, _ := rig.SQLStore(w.t, w.db, w.db.URL)
	return rig.New(w.t, store, config)
}

func (w *world) apply(c *pawl.Consumer[*sql.Tx], topic string) *pawl.Consumer[*sql.Tx] {
	statement := w.db.Rebind(insert)
	pawl.Apply(c, topic, func(_ context.Context, tx *pawl.Tx[*sql.Tx], m pawl.Message[int]) error {
		tx.Queue(statement, m.Value)
		return nil
	}, w.options)
	return c
}

// join starts a member that applies records.
func (w *world) join(options ...kgo.Opt) member {
	return start(w, w.apply(w.consumer(w.Config(options...)), w.Topic))
}

type hook = func(context.Context, pawl.Message[int]) error

// joinCalling starts a member whose calls run before, and then queue their write.
func (w *world) joinCalling(config pawl.Config, before hook) member {
	c := w.consumer(config)
	pawl.Call(c, w.Topic, func(ctx context.Context, writes *pawl.Writes, m pawl.Message[int]) error {
		err := before(ctx, m)
		writes.Queue(insert, m.Value)
		return err
	}, w.options)
	return start(w, c)
}

// joinWithoutStore starts a member whose calls run before, if it is not nil, and
// then write by themselves.
func (w *world) joinWithoutStore(config pawl.Config, before hook) member {
	c, db := rig.New(w.t, pawl.NoStore(), config), w.db.DB
	pawl.Call(c, w.Topic, func(ctx context.Context, _ *pawl.Writes, m pawl.Message[int]) error {
		if before != nil {
			if err := before(ctx, m); err != nil {
				return err
			}
		}
		_, err := db.ExecContext(ctx, insert, m.Value)
		return err
	}, w.options)
	return start(w, c)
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

// hasty returns settings with almost no grace.
func (w *world) hasty(options ...kgo.Opt) pawl.Config {
	config := w.Config(options...)
	config.Grace = time.Millisecond
	return config
}

func (w *world) applied() []int {
	var numbers []int
	for _, text := range w.db.Strings(w.t, "SELECT n FROM applied ORDER BY n") {
		n, _ := strconv.Atoi(text)
		numbers = append(numbers, n)
	}
	return numbers
}

func (w *world) awaitApplied(count int) {
	w.t.Helper()
	testenv.Eventually(w.t, strconv.Itoa(count)+" applied records", func() bool {
		return w.db.Int(w.t, "SELECT COUNT(*) FROM applied") >= int64(count)
	})
}

// expect waits until the group has reached the topic's end, and then demands
// exactly these records.
func (w *world) expect(numbers ...[]int) {
	w.t.Helper()
	want := slices.Sorted(slices.Values(slices.Concat(numbers...)))
	w.awaitApplied(len(want))
	testenv.Eventually(w.t, "the group's commits to reach the end", func() bool {
		ends, err := w.Kafka.Admin.ListEndOffsets(w.t.Context(), w.Topic)
		commits := w.Kafka.Committed(w.t, w.Name, w.Topic)
		for id, end := range ends[w.Topic] {
			if commit, found := commits[id]; !found || commit.At != end.Offset {
				return false
			}
		}
		return err == nil
	})
	if got := w.applied(); !slices.Equal(got, want) {
		w.t.Fatalf("applied %d records, want %d:\n%v\n%v", len(got), len(want), got[:min(len(got), 100)], want[:min(len(want), 100)])
	}
}

func (w *world) awaitCommit(topic string, partition int32, offset int64) {
	w.t.Helper()
	testenv.Eventually(w.t, "a commit at "+strconv.FormatInt(offset, 10), func() bool {
		commit, found := w.Kafka.Committed(w.t, w.Name, topic)[partition]
		return found && commit.At == offset
	})
}

func (w *world) awaitLog(texts ...string) {
	w.t.Helper()
	for _, text := range texts {
		testenv.Eventually(w.t, "the log to say "+text, func() bool { return w.Logs.Contains(text) })
	}
}

// commit writes partition 0's offset as another consumer would.
func (w *world) commit(offset int64) {
	w.t.Helper()
	var offsets kadm.Offsets
	offsets.AddOffset(w.Topic, 0, offset, -1)
	w.must(w.Kafka.Admin.CommitAllOffsets(w.t.Context(), w.Name, offsets))
}

func (w *world) grow(partitions int) {
	w.t.Helper()
	grown, err := w.Kafka.Admin.UpdatePartitions(w.t.Context(), partitions, w.Topic)
	w.must(err, grown.Error())
	testenv.Eventually(w.t, "the new partitions", func() bool {
		ends, err := w.Kafka.Admin.ListEndOffsets(w.t.Context(), w.Topic)
		return err == nil && ends.Error() == nil && len(ends[w.Topic]) == partitions
	})
	// The producers would keep the old count for minutes.
	fresh := testenv.KafkaAt(w.t, w.Kafka.Addrs...)
	fresh.Fake, w.Kafka = w.Kafka.Fake, fresh
}

func (w *world) recreate(partitions int) {
	w.t.Helper()
	w.Kafka.DeleteTopic(w.t, w.Topic)
	w.Kafka.CreateTopic(w.t, w.Topic, partitions)
}

func (w *world) must(errs ...error) {
	w.t.Helper()
	for _, err := range errs {
		if err != nil {
			w.t.Fatal(err)
		}
	}
}

// dialing sends each connection where route says, whatever the broker advertises.
func dialing(route func(addr string) string) kgo.Opt {
	return kgo.Dialer(func(ctx context.Context, network, addr string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, network, route(addr))
	})
}

// behindProxy returns a proxy to one broker, and the option that uses it.
func behindProxy(t *testing.T, broker string) (*testenv.Proxy, kgo.Opt) {
	t.Helper()
	proxy := testenv.NewProxy(t, broker)
	return proxy, dialing(func(addr string) string {
		if addr == broker {
			return proxy.Addr()
		}
		return addr
	})
}

// gate holds handlers until it is opened, whatever their contexts say.
type gate struct {
	reached, opened chan struct{}
	reach, open     func()
}

func newGate(t *testing.T) *gate {
	g := &gate{reached: make(chan struct{}), opened: make(chan struct{})}
	g.reach, g.open = sync.OnceFunc(func() { close(g.reached) }), sync.OnceFunc(func() { close(g.opened) })
	context.AfterFunc(t.Context(), g.open)
	return g
}

func (g *gate) pass() {
	g.reach()
	<-g.opened
}

func await(t *testing.T, what string, done <-chan struct{}) {
	t.Helper()
	testenv.Eventually(t, what, func() bool {
		select {
		case <-done:
			return true
		default:
			return false
		}
	})
}
