// Package pipelines tests pawl run, check and try through the command line.
package pipelines

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/testkit/rig"
	"github.com/pawl/pawl/internal/testkit/testenv"
	"github.com/pawl/pawl/internal/tool/cli"
	"github.com/pawl/pawl/status"
)

const (
	examples    = "../../../examples/pipelines/"
	secret      = "hunter2"
	traceparent = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"
)

func TestMain(m *testing.M) { rig.Main(m) }

// world is one `pawl run`, with topics of its own.
type world struct {
	*rig.World[[]byte]
	output string
	env    map[string]string
	admin  string
}

func newWorld(t *testing.T, d *testenv.Database) *world {
	w := &world{World: rig.NewWorld[[]byte](t, testenv.Kafka(t), d, 1)}
	w.output, w.env = w.Kafka.Topic(t, 1), w.Env()
	w.env["OUTPUT"], w.env["SECRET"] = w.output, secret
	return w
}

func write(t testing.TB, text string) string {
	path := filepath.Join(t.TempDir(), "file")
	testenv.Check(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

// run starts a pipeline whose one topic has these lines.
func (w *world) run(lines ...string) {
	head := "brokers: ${PAWL_BROKERS}\ngroup: ${PAWL_GROUP}\n"
	if w.DB != nil {
		head += "database: ${PAWL_DB}\n"
	}
	w.runFile(head + "topics:\n  " + w.Topic + ":\n    " + strings.Join(lines, "\n    "))
}

func (w *world) runExample(name string) {
	text, err := os.ReadFile(examples + name)
	w.Must(err)
	w.runFile(strings.NewReplacer("order-event", w.Topic, "order-applied", w.output).Replace(string(text)))
}

func (w *world) runFile(text string) {
	path := write(w.T, text+"\nadmin: 0\n")
	rig.Start(w.T, func(ctx context.Context) error {
		terminal := cli.Terminal{Out: w.Logs, Err: w.Logs, Getenv: func(name string) string { return w.env[name] }}
		if code := cli.Run(ctx, []string{"run", path}, terminal); code != 0 {
			return fmt.Errorf("exit code %d", code)
		}
		return nil
	})
	w.Until("the admin address, on loopback", func() bool {
		w.admin = regexp.MustCompile(`http://127\.0\.0\.1:\d+`).FindString(w.Logs.String())
		return w.admin != "" || w.T.Failed()
	})
}

func (w *world) status() status.Topic {
	response, err := http.Get(w.admin + "/status.json")
	w.Must(err)
	defer response.Body.Close()
	var s status.Consumer
	w.Must(json.NewDecoder(response.Body).Decode(&s))
	return s.Topic(w.Topic)
}

func (w *world) send(key, value string, headers ...pawl.Header) {
	r := w.Record(key, value)
	r.Headers = headers
	w.Kafka.Produce(w.T, r)
}

func (w *world) sendTombstone(key string) {
	w.Kafka.Produce(w.T, &kgo.Record{Topic: w.Topic, Key: []byte(key)})
}

// finish waits for all that was sent, and checks the keys of the dead letters.
// It returns their errors.
func (w *world) finish(deadKeys ...string) (causes string) {
	w.T.Helper()
	sent := int64(len(w.Kafka.ReadAll(w.T, w.Topic)))
	w.Until("the records to be done", func() bool { return w.Committed()[0].At == sent })
	var keys []string
	for _, r := range w.AwaitDeadLetters(int(w.status().Counts.DeadLetters)) {
		keys, causes = append(keys, string(r.Key)), causes+rig.Origin(r).Error+"\n"
	}
	same(w.T, keys, deadKeys...)
	if strings.Contains(w.Logs.String()+causes, secret) {
		w.T.Errorf("the secret is in the log or a dead letter: %s", causes)
	}
	return causes
}

func same(t testing.TB, got []string, want ...string) {
	t.Helper()
	if !slices.Equal(slices.Sorted(slices.Values(got)), slices.Sorted(slices.Values(want))) {
		t.Errorf("got  %q\nwant %q", got, want)
	}
}

func holds(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%q is not in:\n%s", part, text)
		}
	}
}
