// Package batches_test holds pawl to G9: a batch leaves the tables, published
// records and dead letters that its records would leave if each ran in its own
// transaction, one after another.
package batches_test

import (
	"context"
	"database/sql"
	"flag"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/testkit/rig"
	"github.com/pawl/pawl/internal/testkit/testenv"
	"github.com/pawl/pawl/mysqlstore"
)

var batchRecords = flag.Int("batch-records", 0, "Options.BatchRecords; with 1 nothing is shared, so a failure is the test's own")

func TestMain(m *testing.M) { rig.Main(m) }

// driver is one way to reach one kind of database.
type driver struct {
	name    string
	create  func(testing.TB) *testenv.Database
	connect func(w *world, h handler) consumer
}

var (
	postgres = driver{"postgres", testenv.Postgres, func(w *world, h handler) consumer {
		store, _ := rig.PgxStore(w.t, w.db.URL)
		return newConsumer(w, store, onPgx, h)
	}}
	postgresSQL = driver{"postgres-sql", testenv.Postgres, connectSQL}
	mysql       = driver{"mysql", testenv.MySQL, connectSQL}
	mysqlPlain  = driver{"mysql-plain", testenv.MySQL, func(w *world, h handler) consumer {
		return newConsumer(w, mysqlstore.New(testenv.Open(w.t, w.db.URL)), onSQL, h)
	}}
	sqlite = driver{"sqlite", func(t testing.TB) *testenv.Database {
		db := testenv.SQLite(t)
		db.URL += "?_pragma=foreign_keys(1)"
		return db
	}, connectSQL}

	everyDatabase = []driver{postgres, mysql, sqlite}
	servers       = []driver{postgres, mysql}
)

func connectSQL(w *world, h handler) consumer {
	store, _ := rig.SQLStore(w.t, w.db, w.db.URL)
	return newConsumer[*sql.Tx](w, store, onSQL, h)
}

// consumer is a pawl.Consumer of any store.
type consumer interface {
	Run(context.Context) error
	Counts(topic string) pawl.Counts
	Pause(topic string) error
	Resume(topic string) error
}

// world is an empty database and a topic of one partition. A record's value is
// its number, which is also its offset.
type world struct {
	t       *testing.T
	driver  driver
	form    form
	db      *testenv.Database
	group   *rig.Group
	options pawl.Options[int]
	// key names a record's key. By default each has its own.
	key func(n int) string

	consumer consumer
	produced int
}

const outputTopic = "output"

// each runs test in a parallel subtest for every driver and form.
func each(t *testing.T, drivers []driver, forms []form, test func(*testing.T, *world)) {
	t.Parallel()
	for _, d := range drivers {
		for _, f := range forms {
			t.Run(d.name+"/"+string(f), func(t *testing.T) {
				t.Parallel()
				test(t, newWorld(t, d, f))
			})
		}
	}
}

func newWorld(t *testing.T, d driver, f form) *world {
	w := &world{t: t, driver: d, form: f, db: d.create(t), key: strconv.Itoa}
	w.group = rig.NewGroup(t, testenv.FakeKafka(t), 1)
	w.group.Kafka.CreateTopic(t, outputTopic, 1)
	w.group.Kafka.CreateTopic(t, w.deadLetterTopic(), 1)
	// A retry would hide a failure that a neighbour has caused.
	w.options = pawl.Options[int]{Retry: pawl.Retry{Attempts: 1}, BreakAfter: pawl.Never, BatchRecords: *batchRecords}
	return w
}

func (w *world) deadLetterTopic() string { return w.group.Topic + ".DLT" }

func (w *world) exec(statements ...string) {
	w.t.Helper()
	for _, s := range statements {
		w.db.Exec(w.t, s)
	}
}

// run has h handle n records, and waits until they are done.
func (w *world) run(n int, h handler) {
	w.t.Helper()
	w.produce(n)
	w.start(h)
	w.awaitDone(n)
}

func (w *world) start(h handler) {
	w.consumer = w.driver.connect(w, h)
	rig.Start(w.t, w.consumer.Run)
}

func (w *world) produce(n int) {
	records := make([]*kgo.Record, n)
	for i := range records {
		records[i] = w.group.Record(w.key(w.produced), strconv.Itoa(w.produced))
		w.produced++
	}
	w.group.Kafka.Produce(w.t, records...)
}

// produceTogether is produce for a running consumer, which would otherwise take
// the first records before the last are there.
func (w *world) produceTogether(n int) {
	testenv.Check(w.t, w.consumer.Pause(w.group.Topic))
	w.produce(n)
	testenv.Check(w.t, w.consumer.Resume(w.group.Topic))
}

func (w *world) counts() pawl.Counts { return w.consumer.Counts(w.group.Topic) }

func (w *world) done() int {
	counts := w.counts()
	return int(counts.Handled + counts.Duplicates + counts.DeadLetters)
}

func (w *world) awaitDone(n int) {
	w.t.Helper()
	testenv.Eventually(w.t, fmt.Sprint(n, " records to be done"), func() bool { return w.done() >= n })
}

// sent returns all that the committed transactions have published to a topic.
func (w *world) sent(topic string) []*kgo.Record {
	w.t.Helper()
	testenv.Eventually(w.t, "the outbox to empty", func() bool { return w.db.Int(w.t, "SELECT COUNT(*) FROM pawl_outbox") == 0 })
	// The outbox sends at least once.
	seen := map[string]bool{}
	return slices.DeleteFunc(w.group.Kafka.ReadAll(w.t, topic), func(r *kgo.Record) bool {
		id := (&pawl.Record{Headers: r.Headers}).ID()
		again := id != "" && seen[id]
		seen[id] = true
		return again
	})
}

// deadLetter is a record's number and why it failed.
type deadLetter struct {
	record int
	cause  string
}

func (w *world) deadLetters() (letters []deadLetter) {
	w.t.Helper()
	for _, r := range w.sent(w.deadLetterTopic()) {
		origin, _ := (&pawl.Record{Headers: r.Headers}).Origin()
		letters = append(letters, deadLetter{int(origin.Offset), origin.Error})
	}
	return letters
}

// wantDead checks that exactly these records were dead-lettered.
func (w *world) wantDead(want ...int) {
	w.t.Helper()
	if len(want) == 0 && w.counts().DeadLetters == 0 {
		return
	}
	var got []int
	letters := w.deadLetters()
	for _, letter := range letters {
		got = append(got, letter.record)
	}
	slices.Sort(got)
	if !slices.Equal(got, want) {
		w.t.Errorf("dead letters are %v, want %v; the first: %v", got, want, letters[:min(3, len(letters))])
	}
}

func (w *world) wantInt(query string, want int) {
	w.t.Helper()
	testenv.Equal(w.t, query, int(w.db.Int(w.t, query)), want)
}

// wantEach checks the one column of a query that has a row for every record.
func (w *world) wantEach(query string, want func(n int) string) {
	w.t.Helper()
	var values []string
	for n := range w.produced {
		values = append(values, want(n))
	}
	testenv.Equal(w.t, query, w.db.Strings(w.t, query), values)
}

// createAccounts makes accounts 0 to n-1.
func (w *world) createAccounts(n, balance int) {
	w.exec("CREATE TABLE accounts (id INT PRIMARY KEY, balance BIGINT NOT NULL)")
	rows := make([]string, n)
	for id := range rows {
		rows[id] = fmt.Sprintf("(%d, %d)", id, balance)
	}
	w.exec("INSERT INTO accounts VALUES " + strings.Join(rows, ", "))
}

// forUpdate makes a read a locking one. SQLite has no such clause, and needs none.
func forUpdate(kind string) string {
	if kind == "sqlite" {
		return ""
	}
	return " FOR UPDATE"
}

// numbers returns those below n for which keep is true.
func numbers(n int, keep func(int) bool) (kept []int) {
	for i := range n {
		if keep(i) {
			kept = append(kept, i)
		}
	}
	return kept
}
