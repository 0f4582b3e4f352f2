package spring

import (
	"context"
	"encoding/json"
	"errors"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/testkit/rig"
	"github.com/pawl/pawl/internal/testkit/testenv"
	"github.com/pawl/pawl/lab/java"
	"github.com/pawl/pawl/lab/watch"
)

// producedAt is in the past, so that a dead letter's own timestamp differs.
var producedAt = time.Now().Add(-time.Hour).Truncate(time.Millisecond)

// newFailure returns a group whose topic holds one record, at offset 0 of
// partition 1, and has a companion topic for each suffix.
func newFailure(t *testing.T, suffixes ...string) *rig.Group {
	t.Parallel()
	g := rig.NewGroup(t, testenv.RealKafka(t), 2)
	for _, suffix := range suffixes {
		g.Kafka.CreateTopic(t, g.Topic+suffix, 2)
	}
	r := g.Record("key", "value")
	r.Partition, r.Timestamp, r.Headers = 1, producedAt, []kgo.RecordHeader{{Key: "tenant", Value: []byte("a")}}
	g.Kafka.ProduceTo(t, r)
	return g
}

// downstream returns another group, which reads a companion of g's topic.
func downstream(g *rig.Group, suffix string) *rig.Group {
	return &rig.Group{Kafka: g.Kafka, Name: testenv.Name("group"), Topic: g.Topic + suffix, Logs: g.Logs}
}

func call(t *testing.T, g *rig.Group, handle func(*pawl.Record) error) {
	consumer := rig.New(t, pawl.NoStore(), g.Config())
	pawl.Call(consumer, g.Topic, func(_ context.Context, _ *pawl.Writes, m pawl.Message[[]byte]) error { return handle(m.Record) })
	rig.Start(t, consumer.Run)
}

func failInPawl(t *testing.T, g *rig.Group) {
	call(t, g, func(*pawl.Record) error { return pawl.Permanent(errors.New("refusé")) })
}

func await[T any](t *testing.T, arrival *atomic.Pointer[T]) *T {
	t.Helper()
	testenv.Eventually(t, "the dead letter", func() bool { return arrival.Load() != nil })
	return arrival.Load()
}

// readInPawl returns the dead letter of g's record, having checked what every
// dead letter keeps.
func readInPawl(t *testing.T, g *rig.Group, suffix string) (*pawl.Record, pawl.Origin) {
	t.Helper()
	var arrival atomic.Pointer[pawl.Record]
	call(t, downstream(g, suffix), func(r *pawl.Record) error {
		arrival.Store(new(*r))
		return nil
	})
	r := await(t, &arrival)
	if string(r.Key) != "key" || string(r.Raw) != "value" || string(r.Header("tenant")) != "a" || r.Partition != 1 || !r.Timestamp.After(producedAt) {
		t.Errorf("want the same key, value, header and partition, and a new timestamp: %+v", r)
	}
	o, ok := r.Origin()
	if !ok || o.Group != g.Name || o.Topic != g.Topic || o.Partition != 1 || o.Offset != 0 || !o.Timestamp.Equal(producedAt) {
		t.Errorf("want the origin %s, %s, 1, 0, %v; got %.200v", g.Name, g.Topic, producedAt, o)
	}
	return r, o
}

func wantSpringError(t *testing.T, o pawl.Origin, failedIn string) {
	t.Helper()
	if !strings.HasSuffix(o.ErrorType, ".ListenerExecutionFailedException") || o.CauseType != "java.lang.IllegalStateException" ||
		!strings.HasSuffix(o.Error, "refused in "+failedIn) || !strings.Contains(o.Stack, "onRecord") {
		t.Errorf("want the listener's exception in %s; got %.300v", failedIn, o)
	}
}

func wantHeaders(t *testing.T, r *pawl.Record, want map[string]int) {
	t.Helper()
	got := map[string]int{}
	for _, h := range r.Headers {
		got[h.Key]++
	}
	for name, count := range want {
		if got[name] != count {
			t.Errorf("%d of header %s, want %d; all: %v", got[name], name, count, got)
		}
	}
}

// wantSpringReads checks what a Spring listener makes of pawl's dead letter for g's record.
func wantSpringReads(t *testing.T, g *rig.Group, suffix string) {
	t.Helper()
	type letter struct {
		Value, Group, Topic, TimestampType, ErrorType, CauseType, Error string
		Partition, Offset, Timestamp                                    int64
	}
	var arrival atomic.Pointer[letter]
	app := appFor(downstream(g, suffix), java.DeadLetterReader)
	app.Service = serve(t, func(body []byte) {
		var l letter
		if err := json.Unmarshal(body, &l); err != nil {
			t.Error(err)
		}
		arrival.Store(&l)
	})
	startSpring(t, app)
	want := letter{
		Value: "value", Group: g.Name, Topic: g.Topic, Partition: 1, Timestamp: producedAt.UnixMilli(), TimestampType: "CreateTime",
		ErrorType: "pawl.Permanent", CauseType: "*errors.errorString", Error: "refusé",
	}
	if got := *await(t, &arrival); got != want {
		t.Errorf("Spring read\n%+v, want\n%+v", got, want)
	}
}

func TestSpringReadsPawlsDeadLetter(t *testing.T) {
	g := newFailure(t, ".DLT")
	failInPawl(t, g)
	wantSpringReads(t, g, ".DLT")
}

func TestPawlReadsTheRecoverersDeadLetter(t *testing.T) {
	g := newFailure(t, "-dlt")
	var deliveries atomic.Int64
	app := appFor(g, java.Failing)
	app.Service = serve(t, func([]byte) { deliveries.Add(1) })
	startSpring(t, app)
	_, origin := readInPawl(t, g, "-dlt")
	wantSpringError(t, origin, g.Topic)
	if deliveries.Load() != 4 {
		t.Errorf("a FixedBackOff of 3 made %d deliveries, want 4 like pawl's default", deliveries.Load())
	}
}

func TestPawlFindsTheOriginOfARecordThatFailedTwiceInSpring(t *testing.T) {
	g := newFailure(t, "-dlt", "-dlt-dlt")
	startSpring(t, appFor(g, java.Failing))
	startSpring(t, appFor(downstream(g, "-dlt"), java.Failing))
	r, origin := readInPawl(t, g, "-dlt-dlt")
	wantSpringError(t, origin, g.Topic+"-dlt")
	wantHeaders(t, r, map[string]int{"kafka_dlt-original-topic": 2, "kafka_dlt-original-offset": 2, "kafka_dlt-exception-message": 1})
}

func TestPawlReadsRetryableTopicsDeadLetter(t *testing.T) {
	g := newFailure(t, "-retry", "-dlt")
	startSpring(t, appFor(g, java.Retryable))
	r, origin := readInPawl(t, g, "-dlt")
	wantSpringError(t, origin, g.Topic)
	wantHeaders(t, r, map[string]int{"kafka_original-topic": 1, "kafka_exception-message": 1, "kafka_dlt-original-topic": 0})
}

func TestSpringReadsARetryableTopicsRecordThatFailedAgainInPawl(t *testing.T) {
	g := newFailure(t, "-retry", "-dlt", "-dlt.DLT")
	startSpring(t, appFor(g, java.Retryable))
	failInPawl(t, downstream(g, "-dlt"))
	wantSpringReads(t, g, "-dlt.DLT")
}

// Spring leaves the choice to Java's producer when the partition does not exist.
func TestJavaAndGoPlaceKeysAlike(t *testing.T) {
	t.Parallel()
	const keys, partitions = 8, 5
	g := rig.NewGroup(t, testenv.RealKafka(t), partitions+1)
	g.Kafka.CreateTopic(t, g.Topic+"-dlt", partitions)
	for key := range keys {
		r := g.Record(strconv.Itoa(key), "value")
		r.Partition = partitions
		g.Kafka.ProduceTo(t, r)
	}
	app := appFor(g, java.Failing)
	// Each retry waits for the fetch that is in flight.
	app.Consumer = map[string]string{"fetch.max.wait.ms": "20"}
	startSpring(t, app)
	watch.Drained(t, g, keys)

	byGo := kgo.StickyKeyPartitioner(nil).ForTopic(g.Topic)
	letters := g.Kafka.ReadAll(t, g.Topic+"-dlt")
	for _, r := range letters {
		if want := byGo.Partition(r, partitions); int(r.Partition) != want {
			t.Errorf("Java put key %s on partition %d, and Go would on %d", r.Key, r.Partition, want)
		}
	}
	if len(letters) != keys {
		t.Errorf("%d dead letters, want %d", len(letters), keys)
	}
}
