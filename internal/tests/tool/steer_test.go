package tool

import (
	"context"
	"fmt"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/testkit/rig"
	"github.com/pawl/pawl/internal/testkit/testenv"
)

type offsets struct{ Kafka, Store, Lag int64 }

func TestAPauseHoldsAcrossARestartUntilResumed(t *testing.T) {
	onEveryStore(t, 2, func(t *testing.T, w *world) {
		m := w.start()
		w.AwaitCommitted(w.Topic, 0)
		w.pawl("pause --yes --topic other").want(t, 4, "does not read other")
		w.pawl("pause --yes --group other").want(t, 4, "no progress")
		w.ok("pause --yes", "Paused "+w.Topic)
		w.Until("the pause", func() bool { return m.Status().Topic(w.Topic).Paused })
		w.produce("good", 10)
		m.Stop()
		m = w.start()
		w.Until("the records to be fetched", func() bool { return m.Status().Topic(w.Topic).BufferedBytes > 0 })
		testenv.Equal(t, "findings", w.findings("--watch 1s"), []string{"paused"})
		testenv.Equal(t, "rows while paused", w.Rows("applied"), 0)
		w.ok("resume --yes", "Resumed")
		w.awaitApplied(10)
	})
}

func TestASkipDeadLettersARecordOrItsReplayAndFreesTheKey(t *testing.T) {
	onEveryStore(t, 1, func(t *testing.T, w *world) {
		w.start()
		w.Kafka.Produce(t, w.Record("k", "first"), w.Record("k", "retry"), w.Record("k", "second"))
		w.AwaitCommitted(w.Topic, 1)
		testenv.Equal(t, "findings", w.findings("--watch 1s"), []string{"partition_stalled"})
		w.pawl("skip 0:0 --yes").want(t, 4, "done already")
		w.pawl("skip 0:3 --yes").want(t, 4, "does not exist")
		w.pawl("skip 1:1 --yes").want(t, 4, "no progress in partition 1")
		w.ok("skip 0:1 --yes")
		w.awaitApplied(2)
		w.awaitLetters(map[string]int{"open": 1})
		w.ok("dlt list --error skipped", "1 dead letter")

		failures := w.failures.Load()
		w.ok("dlt replay --yes")
		w.Until("the replay to fail", func() bool { return w.failures.Load() > failures })
		w.Kafka.Produce(t, w.Record("k", "third"))
		w.ok("skip 0:1 --yes")
		w.awaitApplied(3)
		w.awaitLetters(map[string]int{"open": 1, "superseded": 1})
		w.Until("the skips to be forgotten", func() bool { return w.DB.Int(t, "SELECT COUNT(*) FROM pawl_skips") == 0 })
	})
}

func TestAResetMovesAStoppedGroupInItsStoreAndInKafka(t *testing.T) {
	onEveryStore(t, 1, func(t *testing.T, w *world) {
		start := time.Now().Add(-time.Hour).Truncate(time.Second)
		for i := range 10 {
			r := w.Record("k", fmt.Sprint(i))
			r.Timestamp = start.Add(time.Duration(i) * time.Minute)
			w.Kafka.Produce(t, r)
		}
		m := w.start()
		w.AwaitCommitted(w.Topic, 10)
		reset := "offsets reset --topic " + w.Topic
		w.pawl(reset+" --yes --to earliest").want(t, 4, "is live")
		m.Stop()
		w.pawl(reset+" --to earliest").want(t, 4, "applies 10 offsets again")
		w.pawl(reset+" --yes --to 11").want(t, 4, "outside")
		w.pawl(reset+" --yes --to 1 --partition 1").want(t, 4, "no partition 1")
		w.pawl(reset+" --yes --to 1 --db=").want(t, 2, "give --db")
		w.ok("offsets show")
		for _, step := range []struct {
			to   string
			want int64
		}{{"earliest", 0}, {"latest", 10}, {"3", 3}, {"1m", 10}, {start.Add(7 * time.Minute).Format(time.RFC3339), 7}} {
			w.ok(reset + " --yes --to " + step.to)
			testenv.Equal(t, step.to, lines[offsets](t, w.ok("offsets show --json")), []offsets{{step.want, step.want, 10 - step.want}})
		}
		w.start()
		w.AwaitCommitted(w.Topic, 10)
		testenv.Equal(t, "rows", w.Rows("applied"), 13)
	})
}

func TestARewindCancelsReplaysAndHidesNoNewDeadLetter(t *testing.T) {
	onEveryStore(t, 1, func(t *testing.T, w *world) {
		m := w.start()
		w.produce("bad", 2)
		w.AwaitCommitted(w.Topic, 2)
		w.awaitLetters(map[string]int{"open": 2})
		m.Stop()
		w.ok("dlt discard --yes --key key-0")
		w.ok("dlt replay --yes")
		w.ok("offsets reset --yes --to earliest --topic " + w.Topic)
		testenv.Equal(t, "queued replays", w.replays(queued), 0)
		w.start()
		w.awaitLetters(map[string]int{"open": 2, "superseded": 2})
	})
}

func TestAResetMovesAGroupWithoutAStore(t *testing.T) {
	rig.EachProtocol(t, func(t *testing.T, protocol ...kgo.Opt) {
		w := newWorld(t, nil, 1)
		// This is set for some other group.
		w.env["PAWL_DB"] = testenv.SQLite(t).URL
		var calls atomic.Int64
		count := func(context.Context, *pawl.Writes, pawl.Message[[]byte]) error {
			calls.Add(1)
			return nil
		}
		w.produce("good", 5)
		m := w.call(w.Config(protocol...), count)
		w.AwaitCommitted(w.Topic, 5)
		m.Stop()
		w.ok("offsets reset --yes --to 3 --topic " + w.Topic)
		testenv.Equal(t, "offsets", lines[offsets](t, w.ok("offsets show --json")), []offsets{{Kafka: 3, Lag: 2}})
		w.call(w.Config(protocol...), count)
		w.AwaitCommitted(w.Topic, 5)
		testenv.Equal(t, "calls", calls.Load(), 7)
	})
}

func TestRefusedRecordsAreListedRetriedAndDropped(t *testing.T) {
	onEveryStore(t, 1, func(t *testing.T, w *world) {
		out := w.Kafka.Topic(t, 1, "max.message.bytes=1000")
		w.Start(rig.Apply, func(_ context.Context, tx *pawl.Writes, m pawl.Message[[]byte]) error {
			return tx.Publish(out, m.Key, m.Value)
		})
		var incompressible string
		for range 500 {
			incompressible += testenv.Name("")
		}
		w.Kafka.Produce(t, w.Record("k", incompressible), w.Record("k", "behind"))
		w.Until("the refusal", func() bool {
			return w.pawl("migrate status --json").code == 0 && w.DB.Int(t, "SELECT COUNT(*) FROM pawl_outbox_held") == 2
		})
		w.AwaitCommitted(w.Topic, 2)
		w.ok("outbox list", "MESSAGE_TOO_LARGE", "1 refused, 1 behind them")
		testenv.Equal(t, "findings", w.findings("--watch 1s"), []string{"outbox_refused"})
		w.ok("outbox retry --all --yes", "1 record retried")
		w.pawl("outbox drop --yes").want(t, 2)
		w.pawl("outbox drop 99999 --yes").want(t, 4, "not a refused record")
		w.ok(fmt.Sprint("outbox drop --yes ", lines[struct{ Row int64 }](t, w.ok("outbox list --json"))[0].Row), "1 record dropped")
		testenv.Equal(t, "sent", string(w.Kafka.AwaitRecords(t, out, 1)[0].Value), "behind")
	})
}

func TestMigrateShowsPrintsAndApplies(t *testing.T) {
	t.Parallel()
	testenv.EachDatabase(t, func(t *testing.T, db *testenv.Database) {
		env := map[string]string{"PAWL_DB": db.URL}
		pawlIn(t, env, "migrate status").want(t, 1, "pending  001")
		pawlIn(t, env, "outbox list").want(t, 4, "pawl migrate")
		pawlIn(t, env, "migrate").want(t, 4, "Apply 001")
		printed := pawlIn(t, env, "migrate sql --json").want(t, 0, "pawl_progress").out
		testenv.Equal(t, "the SQL by dialect", pawlIn(t, nil, "migrate sql --json --dialect "+db.Kind).out, printed)
		pawlIn(t, env, "migrate --yes").want(t, 0, "Applied 1 migration")
		pawlIn(t, env, "migrate status").want(t, 0, "applied  001")
		testenv.Equal(t, "the SQL that is left", strings.TrimSpace(pawlIn(t, env, "migrate sql").out), "")
	})
	missing := filepath.Join(t.TempDir(), "typo.db")
	pawlIn(t, nil, "migrate status --db sqlite:"+missing).want(t, 3, "no such file")
}
