// Package load produces order events or transfers, follows what becomes of them,
// and judges the outcome with the checkers of package check.
//
// An event is a function of its number, so ten million need no list.
package load

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"
	"sync"

	"github.com/pawl/pawl/lab/bench/orders"
)

// The topics of examples/orders.
const (
	OrdersInput  = "order-event"
	OrdersOutput = "order-applied"
)

// A Shape describes the events of a topic.
type Shape struct {
	Topic string
	// Output is where the consumer publishes each event that it applies, if it does.
	Output string
	Orders int
	// ValueBytes pads the values, which otherwise take about 100 bytes.
	ValueBytes int
	// Twice produces a tenth of the events a second time, up to 500 events later.
	Twice bool
	// PoisonEvery makes one event in so many bad. They take turns to be
	// malformed, to lack an order, and to be refused by PostgreSQL and MySQL
	// after the handler has published them.
	PoisonEvery int
	// Accounts, if set, makes the events transfers between so many accounts.
	// Orders is then only the number of keys, and none can be poison or padded.
	Accounts int
}

// DeadLetters returns the dead-letter topic.
func (s Shape) DeadLetters() string { return s.Topic + ".DLT" }

// scatter is a bijection that looks random.
func scatter(id int) uint64 {
	x := uint64(id+1) * 0x9e3779b97f4a7c15
	x = (x ^ x>>30) * 0xbf58476d1ce4e5b9
	return x ^ x>>27
}

var statuses = []string{"paid", "packed", "shipped", "delivered"}

func (s Shape) order(id int) int   { return int(scatter(id) % uint64(s.Orders)) }
func (s Shape) poison(id int) bool { return s.PoisonEvery > 0 && (id+1)%s.PoisonEvery == 0 }
func status(id int) string         { return statuses[id%len(statuses)] }
func cents(id int) int64           { return 1 + int64(scatter(id)>>32%9999) }

// repeat returns the event to produce again after this one, if there is one.
func (s Shape) repeat(id int) (int, bool) {
	earlier := max(0, id-int(scatter(id)>>40%500))
	return earlier, s.Twice && id%10 == 9 && !s.poison(earlier)
}

// filler is random text, so that compression flatters no one.
var filler = sync.OnceValue(func() []byte {
	text := make([]byte, 2<<20)
	for i := range text {
		text[i] = 'a' + byte(rand.IntN(26))
	}
	return text
})

const valueStart = `{"version":`

// encode gives the event its number plus one as its version, which therefore
// rises within an order.
func (s Shape) encode(id int) []byte {
	if s.Accounts > 0 {
		return s.encodeTransfer(id)
	}
	order, end := orders.ID(s.order(id)), "}"
	if s.poison(id) {
		switch id / s.PoisonEvery % 3 {
		case 0:
			end = ""
		case 1:
			order = ""
		case 2:
			order = strings.Repeat("x", 300) + `\u0000`
		}
	}
	value := fmt.Appendf(make([]byte, 0, max(128, s.ValueBytes)), valueStart+`%d,"order_id":"%s","status":"%s","amount_cents":%d,"event_id":"%016x"`,
		id+1, order, status(id), cents(id), scatter(id))
	if room := s.ValueBytes - len(value) - len(`,"note":""}`); room > 0 {
		value = fmt.Appendf(value, `,"note":"%s"`, filler()[scatter(id)>>44:][:room])
	}
	return append(value, end...)
}

// idOf returns the number of an encoded event, or -1 for anything else.
func idOf(value []byte) int {
	digits, _, _ := bytes.Cut(bytes.TrimPrefix(value, []byte(valueStart)), []byte(","))
	version, _ := strconv.Atoi(string(digits))
	return version - 1
}
