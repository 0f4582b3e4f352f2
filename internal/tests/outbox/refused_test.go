package outbox_test

import (
	"context"
	"fmt"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/testkit/rig"
	"github.com/pawl/pawl/internal/testkit/testenv"
)

const smallLimit = "max.message.bytes=2000"

func large(topic, key string) *kgo.Record { return rig.To(topic, key, string(noise(5000))) }

func TestARecordThatIsTooLargeHoldsOnlyItsKeyAndDrainsInOrder(t *testing.T) {
	onEveryStore(t, func(t *testing.T, a *app) {
		out := a.Kafka.Topic(t, 1, smallLimit)
		a.publish(t, rig.To(out, "held", "1"), rig.To(out, "free", "1"), large(out, "held"), rig.To(out, "held", "2"), rig.To(out, "free", "2"))
		a.relay(t)
		a.another().relay(t)
		a.AwaitLog("MESSAGE_TOO_LARGE")
		a.publish(t, rig.To(out, "held", "3"), rig.To(out, "free", "3"), a.Record("held", "another topic"))
		a.AwaitRows("pawl_outbox", 0)
		testenv.Equal(t, "while refused", firstDeliveries(a.Kafka.ReadAll(t, out)), map[string][]string{"held": {"1"}, "free": {"1", "2", "3"}})
		testenv.Equal(t, "the same key elsewhere", len(firstDeliveries(a.Kafka.ReadAll(t, a.Topic))), 1)

		setConfig(t, a.Kafka, out, "max.message.bytes", "100000")
		a.publish(t, rig.To(out, "held", "4"))
		testenv.Equal(t, "once cured", firstDeliveries(a.relayed(t, out))["held"], []string{"1", "5000 bytes", "2", "3", "4"})
	})
}

func TestAMissingTopicHoldsOnlyItsOwnRecords(t *testing.T) {
	a := onSQLite(t)
	late := testenv.Name("late")
	a.relay(t)
	// The second round finds a topic gone that the relay has written to.
	for range 2 {
		want := numbers(3)
		a.publish(t, append(rig.OfKey(late, "k", want...), a.Record("k", "free"))...)
		a.AwaitRows("pawl_outbox", 0)
		testenv.Equal(t, "held", a.Rows("pawl_outbox_held"), 3)
		a.Kafka.CreateTopic(t, late, 2)
		testenv.Equal(t, "once created", firstDeliveries(a.relayed(t, late))["k"], want)
		a.Kafka.DeleteTopic(t, late)
	}
	testenv.Equal(t, "the other topic", firstDeliveries(a.relayed(t, a.Topic))["k"], []string{"free", "free"})
	a.AwaitLog("topic " + late + " does not exist")
}

func TestATopicWithoutAnACLHoldsOnlyItsOwnRecords(t *testing.T) {
	secure := testenv.SecureKafka(t)
	a := onSQLite(t)
	account := secure.Apps[0]
	allow := func(topic string, operation kadm.ACLOperation) {
		a.Kafka.Allow(t, account, kadm.NewACLs().Topics(topic), operation)
	}
	hidden, readOnly := a.Kafka.Topic(t, 1), a.Kafka.Topic(t, 1)
	allow(a.Topic, kadm.OpWrite)
	allow(readOnly, kadm.OpDescribe)
	config := a.ConfigAt(secure.Addr, secure.Opts(account)...)
	rig.Start(t, func(ctx context.Context) error { return a.Store.Relay(ctx, config) })

	want := numbers(3)
	for _, value := range want {
		a.publish(t, rig.To(hidden, "k", value), rig.To(readOnly, "k", value), a.Record("k", value))
	}
	a.AwaitRows("pawl_outbox", 0)
	a.AwaitRows("pawl_outbox_held", 6)
	testenv.Equal(t, "the allowed topic", firstDeliveries(a.Kafka.ReadAll(t, a.Topic))["k"], want)
	a.AwaitLog("TOPIC_AUTHORIZATION_FAILED")

	allow(hidden, kadm.OpWrite)
	allow(readOnly, kadm.OpWrite)
	testenv.Equal(t, "the hidden topic", firstDeliveries(a.relayed(t, hidden))["k"], want)
	testenv.Equal(t, "the read-only topic", firstDeliveries(a.relayed(t, readOnly))["k"], want)
}

func TestABusyRefusedKeyDoesNotStarveACuredOne(t *testing.T) {
	a := onSQLite(t)
	never, late := testenv.Name("never"), testenv.Name("late")
	a.publish(t, rig.OfKey(never, "busy", numbers(1100)...)...)
	a.publish(t, rig.To(late, "k", "v"))
	a.relay(t)
	a.AwaitRows("pawl_outbox", 0)
	a.Kafka.CreateTopic(t, late, 1)
	testenv.Eventually(t, "the cured key to drain", func() bool {
		a.publish(t, rig.To(never, "busy", "more"))
		return a.DB.Int(t, "SELECT COUNT(*) FROM pawl_outbox_held WHERE topic = ?", late) == 0
	})
}

func TestMoreHeldRecordsThanOneReadTakesDrainInOrder(t *testing.T) {
	onEveryStore(t, func(t *testing.T, a *app) {
		const n = 1100
		late := testenv.Name("late")
		a.Kafka.Produce(t, a.Record("k", "v"))
		consumer := a.Start(rig.Apply, func(_ context.Context, tx *pawl.Writes, _ message) error {
			for i := range n {
				value := fmt.Append(nil, i)
				_, _ = tx.Publish(late, []byte("one"), value), tx.Publish(late, value, value)
			}
			return nil
		})
		a.AwaitDone(a.Topic, 1, consumer)
		a.AwaitRows("pawl_outbox_held", 2*n)
		a.Kafka.CreateTopic(t, late, 2)
		got := firstDeliveries(a.relayed(t, late))
		testenv.Equal(t, "keys", len(got), n+1)
		testenv.Equal(t, "the long key", got["one"], numbers(n))
	})
}

func TestACorruptHeldRowHoldsOnlyItsKey(t *testing.T) {
	a := onSQLite(t)
	late := testenv.Name("late")
	a.publish(t, rig.To(late, "corrupt", "1"), rig.To(late, "corrupt", "2"), rig.To(late, "good", "1"))
	a.relay(t)
	a.AwaitRows("pawl_outbox", 0)
	a.DB.Exec(t, "UPDATE pawl_outbox_held SET body = x'00' WHERE id = 1")
	a.Kafka.CreateTopic(t, late, 1)
	a.AwaitRows("pawl_outbox_held", 2)
	testenv.Equal(t, "downstream", firstDeliveries(a.Kafka.ReadAll(t, late)), map[string][]string{"good": {"1"}})
}

func TestAFrozenRelayThatWakesToARefusalKeepsTheHeldOrder(t *testing.T) {
	onEveryStore(t, func(t *testing.T, a *app) {
		out := a.Kafka.Topic(t, 1, smallLimit)
		a.publish(t, large(out, "k"), rig.To(out, "k", "1"), a.Record("k", "free"))
		frozen := freezer{rig.NewGate(t), "1"}
		stopFrozen := a.another().relay(t, kgo.WithHooks(frozen))
		frozen.AwaitReached("the relay")
		a.publish(t, rig.To(out, "k", "2"))
		a.DB.Exec(t, "UPDATE pawl_leases SET expires_at = 0")
		a.relay(t)
		a.AwaitRows("pawl_outbox", 0)
		frozen.Open()
		testenv.Eventually(t, "both relays to be refused", func() bool { return a.Logs.Count(`msg="Kafka refuses a record`) >= 2 })
		stopFrozen()
		testenv.Equal(t, "held", a.Rows("pawl_outbox_held"), 3)
		setConfig(t, a.Kafka, out, "max.message.bytes", "100000")
		testenv.Equal(t, "once cured", firstDeliveries(a.relayed(t, out))["k"], []string{"5000 bytes", "1", "2"})
	})
}
