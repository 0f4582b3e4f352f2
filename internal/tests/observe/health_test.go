package observe

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/testkit/rig"
	"github.com/pawl/pawl/internal/testkit/testenv"
	"github.com/pawl/pawl/pawladmin"
	"github.com/pawl/pawl/status"
)

func checkProbes(t *testing.T, admin http.Handler, live, ready int, says string) {
	t.Helper()
	for path, want := range map[string]int{"/healthz": live, "/readyz": ready} {
		if code, body := get(admin, path); code != want || !strings.Contains(body, says) {
			t.Errorf("%s answers %d %q, want %d with %q", path, code, body, want, says)
		}
	}
}

func TestProbesFollowTheLifeOfAConsumerAndPassThroughAnOutage(t *testing.T) {
	t.Parallel()
	g := rig.NewGroup(t, testenv.Kafka(t), 1)
	consumer := rig.New(t, pawl.NoStore(), g.Config())
	admin := pawladmin.Handler(consumer)
	checkProbes(t, admin, 200, 503, "starting")

	var down atomic.Bool
	down.Store(true)
	entered, release := make(chan struct{}, 1), make(chan struct{})
	pawl.Call(consumer, g.Topic, func(context.Context, *pawl.Writes, message) error {
		if down.Load() {
			return pawl.Unavailable(errors.New("the supplier answers 503"))
		}
		entered <- struct{}{}
		<-release
		return nil
	})
	stop := rig.Start(t, consumer.Run)
	produce(t, g, 1)
	await(t, consumer, "the breaker", func(s status.Consumer) bool { return s.Topics[0].Breaker.Open && s.Verdict == status.Failing })
	checkProbes(t, admin, 200, 200, "the supplier answers 503")

	down.Store(false)
	<-entered
	go stop()
	await(t, consumer, "draining", func(s status.Consumer) bool { return s.Phase == status.Draining })
	checkProbes(t, admin, 200, 503, "draining")
	close(release)
	stop()
	checkProbes(t, admin, 503, 503, "stopped")
}

func TestAConsumerThatWaitsForKafkaIsLiveAndSaysWhy(t *testing.T) {
	t.Parallel()
	g := rig.NewGroup(t, testenv.FakeKafka(t), 1)
	proxy := testenv.NewProxy(t, g.Kafka.Addrs[0])
	proxy.Down()
	config := g.Config()
	config.Brokers = []string{proxy.Addr()}
	consumer := rig.New(t, pawl.NoStore(), config)
	pawl.Call(consumer, g.Topic, succeed)
	rig.Start(t, consumer.Run)
	await(t, consumer, "the problem", func(s status.Consumer) bool { return problem(s, status.KafkaUnreachable) != nil })
	checkProbes(t, pawladmin.Handler(consumer), 200, 503, proxy.Addr())
	proxy.Up()
	await(t, consumer, "recovery", func(s status.Consumer) bool { return s.Ready() && s.Verdict == status.OK })
}

func TestAConsumerWhoseOptionsAreRefusedIsNotLive(t *testing.T) {
	t.Parallel()
	consumer := rig.New(t, pawl.NoStore(), rig.NewGroup(t, testenv.FakeKafka(t), 1).Config())
	pawl.Call(consumer, "orders", succeed, options{Workers: -1})
	if consumer.Run(t.Context()) == nil {
		t.Fatal("Run accepts the options")
	}
	checkProbes(t, pawladmin.Handler(consumer), 503, 503, "Workers is -1")
}

func TestAStuckHandlerIsNamedWithoutItsPayload(t *testing.T) {
	t.Parallel()
	for _, kind := range []string{"Apply", "Call"} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			g := rig.NewGroup(t, testenv.Kafka(t), 1)
			d := testenv.SQLite(t)
			store, _ := rig.SQLStore(t, d, d.URL)
			consumer := rig.New(t, store, g.Config())
			release, o := make(chan struct{}), options{Timeout: 300 * time.Millisecond}
			if kind == "Call" {
				pawl.Call(consumer, g.Topic, func(context.Context, *pawl.Writes, message) error { <-release; return nil }, o)
			} else {
				pawl.Apply(consumer, g.Topic, func(context.Context, *pawl.Tx[*sql.Tx], message) error { <-release; return nil }, o)
			}
			rig.Start(t, consumer.Run)
			g.Kafka.Produce(t, g.Record("caf\xe9\n"+strings.Repeat("k", 1000), "secret payload"))
			await(t, consumer, "the stuck record", func(s status.Consumer) bool {
				records := s.Topics[0].Records
				return problem(s, status.HandlerStuck) != nil && len(records) == 1 && records[0].State == status.Stuck
			})

			admin := pawladmin.Handler(consumer)
			checkProbes(t, admin, 200, 200, "partition 0 offset 0")
			_, body := get(admin, "/status.json")
			var s status.Consumer
			if err := json.Unmarshal([]byte(body), &s); err != nil {
				t.Fatal(err)
			}
			topic := s.Topic(g.Topic)
			if key := topic.Records[0].Key; !strings.HasPrefix(key, `caf\xe9\nkkk`) || len(key) > 200 || strings.Contains(body, "secret") || topic.TimeLimitSeconds != 0.3 {
				t.Errorf("the status is %s", body)
			}
			close(release)
			await(t, consumer, "recovery", func(s status.Consumer) bool { return s.Topics[0].Counts.Handled == 1 && s.Verdict == status.OK })
		})
	}
}

func TestRecordsThatKafkaRefusesShowInTheOutbox(t *testing.T) {
	t.Parallel()
	g := rig.NewGroup(t, testenv.Kafka(t), 1)
	small := g.Kafka.Topic(t, 1, "max.message.bytes=100")
	d := testenv.SQLite(t)
	store, _ := rig.SQLStore(t, d, d.URL)
	consumer := rig.New(t, store, g.Config())
	pawl.Call(consumer, g.Topic, func(_ context.Context, w *pawl.Writes, m message) error {
		return w.Publish(small, m.Key, fmt.Append(nil, m.IdempotencyKey(), testenv.Name(""), testenv.Name("")))
	})
	rig.Start(t, consumer.Run)
	produce(t, g, 2)
	await(t, consumer, "two held records", func(s status.Consumer) bool {
		return s.Outbox != nil && s.Outbox.Held == 2 && s.Outbox.AgeSeconds > 0 && s.Outbox.Refused >= 2 && problem(s, status.OutboxRefused) != nil
	})
}
