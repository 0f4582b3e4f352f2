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
	w.t.Helper()
	ctx, cancel := context.WithTimeout(w.t.Context(), time.Minute)
	defer cancel()
	err := w.apply(w.consumer(config), w.Topic).Run(ctx)
	if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error()+w.Logs.String(), "secret") {
		w.t.Fatalf("want an error with %q and no password, got %v", want, err)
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

func (w secureWorld) config(options ...kgo.Opt) pawl.Config {
	config := w.Config(options...)
	config.Brokers = []string{w.Addr}
	return config
}

// allow grants the first application an operation until the test ends.
func (w secureWorld) allow(resource *kadm.ACLBuilder, operation kadm.ACLOperation) {
	w.t.Helper()
	w.Kafka.Allow(w.t, w.Apps[0], resource, operation)
}

func TestTheDocumentedACLsAreNeededAndEnough(t *testing.T) {
	eachProtocol(t, func(t *testing.T, protocol ...kgo.Opt) {
		w := newSecureWorld(t)
		config := w.config(append(w.Opts(w.Apps[0]), protocol...)...)
		before := w.produce(0, 3)
		w.expectFailure(config, "TOPIC_AUTHORIZATION_FAILED")
		w.allow(kadm.NewACLs().Topics(w.Topic), kadm.OpDescribe)
		w.expectFailure(config, "GROUP_AUTHORIZATION_FAILED")
		w.allow(kadm.NewACLs().Groups(w.Name), kadm.OpRead)
		m := start(w.world, w.apply(w.consumer(config), w.Topic))
		w.awaitLog("records cannot be fetched", "TOPIC_AUTHORIZATION_FAILED")
		w.allow(kadm.NewACLs().Topics(w.Topic), kadm.OpRead)
		w.expect(before)

		// A second takeover asks the coordinator and checks the leader epoch.
		w.db.Exec(t, "UPDATE pawl_progress SET token = 42")
		w.Kafka.CreateTopic(t, w.Topic+".DLT", 1)
		w.allow(kadm.NewACLs().Topics(w.Topic+".DLT"), kadm.OpWrite)
		w.Kafka.Produce(t, w.Record("malformed", "x"))
		w.expect(before, w.produce(0, 3))
		testenv.Equal(t, "fences", m.counts().Fenced, 1)
		w.Kafka.AwaitRecords(t, w.Topic+".DLT", 1)
	})
}

func TestWrongCredentialsEndRun(t *testing.T) {
	t.Parallel()
	w := newSecureWorld(t)
	w.expectFailure(w.config(w.Opts(testenv.Account{User: w.Apps[0].User, Password: "wrong-secret"})...), "SASL_AUTHENTICATION_FAILED")
}

func TestASecurityMismatchIsNamed(t *testing.T) {
	t.Parallel()
	for want, config := range map[string]func(secureWorld) pawl.Config{
		"tls endpoint":    func(w secureWorld) pawl.Config { return w.config() },
		"is SASL missing": func(w secureWorld) pawl.Config { return w.config(kgo.DialTLSConfig(w.TLS)) },
		"unknown authority": func(w secureWorld) pawl.Config {
			return w.config(kgo.DialTLSConfig(&tls.Config{RootCAs: x509.NewCertPool()}))
		},
		"is TLS misconfigured": func(w secureWorld) pawl.Config { return w.Config(kgo.DialTLSConfig(w.TLS)) },
	} {
		t.Run(want, func(t *testing.T) {
			t.Parallel()
			w := newSecureWorld(t)
			start(w.world, w.apply(w.consumer(config(w)), w.Topic))
			w.awaitLog("Kafka cannot be reached")
			if !strings.Contains(strings.ToLower(w.Logs.String()), strings.ToLower(want)) {
				t.Errorf("the log does not say %q", want)
			}
		})
	}
}
