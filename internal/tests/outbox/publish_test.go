package outbox_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"testing"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/testkit/rig"
	"github.com/pawl/pawl/internal/testkit/testenv"
)

func TestARecordIsPublishedOnlyIfItsTransactionCommits(t *testing.T) {
	onEveryStore(t, func(t *testing.T, a *app) {
		insert, out := a.createEffects(t), a.Kafka.Topic(t, 2)
		a.Kafka.Produce(t, rig.OfKey(a.Topic, "k", "1", "error", "2", "statement", "panic", "3")...)
		consumer := a.Start(rig.Apply, func(_ context.Context, tx *pawl.Writes, m message) error {
			err := tx.Publish(out, m.Key, m.Value)
			switch byValue(m) {
			case "error":
				return errors.New("no")
			case "statement":
				tx.Queue(insert, nil)
			case "panic":
				panic("no")
			}
			return err
		}, options{Retry: quickRetry})
		testenv.Check(t, a.begin(t, rig.To(out, "own", "rolled back")).Rollback())
		a.publish(t, rig.OfKey(out, "own", "1", "2")...)
		a.AwaitDone(a.Topic, 6, consumer)
		testenv.Equal(t, "downstream", firstDeliveries(a.relayed(t, out)), map[string][]string{"k": {"1", "2", "3"}, "own": {"1", "2"}})
	})
}

func TestPublishedBytesArriveAsTheyWere(t *testing.T) {
	headers := []pawl.Header{{Key: "null"}, {Key: "twice", Value: []byte("1")}, {Key: "twice", Value: []byte("\x00\xff")}, {Key: "", Value: []byte{}}}
	want := []kgo.Record{
		{},
		{Key: []byte{}, Value: []byte{}},
		{Key: []byte{}},
		{Value: []byte{}, Headers: headers},
		{Key: []byte("\x00'\\\xff?"), Value: noise(990_000)},
	}
	onEveryStore(t, func(t *testing.T, a *app) {
		out := a.Kafka.Topic(t, 1)
		for _, r := range want {
			r.Topic = out
			a.publish(t, &r)
		}
		a.relay(t)
		var got []kgo.Record
		for _, r := range a.relayed(t, out)[:len(want)] {
			got = append(got, kgo.Record{Key: r.Key, Value: r.Value, Headers: append([]pawl.Header(nil), r.Headers[:len(r.Headers)-1]...)})
		}
		testenv.Equal(t, "records", got, want)
	})
}

func TestKeysArePlacedAsJavaPlacesThem(t *testing.T) {
	a := onSQLite(t)
	const partitions = 7
	out := a.Kafka.Topic(t, partitions)
	// These hashes are in the tests of Kafka's own Utils.murmur2.
	hashes := map[string]int32{"21": -973932308, "foobar": -790332482, "a-little-bit-long-string": -985981536, "abc": 479470107}
	for key := range hashes {
		a.publish(t, rig.To(out, key, ""))
	}
	a.relay(t, kgo.RecordPartitioner(kgo.RoundRobinPartitioner()))
	records := a.relayed(t, out)
	testenv.Equal(t, "keys", len(firstDeliveries(records)), len(hashes))
	for _, r := range records {
		testenv.Equal(t, "the partition of "+string(r.Key), r.Partition, hashes[string(r.Key)]&math.MaxInt32%partitions)
	}
}

func TestARepeatCarriesTheSameIDAndADownstreamInboxDropsIt(t *testing.T) {
	a := onSQLite(t)
	forwarded := a.Record("k", "same")
	forwarded.Headers = []pawl.Header{{Key: pawl.IDHeader, Value: []byte("upstream")}}
	a.publish(t, forwarded, forwarded)
	// The copy stands for a relay that died before it could delete the rows.
	a.DB.Exec(t, "INSERT INTO pawl_outbox (records, size, created_at, body) SELECT records, size, created_at, body FROM pawl_outbox")
	consumer := a.Start(rig.Apply, nothing, options{InboxKey: func(m message) string { return m.ID() }})
	testenv.Equal(t, "handled", a.AwaitDone(a.Topic, 4, consumer).Handled, 2)
	for _, r := range a.relayed(t, a.Topic) {
		testenv.Equal(t, "headers", len(r.Headers), 1)
		testenv.Check(t, uuid.Validate(rig.Header(r, pawl.IDHeader)))
	}
}

func TestPublishRefusesWhatKafkaNeverWouldTake(t *testing.T) {
	a := onSQLite(t)
	own := a.begin(t)
	publish := func(topic string, size int, headers ...pawl.Header) error {
		return a.Store.Publish(t.Context(), own, topic, nil, make([]byte, size), headers...)
	}
	testenv.Equal(t, "a large value", errors.Is(publish(a.Topic, 1_000_000), pawl.ErrTooLarge), true)
	testenv.Equal(t, "a large header", errors.Is(publish(a.Topic, 0, pawl.Header{Value: make([]byte, 1_000_000)}), pawl.ErrTooLarge), true)
	for _, topic := range []string{"", ".", "a b", "a/b"} {
		testenv.Equal(t, fmt.Sprintf("topic %q is refused", topic), publish(topic, 0) != nil, true)
	}
	a.Store.MaxPublishBytes = math.MaxInt
	testenv.Equal(t, "more than the relay can carry", errors.Is(publish(a.Topic, 64<<20), pawl.ErrTooLarge), true)
	testenv.Check(t, own.Commit())
	testenv.Equal(t, "rows", a.Rows("pawl_outbox"), 0)
}

func TestAHandlerThatIgnoresARefusalAtPublishStillFails(t *testing.T) {
	a := onSQLite(t)
	a.Store.MaxPublishBytes = 1000
	out := a.Kafka.Topic(t, 1)
	a.Kafka.Produce(t, a.Record("k", "v"))
	consumer := a.Start(rig.Apply, func(_ context.Context, tx *pawl.Writes, _ message) error {
		_ = tx.Publish(out, nil, nil)
		_ = tx.Publish(out, nil, make([]byte, 1000))
		return nil
	})
	a.AwaitDone(a.Topic, 1, consumer)
	testenv.Equal(t, "attempts", rig.Header(a.relayed(t, a.Topic+".DLT")[0], "pawl-dlt-attempts"), "1")
	testenv.Equal(t, "published", len(a.relayed(t, out)), 0)
}

func TestInboxAndOutboxWorkOnAPgxPool(t *testing.T) {
	t.Parallel()
	for name, open := range map[string]func(testing.TB) *testenv.Database{"direct": testenv.Postgres, "pgbouncer": testenv.PgBouncer} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			a := newApp(t, open(t))
			store, pool := rig.PgxStore(t, a.DB.URL)
			out, late := a.Kafka.Topic(t, 1), testenv.Name("late")
			consumer := a.Run(rig.BuildOn(t, store, rig.Apply, a.Config(), rig.On(a.Topic, func(_ context.Context, tx *pawl.Writes, m message) error {
				return errors.Join(tx.Publish(out, m.Key, m.Value), tx.Publish(late, m.Key, m.Value))
			}, options{InboxKey: byValue})))
			a.relay(t)

			a.Kafka.Produce(t, rig.OfKey(a.Topic, "k", "1", "2", "1", "\x00\xff")...)
			testenv.Check(t, pgx.BeginFunc(t.Context(), pool, func(own pgx.Tx) error {
				return store.Publish(t.Context(), own, out, []byte("own"), []byte("1"))
			}))
			a.AwaitDone(a.Topic, 4, consumer)
			a.AwaitRows("pawl_outbox_held", 3)
			a.Kafka.CreateTopic(t, late, 1)
			want := []string{"1", "2", "\x00\xff"}
			testenv.Equal(t, "downstream", firstDeliveries(a.relayed(t, out)), map[string][]string{"k": want, "own": {"1"}})
			testenv.Equal(t, "the late topic", firstDeliveries(a.relayed(t, late))["k"], want)
		})
	}
}
