package outbox_test

import (
	"context"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pawl/pawl/internal/testkit/rig"
	"github.com/pawl/pawl/internal/testkit/testenv"
)

func TestARowThatCommitsLateIsRelayed(t *testing.T) {
	onEveryServer(t, func(t *testing.T, a *app) {
		slow := a.begin(t, a.Record("slow", "5"))
		a.publish(t, a.Record("quick", "6"))
		a.relay(t)
		testenv.Equal(t, "before", firstDeliveries(a.relayed(t, a.Topic)), map[string][]string{"quick": {"6"}})
		testenv.Check(t, slow.Commit())
		testenv.Equal(t, "after", firstDeliveries(a.relayed(t, a.Topic)), map[string][]string{"quick": {"6"}, "slow": {"5"}})
	})
}

func TestTwoRelaysKeepAThousandRowsOfOneKeyInOrder(t *testing.T) {
	onEveryStore(t, func(t *testing.T, a *app) {
		relays := []*app{a.another(), a.another()}
		stops := []func(){relays[0].relay(t), relays[1].relay(t)}
		want := numbers(1000)
		for i := range 20 {
			a.publish(t, rig.OfKey(a.Topic, "k", want[50*i:50*i+50]...)...)
			if i%5 == 4 {
				stops[i%2]()
				stops[i%2] = relays[i%2].relay(t)
			}
		}
		testenv.Equal(t, "first deliveries", firstDeliveries(a.relayed(t, a.Topic))["k"], want)
	})
}

// freezer stops a relay in its tracks when it is about to send the value.
type freezer struct {
	*rig.Gate
	value string
}

func (f freezer) OnProduceRecordBuffered(r *kgo.Record) {
	if string(r.Value) == f.value {
		f.Pass()
	}
}

func TestAFrozenRelayIsReplacedAndOnlyRepeatsWhenItWakes(t *testing.T) {
	onEveryStore(t, func(t *testing.T, a *app) {
		want := numbers(6)
		a.publish(t, rig.OfKey(a.Topic, "k", want[:2]...)...)
		frozen := freezer{rig.NewGate(t), "1"}
		stopFrozen := a.another().relay(t, kgo.WithHooks(frozen))
		frozen.AwaitReached("the relay")
		a.relay(t)
		a.publish(t, rig.OfKey(a.Topic, "k", want[2:4]...)...)
		testenv.Equal(t, "while frozen", firstDeliveries(a.relayed(t, a.Topic))["k"], want[:4])
		frozen.Open()
		a.publish(t, rig.OfKey(a.Topic, "k", want[4:]...)...)
		testenv.Eventually(t, "the repeats", func() bool { return len(a.relayed(t, a.Topic)) >= len(want)+2 })
		stopFrozen()
		testenv.Equal(t, "in the end", firstDeliveries(a.relayed(t, a.Topic))["k"], want)
	})
}

func TestARelaySparesARowThatReusesAnIDAfterAFailover(t *testing.T) {
	a := onSQLite(t)
	a.publish(t, a.Record("k", "before"))
	frozen := freezer{rig.NewGate(t), "before"}
	a.DB.Exec(t, "UPDATE pawl_outbox SET created_at = created_at - 1000")
	a.relay(t, kgo.WithHooks(frozen))
	frozen.AwaitReached("the relay")
	a.DB.Exec(t, "DELETE FROM pawl_outbox")
	a.DB.Exec(t, "DELETE FROM sqlite_sequence")
	a.publish(t, a.Record("k", "after"))
	frozen.Open()
	testenv.Equal(t, "downstream", firstDeliveries(a.relayed(t, a.Topic))["k"], []string{"before", "after"})
}

func TestRowsWaitWhileKafkaIsDown(t *testing.T) {
	a := onSQLite(t)
	proxy, through := rig.BehindProxy(t, a.Kafka.Addrs[0])
	proxy.Down()
	a.relay(t, through)
	want := numbers(6)
	a.publish(t, rig.OfKey(a.Topic, "k", want[:3]...)...)
	a.AwaitLog("the relay cannot send")
	testenv.Equal(t, "waiting rows", a.Rows("pawl_outbox"), 3)
	proxy.Up()
	a.AwaitRows("pawl_outbox", 0)

	proxy.CutAll()
	a.publish(t, rig.OfKey(a.Topic, "k", want[3:]...)...)
	testenv.Equal(t, "first deliveries", firstDeliveries(a.relayed(t, a.Topic))["k"], want)
	testenv.Equal(t, "refusals", a.Logs.Count("Kafka refuses"), 0)
}

func TestARelayThatIsRefusedByKafkaMakesWayForAnother(t *testing.T) {
	secure := testenv.SecureKafka(t)
	a := onSQLite(t)
	a.publish(t, a.Record("k", "v"))
	config := a.ConfigAt(secure.Addr, secure.Opts(testenv.Account{User: secure.Apps[0].User, Password: "outdated"})...)
	rig.Start(t, func(ctx context.Context) error { return a.Store.Relay(ctx, config) })
	a.AwaitLog("SASL_AUTHENTICATION_FAILED")
	testenv.Equal(t, "records blamed for the credentials", a.Logs.Count("Kafka refuses a record"), 0)
	a.another().relay(t)
	testenv.Equal(t, "downstream", firstDeliveries(a.relayed(t, a.Topic))["k"], []string{"v"})
}

func TestTheRelayWorksWhateverTheUsersProducerOptions(t *testing.T) {
	a := onSQLite(t)
	want := numbers(50)
	a.publish(t, rig.OfKey(a.Topic, "k", want...)...)
	a.relay(t, kgo.BrokerMaxWriteBytes(2<<20), kgo.MaxBufferedRecords(1), kgo.MaxBufferedBytes(1), kgo.ProducerBatchMaxBytes(512))
	testenv.Equal(t, "downstream", firstDeliveries(a.relayed(t, a.Topic))["k"], want)
}

// acknowledged notes when Kafka last took a record.
type acknowledged struct{ last atomic.Pointer[time.Time] }

func (a *acknowledged) OnProduceRecordUnbuffered(_ *kgo.Record, err error) {
	if err == nil {
		a.last.Store(new(time.Now()))
	}
}

// With -v this prints the time from a commit to Kafka's acknowledgement.
func TestAnIdleRelaySendsTheRowsOfAnotherProcess(t *testing.T) {
	onEveryStore(t, func(t *testing.T, a *app) {
		var acks acknowledged
		a.another().relay(t, kgo.WithHooks(&acks))
		var delays []time.Duration
		for range rig.Scale(3, 101) {
			a.publish(t, a.Record("k", "v"))
			committed := time.Now()
			a.AwaitRows("pawl_outbox", 0)
			delays = append(delays, acks.last.Load().Sub(committed))
		}
		delays = delays[1:] // The first one waits for the connection.
		slices.Sort(delays)
		t.Logf("median %v, 95th percentile %v, longest %v", delays[len(delays)/2], delays[len(delays)*95/100], slices.Max(delays))
	})
}
