package testenv

import (
	"errors"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
)

func eachKafka(t *testing.T, f func(t *testing.T, b *Broker)) {
	t.Run("fake", func(t *testing.T) { f(t, FakeKafka(t)) })
	t.Run("real", func(t *testing.T) { f(t, RealKafka(t)) })
	t.Run("cluster", func(t *testing.T) { f(t, KafkaCluster(t)) })
}

func wantValues(t *testing.T, records []*kgo.Record, want ...string) {
	t.Helper()
	var got []string
	for _, r := range records {
		got = append(got, string(r.Value))
	}
	if !slices.Equal(got, want) {
		t.Fatalf("read %q, want %q", got, want)
	}
}

func TestProduceAndReadAll(t *testing.T) {
	eachKafka(t, func(t *testing.T, b *Broker) {
		if got := b.ReadAll(t, Name("missing")); got != nil {
			t.Errorf("a missing topic holds %v", got)
		}
		topic := b.Topic(t, 3, "retention.ms=3600000")
		wantValues(t, b.ReadAll(t, topic))
		b.ProduceTo(t,
			&kgo.Record{Topic: topic, Partition: 2, Value: []byte("b")},
			&kgo.Record{Topic: topic, Partition: 2, Value: []byte("c")},
			&kgo.Record{Topic: topic, Partition: 0, Value: []byte("a")},
		)
		wantValues(t, b.ReadAll(t, topic), "a", "b", "c")

		b.DeleteTopic(t, topic)
		b.CreateTopic(t, topic, 1)
		again := &kgo.Record{Topic: topic, Key: []byte("k"), Value: []byte("d")}
		b.Produce(t, again)
		b.Produce(t, again)
		b.ProduceTo(t, again)
		wantValues(t, b.ReadAll(t, topic), "d", "d", "d")
	})
}

func TestReadAllSkipsAbortedRecords(t *testing.T) {
	eachKafka(t, func(t *testing.T, b *Broker) {
		topic := b.Topic(t, 1)
		producer := b.NewClient(t, kgo.TransactionalID(Name("tx")))
		for _, value := range []string{"aborted", "committed", "aborted"} {
			Check(t, producer.BeginTransaction())
			Check(t, producer.ProduceSync(t.Context(), &kgo.Record{Topic: topic, Value: []byte(value)}).FirstErr())
			Check(t, producer.EndTransaction(t.Context(), value == "committed"))
		}
		wantValues(t, b.ReadAll(t, topic), "committed")
	})
}

func TestCommitted(t *testing.T) {
	eachKafka(t, func(t *testing.T, b *Broker) {
		topic, group := b.Topic(t, 2), Name("group")
		if got := b.Committed(t, group, topic); len(got) != 0 {
			t.Errorf("a new group has commits: %v", got)
		}
		var offsets kadm.Offsets
		offsets.Add(kadm.Offset{Topic: topic, Partition: 1, At: 7, LeaderEpoch: -1, Metadata: "stamp"})
		Check(t, b.Admin.CommitAllOffsets(t.Context(), group, offsets))
		if got := b.Committed(t, group, topic); len(got) != 1 || got[1].At != 7 || got[1].Metadata != "stamp" {
			t.Errorf("commits = %v", got)
		}
	})
}

func TestSecureKafka(t *testing.T) {
	b, s := RealKafka(t), SecureKafka(t)
	if len(s.Apps) == 0 {
		t.Skip("no unprivileged account is configured")
	}
	topic, app := b.Topic(t, 1), s.Apps[0]
	produceAs := func(a Account) error {
		client := b.NewClient(t, append(s.Opts(a), kgo.SeedBrokers(s.Addr))...)
		return client.ProduceSync(t.Context(), &kgo.Record{Topic: topic}).FirstErr()
	}
	Check(t, produceAs(s.Account))
	if err := produceAs(app); !errors.Is(err, kerr.TopicAuthorizationFailed) {
		t.Fatalf("without an ACL: %v", err)
	}
	b.Allow(t, app, kadm.NewACLs().Topics(topic), kadm.OpWrite)
	Check(t, produceAs(app))
}
