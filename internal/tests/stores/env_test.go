package stores_test

import (
	"context"
	"net/url"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/testkit/rig"
	"github.com/pawl/pawl/internal/testkit/testenv"
)

// env is a database with pawl's schema and the suite's tables. Tests share it,
// and keep apart by the column run.
type env struct {
	kind
	*testenv.Database
	kafka *testenv.Broker
	// url is that of an account with only SELECT, INSERT, UPDATE and DELETE.
	url string
	run string
}

// private returns an env on a new database.
func (e *env) private(t *testing.T) *env {
	d := e.create(t)
	if err := e.open(t, d, d.URL, 1).tables.Migrate(t.Context()); err != nil {
		t.Fatal(err)
	}
	deferred := " REFERENCES parents (id) DEFERRABLE INITIALLY DEFERRED"
	if d.Kind == "mysql" {
		deferred = ""
	}
	d.Exec(t, "CREATE TABLE parents (id INT PRIMARY KEY)")
	d.Exec(t, "CREATE TABLE effects (run VARCHAR(40) NOT NULL, n INT NOT NULL CHECK (n >= 0), parent INT"+deferred+")")
	d.Exec(t, "CREATE TABLE orders (run VARCHAR(40), id INT, status VARCHAR(40), version INT NOT NULL, total INT NOT NULL, PRIMARY KEY (run, id))")
	own := &env{kind: e.kind, Database: d, kafka: e.kafka, url: d.URL, run: testenv.Name("run")}
	if d.Kind != "sqlite" {
		own.url = d.DMLUser(t)
	}
	return own
}

// fresh returns an env whose rows no other test touches. SQLite has one lock
// for a whole file, so it cannot be shared.
func (e *env) fresh(t *testing.T) *env {
	if e.name == "sqlite" {
		return e.private(t)
	}
	own := *e
	own.run = testenv.Name("run")
	return &own
}

// each runs f in a parallel subtest for every case.
func each[C any](t *testing.T, e *env, cases map[string]C, f func(*testing.T, *env, C)) {
	for name, c := range cases {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f(t, e.fresh(t), c)
		})
	}
}

func (e *env) pool(t *testing.T, size int) *pool { return e.open(t, e.Database, e.url, size) }

func (e *env) changeURL(t *testing.T, change func(*url.URL)) string {
	u, err := url.Parse(e.url)
	if err != nil {
		t.Fatal(err)
	}
	change(u)
	return u.String()
}

func (e *env) poolVia(t *testing.T, addr string) *pool {
	return e.open(t, e.Database, e.changeURL(t, func(u *url.URL) { u.Host = addr }), 4)
}

func (e *env) insertSQL() string { return e.Rebind("INSERT INTO effects (run, n) VALUES (?, ?)") }

// insert queues the effect of record n. The table has no key, so a repeat shows.
func (e *env) insert(tx *tx, n int) { tx.Queue(e.insertSQL(), e.run, n) }

// wantEffects checks that each of the records below n, but those left out, took effect once.
func (e *env) wantEffects(t *testing.T, n int, leftOut ...int) {
	t.Helper()
	var want []string
	for i := range n {
		if !slices.Contains(leftOut, i) {
			want = append(want, strconv.Itoa(i))
		}
	}
	if got := e.Strings(t, "SELECT n FROM effects WHERE run = ? ORDER BY n", e.run); !slices.Equal(got, want) {
		t.Errorf("effects are %v, want %v", got, want)
	}
}

func (e *env) createOrders(t *testing.T, n int) {
	for id := range n {
		e.Exec(t, "INSERT INTO orders (run, id, status, version, total) VALUES (?, ?, 'created', 0, 0)", e.run, id)
	}
}

func (e *env) addSQL() string {
	return e.Rebind("UPDATE orders SET total = total + 1 WHERE run = ? AND id = ?")
}

func (e *env) total(t *testing.T, id int) int64 {
	return e.Int(t, "SELECT total FROM orders WHERE run = ? AND id = ?", e.run, id)
}

func (e *env) forUpdate() string {
	if e.Kind == "sqlite" {
		return ""
	}
	return " FOR UPDATE"
}

type (
	message = pawl.Message[int]
	options = pawl.Options[int]
	handler = func(context.Context, *tx, message) error
)

// job is a consumer of numbered records. Unless a test says otherwise, the first
// attempt that a record spends dead-letters it.
type job struct {
	*rig.World[int]
	config     pawl.Config
	options    options
	apply      handler
	applyBatch func(context.Context, *tx, []message) error

	// Member is set by start.
	*rig.Member
	runs rig.Journal
}

func (e *env) job(t *testing.T, apply handler) *job {
	j := &job{World: rig.NewWorld[int](t, e.kafka, e.Database, 1), apply: apply}
	j.config = j.Config()
	j.config.SkipRelay, j.config.Grace = true, time.Second
	j.options = options{Retry: pawl.Retry{Attempts: 1, Delay: 10 * time.Millisecond}, BreakAfter: pawl.Never}
	return j
}

func (e *env) insertingJob(t *testing.T) *job {
	return e.job(t, func(_ context.Context, tx *tx, m message) error {
		e.insert(tx, m.Value)
		return nil
	})
}

// produce adds n records, each under a key of its own.
func (j *job) produce(n int) *job { return j.produceKeyed(n, strconv.Itoa) }

func (j *job) produceKeyed(n int, key func(int) string) *job {
	records, numbers := j.Numbered(0, n)
	for i, r := range records {
		r.Key = []byte(key(numbers[i]))
	}
	j.Kafka.Produce(j.T, records...)
	return j
}

func (j *job) start(p *pool) *job {
	j.Member = j.Run(p.consumer(j))
	return j
}

// finish waits until every record is done, and checks that the given ones, and
// no others, spent attempts.
func (j *job) finish(dead ...int) {
	j.T.Helper()
	j.Until("every record is done", j.isDone)
	testenv.Equal(j.T, "dead letters", j.Counts().DeadLetters, int64(len(dead)))
	attempts := map[int]int{}
	for _, r := range j.runs.All() {
		attempts[r.Value] = max(attempts[r.Value], r.Attempt)
	}
	for n, got := range attempts {
		want := 1
		if slices.Contains(dead, n) {
			want = j.options.Retry.Attempts
		}
		if got != want {
			j.T.Errorf("record %d reached attempt %d, want %d", n, got, want)
		}
	}
}

func (j *job) isDone() bool { return j.Counts().Handled+j.Counts().DeadLetters >= int64(j.Produced) }

func must[T any](value T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		testenv.Check(t, err)
		return value
	}
}
