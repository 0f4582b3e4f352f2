package incident

import (
	"fmt"
	"strconv"
	"testing"
	"time"

	"github.com/pawl/pawl/internal/testkit/testenv"
	"github.com/pawl/pawl/lab/java"
	"github.com/pawl/pawl/lab/watch"
)

const (
	// stall is the time between the COMMIT and the kill. It is several of pawl's
	// intervals between offset commits, so pawl too has its chance to run ahead.
	stall = 2 * time.Second
	// session is how long the group waits for the killed instance.
	session = 6 * time.Second
)

var lostUpdate = Drill{
	Name: "lost-update",
	Fault: fmt.Sprintf("%d orders are paid. The COMMITs for %d of them are held back on the way to MySQL,\n"+
		"and %v later the consumer is killed. Another instance takes over.", orders, partitions, stall),
	Run:        runLostUpdate,
	shown:      func(r Result) bool { return r.Lost > 0 },
	rebalances: 1,
}

func runLostUpdate(t testing.TB, consumer Consumer) (r Result) {
	// One doomed order on each partition, since a held COMMIT stops a listener's thread.
	const first = orders / 2
	before, doomed, after := orderIDs(0, first), orderIDs(first, first+partitions), orderIDs(first+partitions, orders)
	s := newShop(t)
	gate := newGate(t, s.Database.Addr, doomed)

	var kill, replace func()
	if consumer == Spring {
		victim, successor := java.NewPeer(t), java.NewPeer(t)
		app := s.app(java.EarlyAck, s.Database.Via(gate.addr))
		app.Concurrency = partitions
		app.Consumer = map[string]string{"session.timeout.ms": strconv.FormatInt(session.Milliseconds(), 10)}
		victim.Start(t, app)
		watch.Settled(t, s.Group, partitions)
		kill, replace = victim.Kill, func() { successor.Start(t, s.app(java.EarlyAck, s.Database.URL)) }
	} else {
		kill, replace = startChild(t, s, s.Database.Via(gate.addr)), func() { startChild(t, s, s.Database.URL) }
		watch.Settled(t, s.Group, 1)
	}
	s.pay(t, before)
	watch.Drained(t, s.Group, len(before))

	s.pay(t, doomed)
	testenv.Eventually(t, "the COMMITs to reach the gate", gate.holdsAll)
	time.Sleep(stall)
	kill()
	r.Ahead = max(0, watch.Committed(t, s.Group)-s.paid(t))
	rebalances := watch.Rebalances(t, s.Group)

	replace()
	s.pay(t, after)
	watch.Drained(t, s.Group, orders)
	// The faulty listener's last offsets arrive before their transactions end.
	// A locking read waits for those.
	s.Database.Int(t, "SELECT SUM(payments) FROM orders FOR UPDATE")
	r.Rebalances = rebalances()
	s.audit(t, &r)
	return r
}
