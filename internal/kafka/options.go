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
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl"
)

// RequestTime limits each question, so that a broker that hangs is reported.
const RequestTime = 5 * time.Second

// Options is how to reach a cluster.
type Options struct {
	Brokers []string
	User    []kgo.Opt
}

// SplitBrokers reads a list of addresses as people type it, with commas or spaces.
func SplitBrokers(text string) []string { return strings.Fields(strings.ReplaceAll(text, ",", " ")) }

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

// takes reports whether a client gets an option. The member needs the fetcher's
// too, for kgo.Rack.
func (r Role) takes(opt kgo.Opt) bool {
	of := roleOf(opt)
	return of == Admin || of == r || r == Member && of == Fetcher
}

// MemberDefaults are the group's settings unless the user gives others.
func MemberDefaults() []kgo.Opt {
	return []kgo.Opt{
		kgo.SessionTimeout(10 * time.Second), kgo.HeartbeatInterval(3 * time.Second),
		// Range is the protocol that Java's consumers always offer.
		kgo.Balancers(kgo.CooperativeStickyBalancer(), kgo.RangeBalancer()),
	}
}

// Client returns a client on which the user's options override the defaults,
// and required overrides the user's.
func (o Options) Client(role Role, defaults []kgo.Opt, required ...kgo.Opt) (*kgo.Client, error) {
	general := []kgo.Opt{
		kgo.ClientID("pawl"),
		kgo.DialTimeout(3 * time.Second),
		// These two set how soon work resumes once a broker is back.
		kgo.MetadataMinAge(250 * time.Millisecond),
		kgo.RetryBackoffFn(func(tries int) time.Duration { return min(time.Second, time.Duration(tries)*100*time.Millisecond) }),
	}
	user := slices.DeleteFunc(slices.Clone(o.User), func(opt kgo.Opt) bool { return !role.takes(opt) })
	// A user's context would end with the signal to stop, before the last commits.
	fixed := []kgo.Opt{kgo.SeedBrokers(o.Brokers...), kgo.WithContext(context.Background())}
	return kgo.NewClient(slices.Concat(general, defaults, user, fixed, required)...)
}

// refused lists the options that pawl can neither honour nor override. The
// client itself refuses those for autocommit and rebalance callbacks, since the
// probe is in no group.
var refused = []string{
	"ConsumerGroup", "ShareGroup", "ConsumeTopics", "ConsumePartitions", "ConsumeRegex", "BlockRebalanceOnPoll",
	"OnOffsetsFetched", "AdjustFetchOffsetsFn",
	"TransactionalID", "DisableIdempotentWrite", "DefaultProduceTopicAlways", "ManualFlushing",
}

// Check refuses brokers and options that cannot work.
func (o Options) Check() error {
	if len(o.Brokers) == 0 || slices.Contains(o.Brokers, "") {
		return errors.New("no brokers, or an empty one: give at least one HOST:PORT")
	}
	if i := slices.IndexFunc(o.Brokers, func(b string) bool { return strings.ContainsAny(b, ",/@ ") }); i >= 0 {
		// A URL may hold a password, so it is not quoted.
		return fmt.Errorf("the address at index %d of the brokers is not one HOST:PORT", i)
	}
	if slices.Contains(o.User, nil) {
		return errors.New("one of the Kafka options is nil")
	}
	// This client only shows what the options set. Its context is over, so it
	// never connects.
	ended, cancel := context.WithCancel(context.Background())
	cancel()
	probe, err := kgo.NewClient(slices.Concat(MemberDefaults(), o.User, []kgo.Opt{kgo.SeedBrokers(o.Brokers...), kgo.WithContext(ended)})...)
	if err != nil {
		return fmt.Errorf("bad brokers or Kafka options (remove any for the group's callbacks or commits, which pawl manages itself): %w", err)
	}
	defer probe.Close()
	for _, name := range refused {
		value := reflect.ValueOf(probe.OptValue(name))
		if kind := value.Kind(); kind == reflect.Map || kind == reflect.Slice {
			value = reflect.ValueOf(value.Len())
		}
		if value.IsValid() && !value.IsZero() {
			return fmt.Errorf("the Kafka option kgo.%s would break pawl's guarantees: remove it", name)
		}
	}
	session, _ := probe.OptValue(kgo.SessionTimeout).(time.Duration)
	if heartbeat, _ := probe.OptValue(kgo.HeartbeatInterval).(time.Duration); heartbeat <= 0 || heartbeat >= session {
		return fmt.Errorf("kgo.HeartbeatInterval is %s; it must be positive and below kgo.SessionTimeout, which is %s", heartbeat, session)
	}
	mechanisms, _ := probe.OptValue(kgo.SASL).([]sasl.Mechanism)
	for _, mechanism := range mechanisms {
		if _, closes := mechanism.(sasl.ClosingMechanism); closes {
			return fmt.Errorf("the SASL mechanism %s closes with the first client, and pawl opens several: pass one without a Close method", mechanism.Name())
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
