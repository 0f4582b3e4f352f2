// Package incident replays two incidents on real Kafka and MySQL, on a Spring
// Kafka listener and on pawl. Every figure comes from the database, the supplier
// or the broker.
package incident

import (
	"fmt"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pawl/pawl/internal/testkit/rig"
	"github.com/pawl/pawl/internal/testkit/testenv"
	"github.com/pawl/pawl/lab/java"
)

const (
	partitions = 3
	orders     = 30

	pay = "UPDATE orders SET payments = payments + 1 WHERE order_id = ?"
)

// Consumer is what a drill is run on.
type Consumer string

// The consumers.
const (
	Spring Consumer = "Spring Kafka"
	Pawl   Consumer = "pawl"
)

// Result is what a fault did to one consumer.
type Result struct {
	// Lost counts the orders that are unpaid although the group has no lag.
	Lost int64
	// RepeatedUpdates and RepeatedCalls count what the database and the supplier
	// saw beyond once an order.
	RepeatedUpdates, RepeatedCalls int64
	// Rebalances counts from the start of the fault.
	Rebalances int
	// Ahead is how far Kafka's offsets were ahead of the database during the fault.
	Ahead int64
}

// Drill is one incident.
type Drill struct {
	Name string
	// Fault says what is done to both consumers.
	Fault string
	Run   func(testing.TB, Consumer) Result
	// shown reports whether a result shows the incident.
	shown func(Result) bool
	// rebalances is how many the fault must cause in any consumer.
	rebalances int
}

// Drills lists the incidents.
var Drills = []Drill{lostUpdate, redeliveryLoop}

// Judge returns an error unless Spring showed the incident and pawl no harm at all.
func (d Drill) Judge(spring, pawl Result) error {
	if !d.shown(spring) {
		return fmt.Errorf("the Spring listener did not show the fault, so the drill proves nothing: %+v", spring)
	}
	if pawl != (Result{Rebalances: d.rebalances}) {
		return fmt.Errorf("the fault harmed pawl: %+v", pawl)
	}
	return nil
}

// Shop is a group, its topic of payments, and a database of unpaid orders.
type Shop struct {
	*rig.Group
	Database *testenv.Database
}

func newShop(t testing.TB) *Shop {
	t.Helper()
	s := &Shop{rig.NewGroup(t, testenv.RealKafka(t), partitions), testenv.MySQL(t)}
	s.Database.Exec(t, "CREATE TABLE orders (order_id VARCHAR(16) PRIMARY KEY, payments INT NOT NULL DEFAULT 0)")
	s.Database.Exec(t, "INSERT INTO orders (order_id) VALUES ('"+strings.Join(orderIDs(0, orders), "'), ('")+"')")
	return s
}

func orderIDs(from, to int) (ids []string) {
	for n := from; n < to; n++ {
		ids = append(ids, fmt.Sprintf("order-%03d", n))
	}
	return ids
}

// pay produces one payment for each order, to the partitions in turn.
func (s *Shop) pay(t testing.TB, ids []string) {
	t.Helper()
	records := make([]*kgo.Record, len(ids))
	for i, id := range ids {
		records[i] = s.Record(id, id)
		records[i].Partition = int32(i % partitions)
	}
	s.Kafka.ProduceTo(t, records...)
}

func (s *Shop) app(listener java.Listener, database string) java.App {
	return java.App{Listener: listener, Brokers: strings.Join(s.Kafka.Addrs, ","), Group: s.Name, Topic: s.Topic, Database: database}
}

func (s *Shop) paid(t testing.TB) int64 {
	t.Helper()
	return s.Database.Int(t, "SELECT COUNT(*) FROM orders WHERE payments > 0")
}

// audit fills in what the database knows.
func (s *Shop) audit(t testing.TB, r *Result) {
	t.Helper()
	r.Lost = orders - s.paid(t)
	r.RepeatedUpdates = s.Database.Int(t, "SELECT SUM(payments - 1) FROM orders WHERE payments > 1")
}
