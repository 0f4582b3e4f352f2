package trial

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pawl/pawl/lab/bench/accounts"
	"github.com/pawl/pawl/lab/bench/orders"
)

// Keys is how events are spread over orders.
type Keys int

// The spreads.
const (
	Uniform  Keys = iota
	Zipf          // exponent 1.1: the busiest order has an eighth of the events
	HotKey        // one order has them all
	Accounts      // the events are transfers, keyed by the account that pays
)

// Poison is what is wrong with every hundredth event.
type Poison int

// The poisons.
const (
	Clean     Poison = iota
	Malformed        // the value is not JSON
	Refused          // the status is too long for its column
)

// A Shape describes an input topic.
type Shape struct {
	Partitions int
	ValueBytes int
	Keys       Keys
	Poison     Poison
	// Backlog is how many records are produced beforehand, and so the most that
	// a trial can read. A live trial has only the limit.
	Backlog int
}

var statuses = []string{"paid", "packed", "shipped", "delivered"}

// An event is what the harness remembers of a record.
type event struct {
	version int64
	// order is the paying account of a transfer, and to the other.
	order, to int
	cents     int64
	poison    bool
}

func (e event) status() string { return statuses[e.version%int64(len(statuses))] }

// An input is a topic that trials share, with its downstream and dead-letter
// topics. A trial reads as many records from its end as it needs.
type input struct {
	Shape
	topic  string
	client *kgo.Client
	random *rand.Rand
	zipf   *rand.Zipf
	filler []byte
	events []event // the event of version v is at v-1
}

func (in *input) output() string        { return in.topic + "-applied" }
func (in *input) deadLetters() string   { return in.topic + ".DLT" }
func (in *input) partition(e event) int { return e.order % in.Partitions }

func (r *Rig) input(ctx context.Context, shape Shape) (*input, error) {
	if in, ok := r.inputs[shape]; ok {
		return in, nil
	}
	random := rand.New(rand.NewPCG(1, 2))
	in := &input{
		Shape: shape, topic: r.name(), client: r.client,
		random: random, zipf: rand.NewZipf(random, 1.1, 1, orders.Count-1),
		// Random text, so that compression flatters no one.
		filler: make([]byte, 1<<20+shape.ValueBytes),
	}
	for i := range in.filler {
		in.filler[i] = 'a' + byte(random.IntN(26))
	}
	if err := r.createTopics(ctx, shape.Partitions, in.topic, in.output(), in.deadLetters()); err != nil {
		return nil, err
	}
	if err := in.produce(ctx, shape.Backlog, 0); err != nil {
		return nil, err
	}
	r.inputs[shape] = in
	return in, nil
}

// produce adds events to the topic. With a pace, in records a second, they are
// spaced evenly and carry the time of sending.
func (in *input) produce(ctx context.Context, records int, pace float64) error {
	sent := kgo.AbortingFirstErrPromise(in.client)
	start := time.Now()
	for i := range records {
		var sentMicros int64
		if pace > 0 {
			if err := sleep(ctx, time.Until(start.Add(time.Duration(float64(i)/pace*float64(time.Second))))); err != nil {
				return err
			}
			sentMicros = time.Now().UnixMicro()
		}
		e := in.next()
		in.client.Produce(ctx, &kgo.Record{
			Topic: in.topic, Partition: int32(in.partition(e)),
			Key: []byte(orders.ID(e.order)), Value: in.encode(e, sentMicros),
		}, sent.Promise())
	}
	if err := sent.Err(); err != nil {
		return fmt.Errorf("produce the input: %w", err)
	}
	return nil
}

func (in *input) next() event {
	e := event{version: int64(len(in.events)) + 1, cents: 1 + in.random.Int64N(9999)}
	switch in.Keys {
	case Uniform:
		e.order = in.nextKey(orders.Count)
	case Accounts:
		t := accounts.Random(in.random, in.nextKey(accountCount), accountCount)
		e.order, e.to, e.cents = t.From, t.To, t.Cents
	case Zipf:
		e.order = int(in.zipf.Uint64())
	case HotKey:
		e.order = 0
	}
	e.poison = in.Poison != Clean && in.random.IntN(100) == 0
	in.events = append(in.events, e)
	return e
}

// nextKey returns a number below count. Partitions take turns, so that even a
// short trial loads them equally.
func (in *input) nextKey(count int) int {
	return in.random.IntN(count/in.Partitions)*in.Partitions + len(in.events)%in.Partitions
}

func (in *input) encode(e event, sentMicros int64) []byte {
	status := e.status()
	if e.poison && in.Poison == Refused {
		status = strings.Repeat("x", 20)
	}
	// An odd multiplier scatters the IDs over the inbox's index, as random ones
	// would be, and never gives the same one twice.
	id := uint64(e.version) * 0x9e3779b97f4a7c15
	value := fmt.Appendf(make([]byte, 0, in.ValueBytes+64),
		`{"version":%d,"order_id":"%s","status":"%s","amount_cents":%d,"event_id":"%016x"`,
		e.version, orders.ID(e.order), status, e.cents, id)
	if in.Keys == Accounts {
		value = fmt.Appendf(value, `,"from":%d,"to":%d`, e.order, e.to)
	}
	if sentMicros != 0 {
		value = fmt.Appendf(value, `,"sent_us":%d`, sentMicros)
	}
	if room := in.ValueBytes - len(value) - len(`,"note":""}`); room > 0 {
		value = fmt.Appendf(value, `,"note":"%s"`, in.filler[id>>44:][:room])
	}
	if e.poison && in.Poison == Malformed {
		return value
	}
	return append(value, '}')
}

// versionOf identifies an encoded event, malformed or not. It returns 0 for
// anything else.
func versionOf(value []byte) int64 {
	head := string(value[:min(len(value), 32)])
	digits, _, _ := strings.Cut(strings.TrimPrefix(head, `{"version":`), ",")
	version, _ := strconv.ParseInt(digits, 10, 64)
	return version
}

// offsetsAfter returns where each partition stands after the first n events.
func (in *input) offsetsAfter(n int) []int64 {
	offsets := make([]int64, in.Partitions)
	for _, e := range in.events[:n] {
		offsets[in.partition(e)]++
	}
	return offsets
}

// skip makes a new group start after the first n events.
func (in *input) skip(ctx context.Context, group string, n int) error {
	var offsets kadm.Offsets
	for partition, offset := range in.offsetsAfter(n) {
		offsets.AddOffset(in.topic, int32(partition), offset, -1)
	}
	return kadm.NewClient(in.client).CommitAllOffsets(ctx, group, offsets)
}
