package outbox

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pawl/pawl/internal/deadletter"
	"github.com/pawl/pawl/internal/kafka"
)

const (
	recheckAfter = time.Second
	// A topic that was created a moment ago is not known to every broker yet.
	creationWait = 3 * time.Second
	// brokerMaxBytes is Kafka's default for max.message.bytes.
	brokerMaxBytes = 1048588
)

// topicState spares other records the wait for what cannot be written.
type topicState struct {
	// loaded says that the topic exists and that the client knows its partitions.
	loaded     bool
	partitions int
	refusal    refusal
	// troubled holds the partitions whose last write failed.
	troubled map[int32]refusal
	placer   kgo.TopicPartitioner
}

// refusal is a failure that is taken to last for a while.
type refusal struct {
	cause error
	until time.Time
}

func (r refusal) current() error {
	if r.cause != nil && time.Now().Before(r.until) {
		return r.cause
	}
	return nil
}

func (t *topicState) refuse(cause error) {
	t.loaded, t.refusal = false, refusal{cause, time.Now().Add(recheckAfter)}
}

// admit returns why r's topic or partition refuses records, if it is known to.
// It steers a record without a key to a partition that does not.
func (t *topicState) admit(r *kgo.Record) error {
	if !t.loaded {
		return t.refusal.cause
	}
	if len(t.troubled) == 0 {
		return nil
	}
	partition := t.placer.Partition(r, t.partitions)
	if r.Key == nil {
		for n := 1; n < t.partitions && t.troubled[int32(partition)].current() != nil; n++ {
			partition = (partition + 1) % t.partitions
		}
		r.Partition = int32(partition)
	}
	return t.troubled[int32(partition)].current()
}

// look returns the state of r's topic, which is either loaded or refusing.
func (s *Sender) look(ctx context.Context, r *Record) (*topicState, error) {
	topic := s.topics[r.Topic]
	if topic == nil {
		topic = &topicState{troubled: map[int32]refusal{}, placer: partitioner{}.ForTopic(r.Topic)}
		s.topics[r.Topic] = topic
	}
	if topic.loaded || topic.refusal.current() != nil {
		return topic, nil //nolint:nilerr // a refusal is part of the state
	}
	if err := s.connect(); err != nil {
		return nil, err
	}
	err := s.find(ctx, r)
	if err == nil {
		topic.partitions, err = s.load(ctx, r.Topic)
	}
	if _, answered := errors.AsType[*kerr.Error](err); err != nil && (!answered || isAboutAccount(err)) {
		return nil, err
	}
	if topic.loaded = true; err != nil {
		topic.refuse(err)
	}
	return topic, nil
}

// isAboutAccount reports whether err would be the same for every topic.
func isAboutAccount(err error) bool {
	return kafka.IsDenied(err) && !errors.Is(err, kerr.TopicAuthorizationFailed)
}

// load makes the client learn a topic's partitions, which only producing does.
// Until then it would set records aside, and later send the first of them while
// it is still buffering the rest.
func (s *Sender) load(ctx context.Context, topic string) (partitions int, err error) {
	ctx, cancel := context.WithTimeout(ctx, kafka.RequestTime)
	defer cancel()
	asked, answer := &probe{Context: ctx}, make(chan error, 1)
	s.client.Produce(ctx, &kgo.Record{Topic: topic, Context: asked}, func(_ *kgo.Record, err error) { answer <- err })
	if err := <-answer; asked.partitions == 0 {
		// The client would remember a refusal for minutes.
		s.client.ForceMetadataRefresh()
		return 0, fmt.Errorf("topic %s: %w", topic, err)
	}
	return asked.partitions, nil
}

func (s *Sender) find(ctx context.Context, r *Record) error {
	_, err := kafka.Describe(ctx, s.client, r.Topic, r.DeadLetterOf == "")
	if r.DeadLetterOf == "" || !errors.Is(err, kerr.UnknownTopicOrPartition) {
		return err
	}
	if createErr := s.createDeadLetterTopic(ctx, r); createErr != nil && !errors.Is(createErr, kerr.TopicAlreadyExists) {
		return fmt.Errorf("topic %s does not exist, and creating it failed: %w", r.Topic, createErr)
	}
	for start := time.Now(); err != nil && ctx.Err() == nil && time.Since(start) < creationWait; time.Sleep(20 * time.Millisecond) {
		_, err = kafka.Describe(ctx, s.client, r.Topic, false)
	}
	return err
}

// createDeadLetterTopic makes a topic with the source's partitions, and with
// room for the source's largest record and its new headers. What cannot be
// read about the source is left to the broker's defaults.
func (s *Sender) createDeadLetterTopic(ctx context.Context, r *Record) error {
	ctx, cancel := context.WithTimeout(ctx, kafka.RequestTime)
	defer cancel()
	admin := kadm.NewClient(s.client)
	partitions, maxBytes := int32(-1), max(brokerMaxBytes, r.Size())
	if source, err := kafka.Describe(ctx, s.client, r.DeadLetterOf, false); err == nil {
		partitions = int32(source.Partitions)
	}
	described, _ := admin.DescribeTopicConfigs(ctx, r.DeadLetterOf)
	for _, resource := range described {
		for _, config := range resource.Configs {
			if limit, err := strconv.Atoi(config.MaybeValue()); err == nil && config.Key == "max.message.bytes" {
				maxBytes = max(maxBytes, min(limit, maxUnpacked))
			}
		}
	}
	_, err := admin.CreateTopic(ctx, partitions, -1, map[string]*string{
		"max.message.bytes": new(strconv.Itoa(maxBytes + deadletter.MaxHeaderBytes)),
		// On a broker that compacts by default, dead letters of one key would
		// replace each other.
		"cleanup.policy": new("delete"),
	}, r.Topic)
	return err
}

// blame takes the failures that are not about one record. It returns an error if
// Kafka as a whole may be down, and nil if only topics or partitions refuse.
func (s *Sender) blame(ctx context.Context, failed []*outgoing) error {
	var unexplained []*outgoing
	for _, out := range failed {
		switch {
		case errors.Is(out.err, kerr.TopicAuthorizationFailed), errors.Is(out.err, kerr.InvalidTopicException):
			out.topic.refuse(out.err)
		case errors.Is(out.err, kerr.UnknownTopicOrPartition), errors.Is(out.err, kerr.UnknownTopicID):
			// The client would cling to the ID of a deleted topic.
			s.Close()
			out.topic.refuse(out.err)
		default:
			unexplained = append(unexplained, out)
		}
	}
	if len(unexplained) == 0 {
		return nil
	}
	// Some failures are final for a client.
	s.Close()
	first := unexplained[0]
	// Held records are slow, so a partition gets a second chance, and is blamed
	// only while the cluster answers.
	blamed := !slices.ContainsFunc(unexplained, func(out *outgoing) bool {
		_, failedBefore := out.topic.troubled[out.Partition]
		return !failedBefore || isAboutAccount(out.err)
	}) && s.answers(ctx, first.Topic)
	for _, out := range unexplained {
		var rest refusal
		if blamed {
			rest = refusal{out.err, time.Now().Add(4 * s.deliveryTime)}
		}
		out.topic.troubled[out.Partition] = rest
	}
	if blamed {
		return nil
	}
	return fmt.Errorf("producing to partition %d of %s: %w", first.Partition, first.Topic, first.err)
}

func (s *Sender) answers(ctx context.Context, topic string) bool {
	err := s.connect()
	if err == nil {
		_, err = kafka.Describe(ctx, s.client, topic, false)
	}
	return err == nil
}
