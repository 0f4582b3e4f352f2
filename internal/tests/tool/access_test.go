package tool

import (
	"context"
	"io"
	"maps"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kfake"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/testkit/testenv"
	"github.com/pawl/pawl/internal/tool/cli"
	"github.com/pawl/pawl/status"
)

const password = "hunter2"

// wantFailure is for a command that must give up within the promised 10 seconds.
func wantFailure(t *testing.T, env map[string]string, line string, code int, cause string) {
	t.Helper()
	start := time.Now()
	r := pawlIn(t, env, line).want(t, code, cause)
	if took := time.Since(start); took > 10*time.Second || strings.Contains(r.String(), password) {
		t.Errorf("after %s: %s", took, r)
	}
}

func TestAServerThatIsDownOrSilentIsNamed(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		fault           func(*testenv.Proxy)
		kafka, database string
	}{
		"down":   {(*testenv.Proxy).Down, "refused", "refused"},
		"silent": {(*testenv.Proxy).Hang, "no answer", "does not answer"},
	} {
		for server, line := range map[string]string{
			"kafka": "doctor --group g --brokers ADDR", "postgres": "outbox list --db postgres://u:" + password + "@ADDR/d", "mysql": "outbox list --db mysql://u:" + password + "@ADDR/d",
		} {
			t.Run(server+" "+name, func(t *testing.T) {
				t.Parallel()
				proxy := testenv.NewProxy(t, testenv.FakeKafka(t).Addrs[0])
				c.fault(proxy)
				cause := c.database
				if server == "kafka" {
					cause = c.kafka
				}
				wantFailure(t, nil, strings.Replace(line, "ADDR", proxy.Addr(), 1), 3, cause)
			})
		}
	}
}

func TestAWrongDatabasePasswordIsNamedAndNotPrinted(t *testing.T) {
	t.Parallel()
	testenv.EachServerDatabase(t, func(t *testing.T, db *testenv.Database) {
		u, err := url.Parse(db.DMLUser(t))
		testenv.Check(t, err)
		u.User = url.UserPassword(u.User.Username(), password)
		wantFailure(t, map[string]string{"PAWL_DB": u.String()}, "migrate status", 3,
			map[string]string{"postgres": "password authentication failed", "mysql": "Access denied"}[db.Kind])
	})
}

func TestBadUsageExitsWithTwoAndQuotesNoPassword(t *testing.T) {
	t.Parallel()
	addr := testenv.FakeKafka(t).Addrs[0]
	secret := "postgres://u:" + password + "@" + addr + "/d"
	env := map[string]string{"PAWL_BROKERS": addr, "PAWL_SASL_PASSWORD": password}
	for line, cause := range map[string]string{
		"nonsense":                             "unknown command",
		"dlt":                                  "say what to do",
		"dlt list":                             "give --group",
		"dlt list --topic t --since yesterday": "not a time",
		"dlt list --topic t --state lost":      "--state",
		"skip 12":                              "PARTITION:OFFSET",
		"doctor --group g --watch 0s":          "--watch",
		"doctor --group g --brokers=":          "give --brokers",
		"offsets reset --topic t":              `"to"`,
		"migrate sql --dialect oracle":         "--dialect",
		"loadtest --topic t --template {{.X}}": "X",
		"migrate " + secret:                    "unknown command",
		"migrate postgres://" + addr + "/d?password=" + password:               "unknown command",
		"doctor --group g --brokers " + secret:                                 "HOST:PORT",
		"doctor --group g --sasl gssapi --sasl-user u":                         "mechanism",
		"migrate --db x" + secret:                                              "must start with",
		"migrate --db postgres://" + addr + "/" + password + "@" + addr + "/d": "percent-encode",
	} {
		wantFailure(t, env, line, 2, cause)
	}
	env["PAWL_DB"] = secret
	for _, line := range []string{"--help", "dlt replay --help", "--version", "completion bash --json"} {
		wantFailure(t, env, line, 0, "pawl")
	}
}

func TestAnInterruptExitsWith130(t *testing.T) {
	t.Parallel()
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	terminal := cli.Terminal{Out: io.Discard, Err: io.Discard, Getenv: func(string) string { return "" }}
	testenv.Equal(t, "exit code", cli.Run(ctx, []string{"doctor", "--group", "g", "--brokers", testenv.FakeKafka(t).Addrs[0]}, terminal), 130)
}

func TestBothSCRAMMechanismsLogIn(t *testing.T) {
	t.Parallel()
	for _, mechanism := range []string{"SCRAM-SHA-256", "SCRAM-SHA-512"} {
		broker := testenv.FakeKafka(t, kfake.EnableSASL(), kfake.Superuser(mechanism, "u", password), kfake.SeedTopics(1, "t"))
		env := map[string]string{"PAWL_BROKERS": broker.Addrs[0], "PAWL_SASL": mechanism, "PAWL_SASL_USER": "u", "PAWL_SASL_PASSWORD": password}
		pawlIn(t, env, "dlt list --topic t").want(t, 0, "No dead letters")
	}
}

func secureEnv(w *world, secure *testenv.Secure, account testenv.Account) {
	maps.Copy(w.env, map[string]string{
		"PAWL_BROKERS": secure.Addr, "PAWL_TLS_CA": secure.CAFile, "PAWL_SASL": "plain", "PAWL_SASL_USER": account.User, "PAWL_SASL_PASSWORD": account.Password,
	})
}

func TestTLSAndSASLMistakesAreNamed(t *testing.T) {
	t.Parallel()
	secure, w := testenv.SecureKafka(t), newWorld(t, nil, 1)
	list := "dlt list --topic " + w.Topic
	secureEnv(w, secure, secure.Account)
	w.ok(list, "No dead letters")
	w.env["PAWL_SASL_PASSWORD"] = password
	wantFailure(t, w.env, list, 3, "SASL_AUTHENTICATION_FAILED")
	wantFailure(t, w.env, list+" --tls-ca= --tls", 3, "unknown authority")
	wantFailure(t, w.env, list+" --tls-ca=", 3, "tls")
	wantFailure(t, w.env, list+" --sasl= --sasl-user=", 3, "SASL")
}

func TestAnAccountWithRightsOnlyToItsOwnTopicsIsEnough(t *testing.T) {
	t.Parallel()
	secure, w := testenv.SecureKafka(t), newWorld(t, nil, 1)
	account := secure.Apps[0]
	allow := func(resource *kadm.ACLBuilder) { w.Kafka.Allow(t, account, resource, kadm.OpRead) }
	allow(kadm.NewACLs().Topics(w.Topic))
	allow(kadm.NewACLs().Groups(w.Name))
	secureEnv(w, secure, account)
	m := w.call(w.ConfigAt(secure.Addr, secure.Opts(account)...), func(context.Context, *pawl.Writes, pawl.Message[[]byte]) error { return nil })
	w.produce("good", 3)
	w.AwaitCommitted(w.Topic, 3)

	// The watch outlasts the consumer's next look for its replay topic.
	w.ok("doctor --watch 3s --admin "+m.admin, "No findings", "Dead letters were not checked")
	testenv.Equal(t, "the verdict", m.Status().Verdict, status.OK)
	if shown := w.Logs.String() + m.get(t, "/status.json") + m.get(t, "/metrics"); strings.Contains(shown, ".replay") || strings.Contains(shown, "AUTHORIZATION") {
		t.Errorf("the consumer speaks of its replay topic:\n%s", shown)
	}

	w.pawl("dlt list").want(t, 3, w.Topic+".DLT", "AUTHORIZATION")
	w.Kafka.CreateTopic(t, w.Topic+".DLT", 1)
	w.Kafka.Produce(t, w.letter(0, "k", "failed"))
	allow(kadm.NewACLs().Topics(w.Topic + ".DLT"))
	w.ok("dlt list --group= --topic "+w.Topic, "1 dead letter")
}
