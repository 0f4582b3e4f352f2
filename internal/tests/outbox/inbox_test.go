package outbox_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/testkit/rig"
	"github.com/pawl/pawl/internal/testkit/testenv"
)

func byValue(m message) string { return string(m.Value) }

func nothing(context.Context, *pawl.Writes, message) error { return nil }

func (a *app) createEffects(t *testing.T) (insert string) {
	a.DB.Exec(t, "CREATE TABLE effects (name VARCHAR(50) NOT NULL)")
	return a.DB.Rebind("INSERT INTO effects VALUES (?)")
}

func (a *app) effects(t *testing.T) []string {
	return a.DB.Strings(t, "SELECT name FROM effects ORDER BY name")
}

func TestDuplicatesInABatchAreSkippedAndCounted(t *testing.T) {
	onEveryStore(t, func(t *testing.T, a *app) {
		insert := a.createEffects(t)
		consumer := rig.New(t, a.Store, a.Config())
		batched, called := a.Kafka.Topic(t, 2), a.Kafka.Topic(t, 2)
		write := func(w *pawl.Writes, kind string, m message) { w.Queue(insert, kind+":"+byValue(m)) }
		o := options{InboxKey: byValue}
		pawl.Apply(consumer, a.Topic, func(_ context.Context, tx *pawl.Tx[*sql.Tx], m message) error {
			write(tx.Writes, "apply", m)
			return nil
		}, o)
		pawl.ApplyBatch(consumer, batched, func(_ context.Context, tx *pawl.Tx[*sql.Tx], messages []message) error {
			for _, m := range messages {
				write(tx.Writes, "batch", m)
			}
			return nil
		}, o)
		pawl.Call(consumer, called, func(_ context.Context, w *pawl.Writes, m message) error {
			write(w, "call", m)
			return nil
		}, o)
		topics := []string{a.Topic, batched, called}
		for _, topic := range topics {
			// "a" repeats under one key, "b" under two, and "c" in two partitions.
			records := append(rig.OfKey(topic, "k", "a", "a", "b", "c", "", ""), rig.OfKey(topic, "other", "b", "c")...)
			records[7].Partition = 1
			a.Kafka.ProduceTo(t, records...)
		}
		member := a.Run(consumer)
		for _, topic := range topics {
			testenv.Equal(t, "counts", a.AwaitDone(topic, 8, member), pawl.Counts{Handled: 5, Duplicates: 3})
		}
		for _, kind := range []string{"apply", "batch", "call"} {
			for value, want := range map[string]int64{"a": 1, "b": 1, "c": 1, "": 2} {
				testenv.Equal(t, kind+":"+value, a.DB.Int(t, "SELECT COUNT(*) FROM effects WHERE name = ?", kind+":"+value), want)
			}
		}
	})
}

func TestInboxKeysAreTheSameOnlyIfTheirBytesAre(t *testing.T) {
	long := strings.Repeat("x", 100_000)
	keys := []string{
		"a", "A", "a ", "a  ", " a", "a\x00", "a\x00\x00", "a\x00b", "\x00", "\xff", "\xfe", "\ufffd", "\u00e9", "e\u0301", "e",
		"\u00df", "ss", "1", "01", "1.0", `'`, `\'`, `\`, "?", "%", "\x1a", long[:63], long[:64], long[:65], long + "a", long + "b",
	}
	onEveryStore(t, func(t *testing.T, a *app) {
		consumer := a.Start(rig.Apply, nothing, options{InboxKey: byValue})
		n := int64(len(keys))
		for round := range int64(2) {
			a.Kafka.Produce(t, rig.OfKey(a.Topic, "k", keys...)...)
			testenv.Equal(t, "counts", a.AwaitDone(a.Topic, (round+1)*n, consumer), pawl.Counts{Handled: n, Duplicates: round * n})
		}
	})
}

func TestDuplicatesOnAnotherInstanceAreSkipped(t *testing.T) {
	onEveryStore(t, func(t *testing.T, a *app) {
		const events = 200
		insert := a.createEffects(t)
		var consumers []*rig.Member
		for range 2 {
			consumers = append(consumers, a.another().Start(rig.Apply, func(_ context.Context, tx *pawl.Writes, m message) error {
				if len(m.Value) > 0 {
					tx.Queue(insert, byValue(m))
				}
				return nil
			}, options{InboxKey: byValue, BatchRecords: 20}))
		}
		var sent int64
		testenv.Eventually(t, "each instance to own a partition", func() bool {
			before := []int64{consumers[0].Counts().Handled, consumers[1].Counts().Handled}
			a.Kafka.ProduceTo(t, &kgo.Record{Topic: a.Topic}, &kgo.Record{Topic: a.Topic, Partition: 1})
			sent += 2
			a.AwaitDone(a.Topic, sent, consumers...)
			return consumers[0].Counts().Handled > before[0] && consumers[1].Counts().Handled > before[1]
		})
		var records []*kgo.Record
		for i := range 2 * events {
			records = append(records, &kgo.Record{Topic: a.Topic, Partition: int32(i % 2), Value: fmt.Append(nil, i/2)})
		}
		a.Kafka.ProduceTo(t, records...)
		testenv.Equal(t, "duplicates", a.AwaitDone(a.Topic, sent+2*events, consumers...).Duplicates, events)
		testenv.Equal(t, "effects", a.Rows("effects"), events)
		testenv.Equal(t, "distinct effects", a.DB.Int(t, "SELECT COUNT(DISTINCT name) FROM effects"), events)
	})
}

func TestInboxKeysAreSharedOnlyWithinANamedScope(t *testing.T) {
	a := onSQLite(t)
	a.Kafka.Produce(t, a.Record("k", "event"))
	for i, step := range []struct {
		scope      string
		duplicates int64
	}{{"", 0}, {"", 0}, {"shared", 0}, {"shared", 1}, {"Shared", 0}} {
		config := a.Config()
		config.Group += fmt.Sprint(i)
		consumer := a.StartWith(rig.Apply, config, nothing, options{InboxKey: byValue, InboxScope: step.scope})
		testenv.Equal(t, fmt.Sprint("duplicates of group ", i), a.AwaitDone(a.Topic, 1, consumer).Duplicates, step.duplicates)
	}
}

func TestARecordThatDoesNotSucceedLeavesNoInboxKey(t *testing.T) {
	onEveryStore(t, func(t *testing.T, a *app) {
		insert := a.createEffects(t)
		var putOff atomic.Bool
		consumer := a.Start(rig.Apply, func(_ context.Context, tx *pawl.Writes, m message) error {
			tx.Queue(insert, string(m.Key))
			switch string(m.Key) {
			case "error":
				return errors.New("no")
			case "statement":
				tx.Queue(insert, nil)
			case "once":
				if m.Attempt == 1 {
					return errors.New("not yet")
				}
			case "put off":
				if !putOff.Swap(true) {
					return pawl.RetryAfter(time.Millisecond, errors.New("later"))
				}
			}
			return nil
		}, options{InboxKey: byValue, Retry: quickRetry})

		a.Kafka.ProduceTo(t, a.Record("error", "1"), a.Record("statement", "2"), a.Record("once", "3"), a.Record("put off", "4"),
			a.Record("error", "5"), a.Record("twin of 5", "5"))
		a.AwaitDone(a.Topic, 6, consumer)
		testenv.Equal(t, "keys", a.Rows("pawl_inbox"), 3)
		a.Kafka.ProduceTo(t, a.Record("second 1", "1"), a.Record("second 2", "2"), a.Record("second 3", "3"), a.Record("second 4", "4"))
		a.AwaitDone(a.Topic, 10, consumer)
		testenv.Equal(t, "effects", a.effects(t), []string{"once", "put off", "second 1", "second 2", "twin of 5"})
	})
}

func TestADuplicateIsNotDoneWhileTheFirstClaimCanRollBack(t *testing.T) {
	onEveryServer(t, func(t *testing.T, a *app) {
		insert := a.createEffects(t)
		claimed, decoded := make(chan struct{}, 100), make(chan struct{})
		var twinDecoded atomic.Bool
		consumer := a.Start(rig.Apply, func(_ context.Context, tx *pawl.Writes, m message) error {
			if m.Partition == 1 {
				tx.Queue(insert, "twin")
				return nil
			}
			claimed <- struct{}{}
			<-decoded
			tx.Queue(insert, nil)
			return nil
		}, options{Timeout: time.Minute, Retry: quickRetry, InboxKey: func(m message) string {
			if m.Partition == 1 && !twinDecoded.Swap(true) {
				close(decoded)
			}
			return "event"
		}})
		testenv.Eventually(t, "both partitions to be taken over", func() bool {
			return a.DB.Int(t, "SELECT COUNT(watermark) FROM pawl_progress") == 2
		})
		a.Kafka.ProduceTo(t, a.Record("first", ""))
		<-claimed
		a.Kafka.ProduceTo(t, &kgo.Record{Topic: a.Topic, Partition: 1})
		a.AwaitDone(a.Topic, 2, consumer)
		testenv.Equal(t, "effects", a.effects(t), []string{"twin"})
	})
}

func TestACallIsNotMadeForAKeyInTheInbox(t *testing.T) {
	a := onSQLite(t)
	keys := make(chan string, 10)
	a.Kafka.Produce(t, rig.OfKey(a.Topic, "k", "event", "event", "event")...)
	consumer := a.Start(rig.Call, func(_ context.Context, _ *pawl.Writes, m message) error {
		if keys <- m.IdempotencyKey(); m.Offset == 0 {
			return pawl.Permanent(errors.New("no"))
		}
		return nil
	}, options{InboxKey: byValue})
	testenv.Equal(t, "counts", a.AwaitDone(a.Topic, 3, consumer), pawl.Counts{DeadLetters: 1, Handled: 1, Duplicates: 1})
	testenv.Equal(t, "calls", len(keys), 2)
	testenv.Equal(t, "the idempotency key", <-keys, <-keys)
}

func TestADuplicateJustBeforeItsKeyExpiresIsDropped(t *testing.T) {
	onEveryStore(t, func(t *testing.T, a *app) {
		consumer := a.Start(rig.Apply, nothing, options{InboxKey: byValue})
		a.Kafka.Produce(t, a.Record("k", "old"))
		a.AwaitDone(a.Topic, 1, consumer)
		keep := time.Until(time.UnixMilli(a.DB.Int(t, "SELECT expires_at FROM pawl_inbox")))
		testenv.Equal(t, "the default time", keep.Round(time.Hour), 14*24*time.Hour)

		age := func(d time.Duration) {
			a.DB.Exec(t, "UPDATE pawl_inbox SET expires_at = expires_at - ?", d.Milliseconds())
		}
		age(10 * time.Minute)
		a.Kafka.Produce(t, a.Record("k", "nearly"))
		a.AwaitDone(a.Topic, 2, consumer)
		age(keep - 5*time.Minute)
		a.AwaitRows("pawl_inbox", 1)

		a.Kafka.Produce(t, a.Record("k", "nearly"))
		testenv.Equal(t, "counts", a.AwaitDone(a.Topic, 3, consumer), pawl.Counts{Handled: 2, Duplicates: 1})
		a.Kafka.Produce(t, a.Record("k", "old"))
		testenv.Equal(t, "counts", a.AwaitDone(a.Topic, 4, consumer), pawl.Counts{Handled: 3, Duplicates: 1})
	})
}

func TestConsumingGoesOnWhileManyInboxKeysExpire(t *testing.T) {
	onEveryServer(t, func(t *testing.T, a *app) {
		thousands := rig.Scale(20, 1000)
		a.DB.Exec(t, "CREATE TABLE n (i INT)")
		a.DB.Exec(t, "INSERT INTO n VALUES ("+strings.Join(numbers(1000), "),(")+")")
		a.DB.Exec(t, map[string]string{
			"postgres": "INSERT INTO pawl_inbox (id, expires_at) SELECT int4send(a.i * 1000 + b.i), 1 FROM n a, n b WHERE a.i < ?",
			"mysql":    "INSERT INTO pawl_inbox (id, token, expires_at) SELECT a.i * 1000 + b.i, 0, 1 FROM n a, n b WHERE a.i < ?",
		}[a.DB.Kind], thousands)
		// A lock on the key that expired last keeps the sweep from ending unseen.
		a.DB.Exec(t, "UPDATE pawl_inbox SET expires_at = 2 WHERE id = ?", []byte(a.DB.Strings(t, "SELECT id FROM pawl_inbox LIMIT 1")[0]))
		holder, err := a.DB.DB.BeginTx(t.Context(), &sql.TxOptions{Isolation: sql.LevelReadCommitted})
		testenv.Check(t, err)
		_, err = holder.ExecContext(t.Context(), "UPDATE pawl_inbox SET expires_at = 2 WHERE expires_at = 2")
		testenv.Check(t, err)
		expired := func() int64 { return a.DB.Int(t, "SELECT COUNT(*) FROM pawl_inbox WHERE expires_at <= 2") }
		left := expired()

		consumer := a.Start(rig.Apply, nothing, options{InboxKey: byValue})
		var sent int64
		consumeOne := func() {
			sent++
			a.Kafka.Produce(t, a.Record("k", fmt.Sprint(sent)))
			a.AwaitDone(a.Topic, sent, consumer)
		}
		awaitFewer := func() {
			before := left
			testenv.Eventually(t, "keys to be swept", func() bool {
				consumeOne()
				left = expired()
				return left < before
			})
		}
		awaitFewer()
		consumeOne()
		testenv.Check(t, holder.Rollback())
		for left > 0 {
			awaitFewer()
		}
		testenv.Equal(t, "keys", a.Rows("pawl_inbox"), sent)
		testenv.Equal(t, "failures", consumer.Counts().Failures, 0)
	})
}
