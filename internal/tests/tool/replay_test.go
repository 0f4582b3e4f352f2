package tool

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/deadletter"
	"github.com/pawl/pawl/internal/store"
	"github.com/pawl/pawl/internal/testkit/rig"
	"github.com/pawl/pawl/internal/testkit/testenv"
	"github.com/pawl/pawl/internal/tool/letters"
)

func (w *world) replays(condition string) int64 {
	return w.DB.Int(w.T, "SELECT COUNT(*) FROM pawl_replays WHERE "+condition)
}

const queued, done = "state = 1", "state = 2"

// bystander starts another group on the topic, and returns how many records it has seen.
func (w *world) bystander() *atomic.Int64 {
	var seen atomic.Int64
	config := w.Config()
	config.Group = testenv.Name("bystander")
	w.call(config, func(context.Context, *pawl.Writes, pawl.Message[[]byte]) error {
		seen.Add(1)
		return nil
	})
	return &seen
}

func TestAReplayIsExactThroughKillsOfTheToolAndTheConsumer(t *testing.T) {
	onEveryStore(t, 3, func(t *testing.T, w *world) {
		const good, bad = 100, 1200
		w.protocol = nil // The killed member's session is the client's to shorten.
		seen, broken := w.bystander(), w.start()
		w.produce("good", good)
		w.produce("bad", bad)
		w.AwaitCommitted(w.Topic, good+bad)
		w.awaitLetters(map[string]int{"open": bad})
		broken.Stop()
		// The relay may send a dead letter twice.
		for _, r := range w.Kafka.ReadAll(t, w.Topic+".DLT")[:10] {
			w.Kafka.ProduceTo(t, &kgo.Record{Topic: r.Topic, Partition: r.Partition, Key: r.Key, Value: r.Value, Headers: r.Headers})
		}

		// This leaves a replay half done even if the kill below comes too late.
		w.ok("dlt replay --yes --offset 1:0-99", "Queued 100")
		kill := w.spawn("tool", "dlt", "replay", "--yes")
		w.Until("the tool to write", func() bool { return w.replays(queued) > 100 })
		kill()
		t.Logf("the tool was killed at %d of %d", w.replays(queued), bad)

		kill = w.spawn("consumer", w.Topic, w.insert())
		w.Until("the consumer to apply replays", func() bool { return w.replays(done) > 20 })
		kill()
		if w.replays(queued) == 0 {
			t.Fatal("the consumer was done before it was killed")
		}

		w.fixed.Store(true)
		leaving := w.start()
		var operators sync.WaitGroup
		results := make([]result, 2)
		for i := range results {
			operators.Go(func() { results[i] = w.pawl("dlt replay --yes") })
		}
		w.start()
		operators.Wait()
		for _, r := range results {
			r.want(t, 0)
		}
		leaving.Stop()
		w.awaitLetters(map[string]int{"replayed": bad + 10})
		w.ok("dlt replay --yes", "nothing was changed")
		testenv.Equal(t, "rows", w.Rows("applied"), good+bad)
		testenv.Equal(t, "distinct rows", w.DB.Int(t, "SELECT COUNT(DISTINCT v) FROM applied"), good+bad)
		w.Until("the other group", func() bool { return seen.Load() >= good+bad })
		testenv.Equal(t, "records that the other group saw", seen.Load(), good+bad)
		testenv.Equal(t, "records in the topic", len(w.Kafka.ReadAll(t, w.Topic)), good+bad)
	})
}

func TestOperatorsAtOnceQueueEachRecordOnce(t *testing.T) {
	onEveryStore(t, 1, func(t *testing.T, w *world) {
		const count = 600
		w.start()
		w.AwaitCommitted(w.Topic, 0)
		w.Kafka.CreateTopic(t, w.Topic+".DLT", 1)
		var records []*kgo.Record
		for i := range int64(count) {
			records = append(records, w.letter(i, fmt.Sprint(i%100), "failed"))
		}
		w.Kafka.Produce(t, records...)
		// Inserts race in the first round, and updates in the second.
		for _, line := range []string{"dlt discard --yes", "dlt replay --yes --state discarded"} {
			var operators sync.WaitGroup
			results := make([]result, 3)
			for i := range results {
				operators.Go(func() { results[i] = w.pawl(line) })
			}
			operators.Wait()
			for _, r := range results {
				r.want(t, 0)
			}
		}
		w.Until("the replays", func() bool { return w.replays(done) == count })
		testenv.Equal(t, "rows", w.Rows("applied"), count)
	})
}

func TestAReplayIsTheOriginalRecordAndItsHeadersNeverGrow(t *testing.T) {
	t.Parallel()
	for _, kind := range []string{"store", "no store"} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			var w *world
			var mu sync.Mutex
			var seen []string
			handle := func(_ context.Context, _ *pawl.Writes, m pawl.Message[[]byte]) error {
				mu.Lock()
				defer mu.Unlock()
				own := slices.DeleteFunc(slices.Clone(m.Headers), func(h pawl.Header) bool { return h.Key == "pawl-id" })
				seen = append(seen, fmt.Sprint(m.Topic, m.Partition, m.Offset, m.Timestamp.UnixMilli(), string(m.Key), string(m.Value), own, m.IdempotencyKey()))
				return w.judge(m)
			}
			if kind == "store" {
				w = newWorld(t, testenv.SQLite(t), 1)
				w.Start(rig.Call, handle)
			} else {
				w = newWorld(t, nil, 1)
				w.call(w.Config(), handle)
			}
			r := w.Record("k", "bad")
			r.Headers = []kgo.RecordHeader{{Key: "trace", Value: []byte("1")}}
			w.Kafka.Produce(t, r)
			w.AwaitCommitted(w.Topic, 1)

			const rounds = 50
			var dead []*kgo.Record
			for round := 0; ; round++ {
				dead = w.AwaitDeadLetters(round + 1)
				if round == rounds {
					break
				}
				testenv.Equal(t, "the replay", w.ok("dlt replay --yes --json").out, `{"queued":1}`+"\n")
			}
			size := func(r *kgo.Record) (size int) {
				for _, h := range r.Headers {
					size += len(h.Key) + len(h.Value)
				}
				return size
			}
			testenv.Equal(t, "header bytes", size(dead[rounds]), size(dead[0]))
			w.awaitLetters(map[string]int{"open": 1, map[string]string{"store": "superseded", "no store": "replayed"}[kind]: rounds})
			mu.Lock()
			defer mu.Unlock()
			testenv.Equal(t, "what the handler saw", seen, slices.Repeat(seen[:1], rounds+1))
		})
	}
}

func TestACorrectedValueIsAppliedAndADiscardIsRemembered(t *testing.T) {
	onEveryStore(t, 1, func(t *testing.T, w *world) {
		w.start()
		w.produce("bad", 3)
		w.AwaitCommitted(w.Topic, 3)
		w.awaitLetters(map[string]int{"open": 3})
		w.ok("dlt list", "3 dead letters", "no such customer", "key-2")
		w.ok("dlt show 0:1", "bad-1", "group "+w.Name)
		file := filepath.Join(t.TempDir(), "value")
		testenv.Check(t, os.WriteFile(file, []byte("corrected"), 0o600))
		w.pawl("dlt replay --yes --value-file", file).want(t, 4, "3 match")
		w.pawl("dlt replay").want(t, 4, "Replay 3 dead letters", "nothing was changed")
		w.pawl("dlt replay --yes --db=").want(t, 2, "give --db")
		w.pawl("dlt replay --yes --state all").want(t, 2, "twice")
		testenv.Equal(t, "rows after the refusals", w.replays("1 = 1"), 0)

		w.env["ANSWER"] = "y\n"
		w.pawl("dlt replay --key key-1 --value-file", file).want(t, 0, "Queued 1 dead letter")
		w.ok("dlt discard --key key-0", "Discarded 1 dead letter")
		w.awaitLetters(map[string]int{"open": 1, "replayed": 1, "discarded": 1})
		testenv.Equal(t, "applied", w.DB.Strings(t, "SELECT v FROM applied"), []string{"corrected"})
		w.pawl("doctor --watch 1s").want(t, 1, "Dead letters that nobody handles", "has 1 open")
		w.ok("dlt discard")
		w.ok("doctor --watch 1s", "No findings")
	})
}

func TestOnlyTheGroupsOwnLettersAreReplayed(t *testing.T) {
	t.Parallel()
	w := newWorld(t, testenv.SQLite(t), 1)
	w.start()
	w.AwaitCommitted(w.Topic, 0)
	w.Kafka.CreateTopic(t, w.Topic+".DLT", 1)
	from := func(value string, origin deadletter.Origin) *kgo.Record {
		return &kgo.Record{Topic: w.Topic + ".DLT", Value: []byte(value), Headers: deadletter.Headers(nil, origin, false)}
	}
	w.Kafka.Produce(t,
		from("of no group", deadletter.Origin{Topic: w.Topic, Offset: 1}),
		from("of another group", deadletter.Origin{Group: "other", Topic: w.Topic, Offset: 2}),
		from("of another topic", deadletter.Origin{Group: w.Name, Topic: "other", Offset: 3}),
		&kgo.Record{Topic: w.Topic + ".DLT", Value: []byte("of nothing")},
		from("own", deadletter.Origin{Group: w.Name, Topic: w.Topic, Offset: 4}))
	w.ok("dlt replay --yes", "Queued 1 dead letter", "name no group", "2 dead letters whose headers name no partition")
	w.Kafka.CreateTopic(t, w.Topic+"-dlt", 1)
	elsewhere := from("at the same offset", deadletter.Origin{Group: w.Name, Topic: w.Topic, Offset: 5})
	elsewhere.Topic = w.Topic + "-dlt"
	w.Kafka.Produce(t, elsewhere)
	w.pawl("dlt replay --yes --offset 0:0-3").want(t, 4, "choose one with --dlt-topic")
	w.ok("dlt replay --yes --offset 0:0-3 --dlt-topic "+w.Topic+".DLT", "Queued 1 dead letter")
	w.awaitApplied(2)
	testenv.Equal(t, "applied", w.DB.Strings(t, "SELECT v FROM applied ORDER BY v"), []string{"of no group", "own"})
}

func TestAGroupWithoutAStoreGetsReplaysThroughItsOwnTopic(t *testing.T) {
	rig.EachProtocol(t, func(t *testing.T, protocol ...kgo.Opt) {
		w := newWorld(t, nil, 2)
		var handled atomic.Int64
		seen := w.bystander()
		m := w.call(w.Config(protocol...), func(_ context.Context, _ *pawl.Writes, m pawl.Message[[]byte]) error {
			err := w.judge(m)
			if err == nil {
				handled.Add(1)
			}
			return err
		})
		w.produce("bad", 10)
		w.AwaitCommitted(w.Topic, 10)
		replayTopic := deadletter.ReplayTopic(w.Name, w.Topic)
		t.Cleanup(func() { _, _ = w.Kafka.Admin.DeleteTopics(context.Background(), replayTopic) })
		if shown := m.get(t, "/status.json") + m.get(t, "/metrics"); strings.Contains(shown, replayTopic) {
			t.Errorf("the replay topic is shown before it exists:\n%s", shown)
		}

		w.fixed.Store(true)
		w.ok("dlt discard --yes --key key-3", "Discarded 1")
		w.ok("dlt replay --yes", "Queued 9", replayTopic)
		w.ok("dlt replay --yes", "nothing was changed")
		w.awaitLetters(map[string]int{string(letters.Replayed): 9, string(letters.Discarded): 1})
		w.Until("the replays", func() bool {
			time.Sleep(100 * time.Millisecond)
			rows := lines[offsets](t, w.ok("offsets show --json"))
			return len(rows) == 4 && !slices.ContainsFunc(rows, func(row offsets) bool { return row.Lag > 0 })
		})
		testenv.Equal(t, "handled", handled.Load(), 9)
		w.Until("the other group", func() bool { return seen.Load() >= 10 })
		testenv.Equal(t, "records that the other group saw", seen.Load(), 10)
		w.ok("doctor --watch 1s --admin "+m.admin, "No findings")
	})
}

func TestAWaitingReplayIsTakenOnceAndAStaleDecisionChangesNothing(t *testing.T) {
	onEveryStore(t, 1, func(t *testing.T, w *world) {
		m := w.start()
		w.AwaitCommitted(w.Topic, 0)
		w.Kafka.CreateTopic(t, w.Topic+".DLT", 1)
		w.Kafka.Produce(t, w.letter(7, "k", "failed"), w.letter(8, "k", "failed"))
		w.ok("dlt discard --yes --offset 0:1")
		tables, _ := rig.SQLStore(t, w.DB, w.DB.URL)
		ofGroup := store.Topic{Group: w.Name, Name: w.Topic}
		stale := store.Decision{Topic: ofGroup, State: store.ReplayQueued, Replay: store.Replay{Ticket: 1, Body: []byte("stale")}}
		var ticket int64
		testenv.Check(t, w.DB.DB.QueryRowContext(t.Context(), "SELECT origin, ticket FROM pawl_replays").Scan(&stale.Origin, &ticket))

		w.ok("pause --yes")
		w.Until("the pause", func() bool { return m.Status().Topic(w.Topic).Paused })
		// The read that finds the second replay also finds the first again.
		for i := range 2 {
			w.ok(fmt.Sprint("dlt replay --yes --state open,discarded --offset 0:", i), "Queued 1")
			w.Until("the replay to be taken", func() bool { return m.Status().Topic(w.Topic).Partitions[0].Buffered > i })
		}
		w.ok("resume --yes")
		w.awaitLetters(map[string]int{"replayed": 2})
		testenv.Equal(t, "rows", w.Rows("applied"), 2)

		// These operators looked before there was a row, and while it was discarded.
		for _, stale.Replaces = range []int64{0, ticket} {
			testenv.Check(t, store.Of(tables).Decide(t.Context(), []store.Decision{stale}))
			testenv.Equal(t, "queued again", w.replays(queued), 0)
		}
	})
}
