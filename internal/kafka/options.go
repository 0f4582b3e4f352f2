// Package kafka builds pawl's clients from the user's options, and asks the
// cluster the few questions that pawl has.
package kafka

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"regexp"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
)

// RequestTime limits each question, so that a broker that hangs is reported.
const RequestTime = 5 * time.Second

// Options is how to reach a cluster.
type Options struct {
	Brokers []string
	User    []kgo.Opt
}

// Role says which of the user's options a client gets, beside the general ones.
type Role uint8

// The roles.
const (
	Admin Role = iota
	Member
	Fetcher
	Producer
)

func roleOf(opt kgo.Opt) Role {
	switch opt.(type) {
	case kgo.GroupOpt:
		return Member
	case kgo.ConsumerOpt:
		return Fetcher
	case kgo.ProducerOpt:
		return Producer
	}
	return Admin
}

// Client returns a client on which the user's options override the defaults,
// and required overrides the user's.
func (o Options) Client(role Role, defaults []kgo.Opt, required ...kgo.Opt) (*kgo.Client, error) {
	general := []kgo.Opt{
		kgo.SeedBrokers(o.Brokers...),
		kgo.ClientID("pawl"),
		kgo.DialTimeout(3 * time.Second),
		// These two set how soon work resumes once a broker is back.
		kgo.MetadataMinAge(250 * time.Millisecond),
		kgo.RetryBackoffFn(func(tries int) time.Duration { return min(time.Second, time.Duration(tries)*100*time.Millisecond) }),
	}
	user := slices.DeleteFunc(slices.Clone(o.User), func(opt kgo.Opt) bool { return roleOf(opt) != Admin && roleOf(opt) != role })
	return kgo.NewClient(slices.Concat(general, defaults, user, required)...)
}

// Check refuses options that pawl can neither honour nor override.
func (o Options) Check() error {
	if len(o.Brokers) == 0 || slices.Contains(o.Brokers, "") {
		return errors.New("no brokers, or an empty one: give at least one HOST:PORT")
	}
	// This client only shows what the options set. Its context is over, so it
	// never connects.
	ended, cancel := context.WithCancel(context.Background())
	cancel()
	probe, err := kgo.NewClient(slices.Concat([]kgo.Opt{kgo.SeedBrokers(o.Brokers...)}, o.User, []kgo.Opt{kgo.WithContext(ended)})...)
	if err != nil {
		return fmt.Errorf("bad brokers or Kafka options (pawl manages the group's callbacks and commits itself): %w", err)
	}
	defer probe.Close()
	for _, name := range []string{
		"ConsumerGroup", "ShareGroup", "ConsumeTopics", "ConsumePartitions", "ConsumeRegex", "BlockRebalanceOnPoll",
		"TransactionalID", "DisableIdempotentWrite", "DefaultProduceTopicAlways",
	} {
		value := reflect.ValueOf(probe.OptValue(name))
		if kind := value.Kind(); kind == reflect.Map || kind == reflect.Slice {
			value = reflect.ValueOf(value.Len())
		}
		if value.IsValid() && !value.IsZero() {
			return fmt.Errorf("the Kafka option kgo.%s would break pawl's guarantees: remove it", name)
		}
	}
	return nil
}

var topicName = regexp.MustCompile(`^[a-zA-Z0-9._-]{1,249}$`)

// CheckTopic returns an error if Kafka would not accept the name.
func CheckTopic(name string) error {
	if !topicName.MatchString(name) || name == "." || name == ".." {
		return fmt.Errorf("%.300q is not a topic name: use 1 to 249 letters, digits, '.', '_' and '-'", name)
	}
	return nil
}

// IsDenied reports whether the broker has refused the client's credentials, or
// its access to a topic or group.
func IsDenied(err error) bool {
	refusal, ok := errors.AsType[*kerr.Error](err)
	return ok && slices.Contains([]*kerr.Error{
		kerr.SaslAuthenticationFailed, kerr.UnsupportedSaslMechanism, kerr.IllegalSaslState,
		kerr.TopicAuthorizationFailed, kerr.GroupAuthorizationFailed, kerr.ClusterAuthorizationFailed,
	}, refusal)
}
