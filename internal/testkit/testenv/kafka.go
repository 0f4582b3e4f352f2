package testenv

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// Broker is a Kafka cluster, with clients that are closed when the test ends.
type Broker struct {
	Addrs  []string
	Admin  *kadm.Client
	Client *kgo.Client
	Fake   *kfake.Cluster // nil on real Kafka

	manual *kgo.Client // produces to Record.Partition
}

// Kafka returns real Kafka if it is configured, and otherwise a fake.
func Kafka(t testing.TB) *Broker {
	t.Helper()
	if os.Getenv("PAWL_TEST_KAFKA") == "" {
		return FakeKafka(t)
	}
	return RealKafka(t)
}

// RealKafka returns the configured Apache Kafka, which other tests share.
func RealKafka(t testing.TB) *Broker {
	t.Helper()
	return KafkaAt(t, strings.Split(server(t, "PAWL_TEST_KAFKA"), ",")...)
}

// KafkaCluster returns the cluster of three brokers. That is not among the
// default servers, so without it the test is skipped even in CI.
func KafkaCluster(t testing.TB) *Broker {
	t.Helper()
	addrs := os.Getenv("PAWL_TEST_KAFKA_CLUSTER")
	if addrs == "" {
		t.Skip(`PAWL_TEST_KAFKA_CLUSTER is not set; run: scripts/servers start kafka-cluster && eval "$(scripts/servers env)"`)
	}
	return KafkaAt(t, strings.Split(addrs, ",")...)
}

// FakeKafka starts an in-process cluster for this test alone. Unless opts say
// otherwise it has one broker, and allows sessions as short as the real one.
func FakeKafka(t testing.TB, opts ...kfake.Opt) *Broker {
	t.Helper()
	defaults := []kfake.Opt{kfake.NumBrokers(1), kfake.GroupMinSessionTimeout(500 * time.Millisecond)}
	fake, err := kfake.NewCluster(append(defaults, opts...)...)
	if err != nil {
		t.Fatalf("start kfake: %v", err)
	}
	t.Cleanup(fake.Close)
	b := KafkaAt(t, fake.ListenAddrs()...)
	b.Fake = fake
	return b
}

// KafkaAt connects to brokers that the test has started itself.
func KafkaAt(t testing.TB, addrs ...string) *Broker {
	t.Helper()
	b := &Broker{Addrs: addrs}
	b.Client = b.NewClient(t)
	b.manual = b.NewClient(t, kgo.RecordPartitioner(kgo.ManualPartitioner()))
	b.Admin = kadm.NewClient(b.Client)
	return b
}

// NewClient returns another client, which is closed when the test ends.
func (b *Broker) NewClient(t testing.TB, opts ...kgo.Opt) *kgo.Client {
	t.Helper()
	client := b.client(t, opts...)
	t.Cleanup(client.Close)
	return client
}

func (b *Broker) client(t testing.TB, opts ...kgo.Opt) *kgo.Client {
	t.Helper()
	// By default metadata is cached for seconds, which hides a new topic.
	defaults := []kgo.Opt{kgo.SeedBrokers(b.Addrs...), kgo.MetadataMinAge(10 * time.Millisecond)}
	client, err := kgo.NewClient(append(defaults, opts...)...)
	if err != nil {
		t.Fatalf("create a Kafka client: %v", err)
	}
	return client
}

// Topic creates a topic with a unique name, as CreateTopic does.
func (b *Broker) Topic(t testing.TB, partitions int, configs ...string) string {
	t.Helper()
	name := Name("topic")
	b.CreateTopic(t, name, partitions, configs...)
	return name
}

// CreateTopic creates a topic with configs of the form "key=value", and waits
// until every partition has a leader that answers. The topic and <name>.DLT
// are deleted when the test ends.
func (b *Broker) CreateTopic(t testing.TB, name string, partitions int, configs ...string) {
	t.Helper()
	settings := make(map[string]*string)
	for _, config := range configs {
		key, value, ok := strings.Cut(config, "=")
		if !ok {
			t.Fatalf("topic config %q is not key=value", config)
		}
		settings[key] = &value
	}
	ctx, cancel := bounded()
	defer cancel()
	if created, err := b.Admin.CreateTopic(ctx, int32(partitions), -1, settings, name); err != nil {
		t.Fatalf("create topic %s: %v %s", name, err, created.ErrMessage)
	}
	t.Cleanup(func() {
		if b.Fake != nil {
			return // It goes with its cluster, which the test may have broken.
		}
		ctx, cancel := context.WithTimeout(context.Background(), 15*time.Second)
		defer cancel()
		if _, err := b.Admin.DeleteTopics(ctx, name, name+".DLT"); err != nil {
			t.Logf("topic %s is left behind: %v", name, err)
		}
	})
	retry(t, "wait for the leaders of "+name, func() error {
		ends, err := b.Admin.ListEndOffsets(ctx, name)
		if err = errors.Join(err, ends.Error()); err == nil && len(ends[name]) != partitions {
			err = fmt.Errorf("%d of %d partitions answer", len(ends[name]), partitions)
		}
		return err
	})
}

// DeleteTopic deletes a topic and waits until it is gone, so that CreateTopic
// can make another of the same name.
func (b *Broker) DeleteTopic(t testing.TB, name string) {
	t.Helper()
	ctx, cancel := bounded()
	defer cancel()
	if _, err := b.Admin.DeleteTopic(ctx, name); err != nil {
		t.Fatalf("delete topic %s: %v", name, err)
	}
	Eventually(t, "topic "+name+" to disappear", func() bool { return !b.exists(t, name) })
	// The producers remember the old topic's ID and sequence numbers.
	b.Client.PurgeTopicsFromClient(name)
	b.manual.PurgeTopicsFromClient(name)
}

// Produce writes records, partitioned by key as Java's client does, and waits
// for them. It fills in each record's partition and offset.
func (b *Broker) Produce(t testing.TB, records ...*kgo.Record) {
	t.Helper()
	produce(t, b.Client, records)
}

// ProduceTo is Produce, to the partition that each record names.
func (b *Broker) ProduceTo(t testing.TB, records ...*kgo.Record) {
	t.Helper()
	produce(t, b.manual, records)
}

func produce(t testing.TB, client *kgo.Client, records []*kgo.Record) {
	t.Helper()
	ctx, cancel := bounded()
	defer cancel()
	for _, r := range records {
		// The client stores ctx in the record, where it would cancel a second
		// Produce of the same record.
		r.Context = ctx
	}
	if err := client.ProduceSync(ctx, records...).FirstErr(); err != nil {
		t.Fatalf("produce: %v", err)
	}
}

// ReadAll returns the committed records that a topic holds now, ordered by
// partition and offset. It returns nil if the topic does not exist.
func (b *Broker) ReadAll(t testing.TB, topic string) []*kgo.Record {
	t.Helper()
	if !b.exists(t, topic) {
		return nil
	}
	ctx, cancel := bounded()
	defer cancel()
	ends := b.stableEnds(ctx, t, topic)
	records := []*kgo.Record{}
	if len(ends) == 0 {
		return records
	}
	from := make(map[int32]kgo.Offset)
	for partition := range ends {
		from[partition] = kgo.NewOffset().AtStart()
	}
	client := b.client(t,
		kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{topic: from}),
		kgo.FetchIsolationLevel(kgo.ReadCommitted()),
		kgo.KeepControlRecords(), // A partition may end in a transaction marker.
		kgo.FetchMaxWait(100*time.Millisecond),
	)
	defer client.Close()
	for len(ends) > 0 {
		fetches := client.PollFetches(ctx)
		if err := fetches.Err(); err != nil {
			t.Fatalf("read %s up to %v: %v", topic, ends, err)
		}
		fetches.EachRecord(func(r *kgo.Record) {
			end := ends[r.Partition]
			if r.Offset < end && !r.Attrs.IsControl() {
				records = append(records, r)
			}
			if r.Offset+1 >= end {
				delete(ends, r.Partition)
			}
		})
	}
	slices.SortStableFunc(records, func(a, b *kgo.Record) int { return int(a.Partition - b.Partition) })
	return records
}

// AwaitRecords is ReadAll, once the topic holds at least n records.
func (b *Broker) AwaitRecords(t testing.TB, topic string, n int) (records []*kgo.Record) {
	t.Helper()
	Eventually(t, fmt.Sprint(n, " records in ", topic), func() bool {
		records = b.ReadAll(t, topic)
		return len(records) >= n
	})
	return records
}

// stableEnds returns the last stable offset of each partition that is not empty.
func (b *Broker) stableEnds(ctx context.Context, t testing.TB, topic string) map[int32]int64 {
	t.Helper()
	var starts, stable kadm.ListedOffsets
	retry(t, "list the offsets of "+topic, func() error {
		var startErr, stableErr error
		starts, startErr = b.Admin.ListStartOffsets(ctx, topic)
		stable, stableErr = b.Admin.ListCommittedOffsets(ctx, topic)
		return errors.Join(startErr, stableErr, starts.Error(), stable.Error())
	})
	ends := make(map[int32]int64)
	for partition, end := range stable[topic] {
		if end.Offset > starts[topic][partition].Offset {
			ends[partition] = end.Offset
		}
	}
	return ends
}

// Committed returns a group's commits in Kafka, for the partitions that have one.
func (b *Broker) Committed(t testing.TB, group, topic string) map[int32]kadm.Offset {
	t.Helper()
	ctx, cancel := bounded()
	defer cancel()
	var fetched kadm.OffsetResponses
	retry(t, "fetch the offsets of group "+group, func() (err error) {
		fetched, err = b.Admin.FetchOffsets(ctx, group)
		if errors.Is(err, kerr.GroupIDNotFound) {
			return nil
		}
		return errors.Join(err, fetched.Error())
	})
	commits := make(map[int32]kadm.Offset)
	for partition, commit := range fetched[topic] {
		if commit.At >= 0 {
			commits[partition] = commit.Offset
		}
	}
	return commits
}

func (b *Broker) exists(t testing.TB, topic string) bool {
	t.Helper()
	ctx, cancel := bounded()
	defer cancel()
	// Not through Admin, whose cache may be older than the topic.
	request := kmsg.NewPtrMetadataRequest()
	request.Topics = []kmsg.MetadataRequestTopic{{Topic: &topic}}
	response, err := request.RequestWith(ctx, b.Client)
	if err != nil {
		t.Fatalf("look up topic %s: %v", topic, err)
	}
	return len(response.Topics) == 1 && response.Topics[0].ErrorCode != kerr.UnknownTopicOrPartition.Code
}

// retry is for requests that fail while a leader or coordinator is being chosen.
func retry(t testing.TB, what string, try func() error) {
	t.Helper()
	var err error
	if !poll(func() bool { err = try(); return err == nil }) {
		t.Fatalf("%s: %v", what, err)
	}
}
