// Package tool tests the pawl command against running groups.
package tool

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"net/http/httptest"
	"os"
	"os/exec"
	"os/signal"
	"reflect"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/deadletter"
	"github.com/pawl/pawl/internal/testkit/rig"
	"github.com/pawl/pawl/internal/testkit/testenv"
	"github.com/pawl/pawl/internal/tool/cli"
	"github.com/pawl/pawl/internal/tool/connect"
	"github.com/pawl/pawl/pawladmin"
)

const roleVariable = "TOOL_TEST_ROLE"

// TestMain also serves as the processes that tests kill.
func TestMain(m *testing.M) {
	switch os.Getenv(roleVariable) {
	case "tool":
		os.Exit(cli.Run(context.Background(), os.Args[1:], cli.Terminal{In: os.Stdin, Out: os.Stdout, Err: os.Stderr, Getenv: os.Getenv}))
	case "consumer":
		fmt.Fprintln(os.Stderr, consumeSlowly())
		os.Exit(1)
	}
	rig.Main(m)
}

func consumeSlowly() error {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	db, err := connect.OpenDatabase(os.Getenv("PAWL_DB"))
	if err != nil {
		return err
	}
	consumer, err := pawl.New(db.Store, pawl.Config{
		Brokers: strings.Split(os.Getenv("PAWL_BROKERS"), ","), Group: os.Getenv("PAWL_GROUP"),
		Kafka: []kgo.Opt{kgo.SessionTimeout(3 * time.Second), kgo.HeartbeatInterval(250 * time.Millisecond)},
	})
	if err != nil {
		return err
	}
	pawl.Apply(consumer, os.Args[1], func(_ context.Context, tx *pawl.Tx[*sql.Tx], m pawl.Message[[]byte]) error {
		tx.Queue(os.Args[2], string(m.Key), string(m.Value))
		return nil
	}, pawl.Options[[]byte]{Rate: 50})
	return consumer.Run(ctx)
}

// world is a group whose handler writes a row for each record. It fails for good
// on values that start with "bad", and is retried for ever on those that start
// with "retry", until it is fixed.
type world struct {
	*rig.World[[]byte]
	env      map[string]string
	protocol []kgo.Opt
	fixed    atomic.Bool
	failures atomic.Int64
}

func newWorld(t *testing.T, db *testenv.Database, partitions int) *world {
	t.Helper()
	w := &world{World: rig.NewWorld[[]byte](t, testenv.Kafka(t), db, partitions)}
	w.env = w.Env()
	if db != nil {
		db.Exec(t, "CREATE TABLE applied (k VARCHAR(64), v VARCHAR(64))")
	}
	return w
}

// onEveryStore also covers both group protocols.
func onEveryStore(t *testing.T, partitions int, test func(*testing.T, *world)) {
	rig.EachDatabase(t, func(t *testing.T, db *testenv.Database) {
		w := newWorld(t, db, partitions)
		if db.Kind == "postgres" {
			w.protocol = []kgo.Opt{kgo.ServerSideBalancer()}
		}
		test(t, w)
	})
}

func (w *world) insert() string { return w.DB.Rebind("INSERT INTO applied (k, v) VALUES (?, ?)") }

func (w *world) judge(m pawl.Message[[]byte]) error {
	switch value := string(m.Value); {
	case w.fixed.Load():
	case strings.HasPrefix(value, "bad"):
		return pawl.Permanent(errors.New("no such customer"))
	case strings.HasPrefix(value, "retry"):
		w.failures.Add(1)
		return errors.New("not yet")
	}
	return nil
}

var forever = pawl.Options[[]byte]{Retry: pawl.Retry{Attempts: pawl.Forever, Delay: 50 * time.Millisecond}}

// member also serves its status, at the URL admin.
type member struct {
	*rig.Member
	admin string
}

func (w *world) serve(m *rig.Member) member {
	server := httptest.NewServer(pawladmin.Handler(m))
	w.T.Cleanup(server.Close)
	return member{m, server.URL}
}

func (w *world) start() member {
	return w.serve(w.StartWith(rig.Apply, w.Config(w.protocol...), func(_ context.Context, tx *pawl.Writes, m pawl.Message[[]byte]) error {
		tx.Queue(w.insert(), string(m.Key), string(m.Value))
		return w.judge(m)
	}, forever))
}

// call starts a member without a store.
func (w *world) call(config pawl.Config, handle rig.Handler[[]byte], options ...pawl.Options[[]byte]) member {
	return w.serve(w.StartWith(rig.CallWithoutStore, config, handle, options...))
}

func (w *world) produce(prefix string, count int) {
	w.T.Helper()
	var records []*kgo.Record
	for i := range count {
		records = append(records, w.Record(fmt.Sprint("key-", i%50), fmt.Sprint(prefix, "-", i)))
	}
	w.Kafka.Produce(w.T, records...)
}

func (w *world) awaitApplied(count int64) {
	w.T.Helper()
	w.AwaitAtLeast("applied", count)
	testenv.Equal(w.T, "rows", w.Rows("applied"), count)
}

// awaitLetters waits until the group's dead letters are in exactly these states.
func (w *world) awaitLetters(want map[string]int) {
	w.T.Helper()
	w.Until(fmt.Sprint("dead letters ", want), func() bool {
		got := map[string]int{}
		for _, l := range lines[struct{ State string }](w.T, w.ok("dlt list --state all --json")) {
			got[l.State]++
		}
		time.Sleep(100 * time.Millisecond) // Each look opens several connections.
		return reflect.DeepEqual(got, want)
	})
}

// letter returns a dead letter of the group, as a consumer would write it.
func (w *world) letter(offset int64, key, cause string) *kgo.Record {
	origin := deadletter.Origin{Group: w.Name, Topic: w.Topic, Offset: offset, Timestamp: time.Now(), ErrorType: "error", Error: cause}
	return &kgo.Record{Topic: w.Topic + ".DLT", Key: []byte(key), Value: fmt.Append(nil, "letter-", offset), Headers: deadletter.Headers(nil, origin, false)}
}

type result struct {
	code     int
	out, err string
}

func (r result) String() string { return fmt.Sprintf("exit %d\n%s%s", r.code, r.err, r.out) }

// pawlIn runs the words of line and then the extra arguments. The one answer that
// a question gets is the variable ANSWER.
func pawlIn(t testing.TB, env map[string]string, line string, extra ...string) result {
	var out, err strings.Builder
	code := cli.Run(t.Context(), append(strings.Fields(line), extra...),
		cli.Terminal{In: strings.NewReader(env["ANSWER"]), Out: &out, Err: &err, Getenv: func(name string) string { return env[name] }})
	r := result{code, out.String(), err.String()}
	if !strings.Contains(line, "--json") {
		t.Logf("pawl %s: %.3000s", line, r)
	}
	return r
}

// want fails unless the command exits with code, and prints each of the texts.
func (r result) want(t testing.TB, code int, texts ...string) result {
	t.Helper()
	for _, text := range append(texts, "") {
		if r.code != code || !strings.Contains(r.out+r.err, text) {
			t.Fatalf("want exit %d and %q, got %.3000s", code, text, r)
		}
	}
	return r
}

func (w *world) pawl(line string, extra ...string) result { return pawlIn(w.T, w.env, line, extra...) }

func (w *world) ok(line string, texts ...string) result {
	w.T.Helper()
	return w.pawl(line).want(w.T, 0, texts...)
}

func (w *world) command(program string, args ...string) *exec.Cmd {
	command := exec.CommandContext(w.T.Context(), program, args...)
	command.Stderr = w.Logs
	for name, value := range w.env {
		command.Env = append(command.Env, name+"="+value)
	}
	return command
}

// spawn starts this program in a role, and returns the function that kills it.
func (w *world) spawn(role string, args ...string) (kill func()) {
	w.T.Helper()
	command := w.command(os.Args[0], args...)
	command.Env = append(command.Env, roleVariable+"="+role)
	testenv.Check(w.T, command.Start())
	kill = func() {
		_ = command.Process.Kill()
		_ = command.Wait()
	}
	w.T.Cleanup(kill)
	return kill
}

func lines[T any](t testing.TB, r result) (values []T) {
	t.Helper()
	for line := range strings.Lines(r.out) {
		var value T
		testenv.Check(t, json.Unmarshal([]byte(line), &value))
		values = append(values, value)
	}
	return values
}
