package groups

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/plain"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/testkit/rig"
	"github.com/pawl/pawl/internal/testkit/testenv"
)

type closingMechanism struct{ sasl.Mechanism }

func (closingMechanism) Close() {}

func TestABadConfigIsRefusedByName(t *testing.T) {
	t.Parallel()
	// New connects to nothing; the broker is there to be a valid address.
	brokers := fake(t).Addrs
	with := func(options ...kgo.Opt) pawl.Config {
		return pawl.Config{Brokers: brokers, Group: "g", Kafka: options}
	}
	callback := func(context.Context, *kgo.Client, map[string][]int32) {}
	type offsets = map[string]map[int32]kgo.Offset
	for _, c := range []struct {
		want   string
		config pawl.Config
	}{
		{"Group is empty", pawl.Config{Brokers: brokers}},
		{"at most 255 bytes", pawl.Config{Brokers: brokers, Group: strings.Repeat("g", 256)}},
		{"UTF-8", pawl.Config{Brokers: brokers, Group: "\xff"}},
		{"UTF-8", pawl.Config{Brokers: brokers, Group: "a\x00b"}},
		{"Grace is negative", pawl.Config{Brokers: brokers, Group: "g", Grace: -1}},
		{"no brokers", pawl.Config{Group: "g"}},
		{"an empty one", pawl.Config{Brokers: []string{""}, Group: "g"}},
		{"HOST:PORT", pawl.Config{Brokers: []string{brokers[0] + "," + brokers[0]}, Group: "g"}},
		{"HOST:PORT", pawl.Config{Brokers: []string{"kafka://user:secret@" + brokers[0]}, Group: "g"}},
		{"port", pawl.Config{Brokers: []string{"127.0.0.1:x"}, Group: "g"}},
		{"nil", with(nil)},
		{"ConsumerGroup", with(kgo.ConsumerGroup("other"))},
		{"ShareGroup", with(kgo.ShareGroup("other"))},
		{"ConsumeTopics", with(kgo.ConsumeTopics("other"))},
		{"ConsumePartitions", with(kgo.ConsumePartitions(offsets{"other": {0: kgo.NewOffset()}}))},
		{"ConsumeRegex", with(kgo.ConsumeRegex())},
		{"BlockRebalanceOnPoll", with(kgo.BlockRebalanceOnPoll())},
		{"AdjustFetchOffsetsFn", with(kgo.AdjustFetchOffsetsFn(func(_ context.Context, o offsets) (offsets, error) { return o, nil }))},
		{"TransactionalID", with(kgo.TransactionalID("id"))},
		{"DisableIdempotentWrite", with(kgo.DisableIdempotentWrite())},
		{"ManualFlushing", with(kgo.ManualFlushing())},
		{"acks", with(kgo.RequiredAcks(kgo.LeaderAck()))},
		{"autocommit", with(kgo.GreedyAutoCommit())},
		{"autocommit", with(kgo.AutoCommitMarks())},
		{"callbacks", with(kgo.OnPartitionsAssigned(callback))},
		{"callbacks", with(kgo.OnPartitionsRevoked(callback))},
		{"callbacks", with(kgo.OnPartitionsLost(callback))},
		{"eartbeat", with(kgo.HeartbeatInterval(20 * time.Second))},
		{"Close method", with(kgo.SASL(closingMechanism{plain.Auth{}.AsMechanism()}))},
	} {
		_, err := pawl.New(pawl.NoStore(), c.config)
		if err == nil || !strings.Contains(err.Error(), c.want) || strings.Contains(err.Error(), "secret") {
			t.Errorf("want an error with %q, got %v", c.want, err)
		}
	}
}

// expectFailure runs a consumer that must give up by itself.
func (w *world) expectFailure(config pawl.Config, want string) {
	w.T.Helper()
	err := rig.WantRunError(w.T, w.applying(config, w.Topic).Run, want)
	if strings.Contains(err.Error()+w.Logs.String(), "secret") {
		w.T.Fatalf("the password shows: %v", err)
	}
}

func TestASessionTimeoutThatTheBrokerRefusesEndsRun(t *testing.T) {
	t.Parallel()
	w := newWorld(t, fake(t, kfake.GroupMinSessionTimeout(time.Minute)), 1)
	w.expectFailure(w.Config(), "INVALID_SESSION_TIMEOUT")
}

type secureWorld struct {
	*world
	*testenv.Secure
}

func newSecureWorld(t *testing.T) secureWorld {
	t.Helper()
	secure := testenv.SecureKafka(t)
	return secureWorld{newWorld(t, testenv.RealKafka(t), 1), secure}
}

// allow grants the first application an operation until the test ends.
func (w secureWorld) allow(resource *kadm.ACLBuilder, operation kadm.ACLOperation) {
	w.T.Helper()
	w.Kafka.Allow(w.T, w.Apps[0], resource, operation)
}

func TestTheDocumentedACLsAreNeededAndEnough(t *testing.T) {
	rig.EachProtocol(t, func(t *testing.T, protocol ...kgo.Opt) {
		w := newSecureWorld(t)
		config := w.ConfigAt(w.Addr, append(w.Opts(w.Apps[0]), protocol...)...)
		before := w.ProduceNumbered(0, 3)
		w.expectFailure(config, "TOPIC_AUTHORIZATION_FAILED")
		w.allow(kadm.NewACLs().Topics(w.Topic), kadm.OpDescribe)
		w.expectFailure(config, "GROUP_AUTHORIZATION_FAILED")
		w.allow(kadm.NewACLs().Groups(w.Name), kadm.OpRead)
		m := w.Run(w.applying(config, w.Topic))
		w.AwaitLog("records cannot be fetched", "TOPIC_AUTHORIZATION_FAILED")
		w.allow(kadm.NewACLs().Topics(w.Topic), kadm.OpRead)
		w.expect(before)

		// A second takeover asks the coordinator and checks the leader epoch.
		w.DB.Exec(t, "UPDATE pawl_progress SET token = 42")
		w.Kafka.CreateTopic(t, w.Topic+".DLT", 1)
		w.allow(kadm.NewACLs().Topics(w.Topic+".DLT"), kadm.OpWrite)
		w.Kafka.Produce(t, w.Record("malformed", "x"))
		w.expect(before, w.ProduceNumbered(0, 3))
		testenv.Equal(t, "fences", m.Counts().Fenced, 1)
		w.Kafka.AwaitRecords(t, w.Topic+".DLT", 1)
	})
}

func TestWrongCredentialsEndRun(t *testing.T) {
	t.Parallel()
	w := newSecureWorld(t)
	w.expectFailure(w.ConfigAt(w.Addr, w.Opts(testenv.Account{User: w.Apps[0].User, Password: "wrong-secret"})...), "SASL_AUTHENTICATION_FAILED")
}

func TestASecurityMismatchIsNamed(t *testing.T) {
	t.Parallel()
	for want, config := range map[string]func(secureWorld) pawl.Config{
		"tls endpoint":    func(w secureWorld) pawl.Config { return w.ConfigAt(w.Addr) },
		"is SASL missing": func(w secureWorld) pawl.Config { return w.ConfigAt(w.Addr, kgo.DialTLSConfig(w.TLS)) },
		"unknown authority": func(w secureWorld) pawl.Config {
			return w.ConfigAt(w.Addr, kgo.DialTLSConfig(&tls.Config{RootCAs: x509.NewCertPool()}))
		},
		"is TLS misconfigured": func(w secureWorld) pawl.Config { return w.Config(kgo.DialTLSConfig(w.TLS)) },
	} {
		t.Run(want, func(t *testing.T) {
			t.Parallel()
			w := newSecureWorld(t)
			w.Run(w.applying(config(w), w.Topic))
			w.AwaitLog("Kafka cannot be reached")
			if !strings.Contains(strings.ToLower(w.Logs.String()), strings.ToLower(want)) {
				t.Errorf("the log does not say %q", want)
			}
		})
	}
}
