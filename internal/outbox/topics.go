package outbox

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"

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

// topicState spares the other topics the wait for one that cannot be written.
type topicState struct {
	exists   bool
	refusal  error
	until    time.Time
	timeouts int
}

// admit returns why r's topic refuses records, if it is known to.
func (s *Sender) admit(ctx context.Context, r *Record) (refusal, err error) {
	state := s.topics[r.Topic]
	if state == nil {
		state = &topicState{}
		s.topics[r.Topic] = state
	}
	if state.exists {
		return nil, nil
	}
	if time.Now().Before(state.until) {
		return state.refusal, nil
	}
	refusal = s.find(ctx, r)
	if _, answered := errors.AsType[*kerr.Error](refusal); refusal != nil && !answered {
		return nil, refusal
	}
	state.exists, state.refusal, state.until = refusal == nil, refusal, time.Now().Add(recheckAfter)
	return refusal, nil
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

// topicFailed takes a failure that is not about one record. It returns an error
// if Kafka as a whole may be down, and nil if the topic alone is refusing.
func (s *Sender) topicFailed(ctx context.Context, topic string, cause error) error {
	state := s.topics[topic]
	if !state.exists {
		return nil
	}
	wait := recheckAfter
	gone := errors.Is(cause, kerr.UnknownTopicOrPartition) || errors.Is(cause, kerr.UnknownTopicID)
	if gone {
		s.client.PurgeTopicsFromProducing(topic)
	} else if !errors.Is(cause, kerr.TopicAuthorizationFailed) && !errors.Is(cause, kerr.InvalidTopicException) {
		// Held records are slow, so a topic gets a second chance, and is blamed
		// only while the cluster answers.
		state.timeouts++
		if _, err := kafka.Describe(ctx, s.client, topic, false); err != nil || state.timeouts < 2 {
			s.Close()
			return fmt.Errorf("producing to %s: %w", topic, cause)
		}
		wait = 4 * deliveryTime
	}
	state.exists, state.refusal, state.until = false, cause, time.Now().Add(wait)
	return nil
}
