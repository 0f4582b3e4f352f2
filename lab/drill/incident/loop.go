package incident

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/testkit/rig"
	"github.com/pawl/pawl/internal/testkit/testenv"
	"github.com/pawl/pawl/lab/java"
	"github.com/pawl/pawl/lab/watch"
)

const (
	// pollDeadline stands for max.poll.interval.ms, which is five minutes by default.
	pollDeadline = 2 * time.Second
	slowAnswer   = 5 * time.Second
	slowOrder    = "order-015"
	// slowCalls ends the drill. The loop itself would go on for ever.
	slowCalls = 4
	instances = 2
)

var redeliveryLoop = Drill{
	Name: "redelivery-loop",
	Fault: fmt.Sprintf("%d instances send %d orders to a supplier, which takes %v over one of them the\n"+
		"first %d times that it is asked. The poll deadline is %v.", instances, orders, slowAnswer, slowCalls, pollDeadline),
	Run:   runRedeliveryLoop,
	shown: func(r Result) bool { return r.RepeatedCalls >= slowCalls && r.Rebalances >= slowCalls },
}

// Loop is a group whose supplier is slow over one order.
type Loop struct {
	*Shop
	// Rebalances says how many there have been since the orders were produced.
	Rebalances func() int

	stops []func()

	mu    sync.Mutex
	calls map[string]int
}

// StartSpringLoop returns once two Spring instances have begun to take the slow
// order from each other. They go on until the test ends, so that a tool can be
// pointed at the group.
func StartSpringLoop(t testing.TB) *Loop {
	t.Helper()
	l := startLoop(t, Spring, func(int) bool { return true })
	testenv.Eventually(t, "the slow order to be redelivered", func() bool { return l.SlowCalls() > 1 })
	return l
}

// SlowCalls returns how often the supplier has received the slow order.
func (l *Loop) SlowCalls() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.calls[slowOrder]
}

func runRedeliveryLoop(t testing.TB, consumer Consumer) (r Result) {
	l := startLoop(t, consumer, func(call int) bool { return call <= slowCalls })
	watch.Drained(t, l.Group, orders)
	r.Rebalances = l.Rebalances()
	// An expelled instance may still be working through its last poll.
	for _, stop := range l.stops {
		stop()
	}
	l.audit(t, &r)
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.calls) != orders {
		t.Errorf("the supplier received %d of %d orders from %s", len(l.calls), orders, consumer)
	}
	for _, calls := range l.calls {
		r.RepeatedCalls += int64(calls - 1)
	}
	return r
}

func startLoop(t testing.TB, consumer Consumer, isSlow func(call int) bool) *Loop {
	t.Helper()
	l := &Loop{Shop: newShop(t), calls: map[string]int{}}
	supplier := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, request *http.Request) {
		order, _ := io.ReadAll(request.Body)
		l.mu.Lock()
		l.calls[string(order)]++
		slow := string(order) == slowOrder && isSlow(l.calls[slowOrder])
		l.mu.Unlock()
		if slow {
			select {
			case <-time.After(slowAnswer):
			case <-t.Context().Done():
			}
		}
	}))
	t.Cleanup(supplier.Close)

	if consumer == Spring {
		l.startSpring(t, supplier.URL)
	} else {
		l.startPawl(t, supplier.URL)
	}
	watch.Settled(t, l.Group, instances)
	l.Rebalances = watch.Rebalances(t, l.Group)
	l.pay(t, orderIDs(0, orders))
	return l
}

func (l *Loop) startSpring(t testing.TB, supplier string) {
	peer, app := java.NewPeer(t), l.app(java.Supplier, l.Database.URL)
	app.Service = supplier
	app.Consumer = map[string]string{"max.poll.interval.ms": strconv.FormatInt(pollDeadline.Milliseconds(), 10)}
	for range instances {
		l.stops = append(l.stops, peer.Start(t, app))
	}
}

func (l *Loop) startPawl(t testing.TB, supplier string) {
	for range instances {
		store, _ := rig.SQLStore(t, l.Database, l.Database.URL)
		// The rebalance timeout is what Java sends max.poll.interval.ms as.
		consumer := rig.New(t, store, l.Config(kgo.RebalanceTimeout(pollDeadline)))
		pawl.Call(consumer, l.Topic, func(ctx context.Context, w *pawl.Writes, m pawl.Message[[]byte]) error {
			request, err := http.NewRequestWithContext(ctx, http.MethodPost, supplier, bytes.NewReader(m.Value))
			if err != nil {
				return err
			}
			response, err := http.DefaultClient.Do(request)
			if err != nil {
				return err
			}
			w.Queue(pay, string(m.Value))
			return response.Body.Close()
		})
		l.stops = append(l.stops, rig.Start(t, consumer.Run))
	}
}
