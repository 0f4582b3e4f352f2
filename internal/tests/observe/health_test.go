package observe

import (
	"context"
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
	w := newWorld(t, testenv.Kafka(t), nil, 1)
	unstarted := rig.New(t, pawl.NoStore(), w.Config())
	admin := pawladmin.Handler(unstarted)
	checkProbes(t, admin, 200, 503, "starting")

	var down atomic.Bool
	down.Store(true)
	held := rig.NewGate(t)
	pawl.Call(unstarted, w.Topic, func(context.Context, *pawl.Writes, message) error {
		if down.Load() {
			return pawl.Unavailable(errors.New("the supplier answers 503"))
		}
		held.Pass()
		return nil
	})
	consumer := w.Run(unstarted)
	produce(w, 1)
	consumer.AwaitStatus("the breaker", func(s status.Consumer) bool { return s.Topics[0].Breaker.Open && s.Verdict == status.Failing })
	checkProbes(t, admin, 200, 200, "the supplier answers 503")

	down.Store(false)
	held.AwaitReached("the handler")
	go consumer.Stop()
	consumer.AwaitStatus("draining", func(s status.Consumer) bool { return s.Phase == status.Draining })
	checkProbes(t, admin, 200, 503, "draining")
	held.Open()
	consumer.Stop()
	checkProbes(t, admin, 503, 503, "stopped")
}

func TestAConsumerThatWaitsForKafkaIsLiveAndSaysWhy(t *testing.T) {
	t.Parallel()
	w := newWorld(t, testenv.FakeKafka(t), nil, 1)
	proxy := testenv.NewProxy(t, w.Kafka.Addrs[0])
	proxy.Down()
	consumer := w.StartWith(rig.CallWithoutStore, w.ConfigAt(proxy.Addr()), succeed)
	consumer.AwaitStatus("the problem", func(s status.Consumer) bool { return problem(s, status.KafkaUnreachable) != nil })
	checkProbes(t, pawladmin.Handler(consumer), 200, 503, proxy.Addr())
	proxy.Up()
	consumer.AwaitStatus("recovery", func(s status.Consumer) bool { return s.Ready() && s.Verdict == status.OK })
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
	for _, kind := range []rig.Kind{rig.Apply, rig.Call} {
		t.Run(string(kind), func(t *testing.T) {
			t.Parallel()
			w, held := newWorld(t, testenv.Kafka(t), testenv.SQLite(t), 1), rig.NewGate(t)
			consumer := w.Start(kind, func(context.Context, *pawl.Writes, message) error { held.Pass(); return nil }, options{Timeout: 300 * time.Millisecond})
			w.Kafka.Produce(t, w.Record("caf\xe9\n"+strings.Repeat("k", 1000), "secret payload"))
			consumer.AwaitStatus("the stuck record", func(s status.Consumer) bool {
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
			topic := s.Topic(w.Topic)
			if key := topic.Records[0].Key; !strings.HasPrefix(key, `caf\xe9\nkkk`) || len(key) > 200 || strings.Contains(body, "secret") || topic.TimeLimitSeconds != 0.3 {
				t.Errorf("the status is %s", body)
			}
			held.Open()
			consumer.AwaitStatus("recovery", func(s status.Consumer) bool { return s.Topics[0].Counts.Handled == 1 && s.Verdict == status.OK })
		})
	}
}

func TestRecordsThatKafkaRefusesShowInTheOutbox(t *testing.T) {
	t.Parallel()
	w := newWorld(t, testenv.Kafka(t), testenv.SQLite(t), 1)
	small := w.Kafka.Topic(t, 1, "max.message.bytes=100")
	consumer := w.Start(rig.Call, func(_ context.Context, writes *pawl.Writes, m message) error {
		return writes.Publish(small, m.Key, fmt.Append(nil, m.IdempotencyKey(), testenv.Name(""), testenv.Name("")))
	})
	produce(w, 2)
	consumer.AwaitStatus("two held records", func(s status.Consumer) bool {
		return s.Outbox != nil && s.Outbox.Held == 2 && s.Outbox.AgeSeconds > 0 && s.Outbox.Refused >= 2 && problem(s, status.OutboxRefused) != nil
	})
}
