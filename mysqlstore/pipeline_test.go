package mysqlstore

import (
	"database/sql"
	"database/sql/driver"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/pawl/pawl/internal/store"
	"github.com/pawl/pawl/internal/testkit/testenv"
)

// document is the usual way to put a struct in a JSON column.
type document map[string]string

func (d document) Value() (driver.Value, error) { return json.Marshal(map[string]string(d)) }

func newDatabase(t *testing.T) *testenv.Database {
	t.Parallel()
	d := testenv.MySQL(t)
	d.Exec(t, "CREATE TABLE t (id INT PRIMARY KEY, n INT NOT NULL DEFAULT 0, note MEDIUMTEXT, doc JSON, raw BLOB)")
	d.Exec(t, "CREATE TABLE serial (id INT AUTO_INCREMENT PRIMARY KEY, n INT NOT NULL)")
	return d
}

func connect(t *testing.T, db *sql.DB) *conn {
	t.Helper()
	d := &mysqlDriver{dialect: newDialect(), db: db}
	if _, err := (&store.Store{Driver: d}).Open(t.Context(), true); err != nil {
		t.Fatal(err)
	}
	c, err := d.Acquire(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(c.Discard)
	return c.(*conn)
}

func pipelined(t *testing.T, url string) *conn {
	t.Helper()
	db, err := Open(url)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = db.Close() })
	c := connect(t, db)
	if !c.pipelined {
		t.Fatal("Open's connections are not pipelined")
	}
	return c
}

func run(t *testing.T, c *conn, statements ...*store.Statement) {
	t.Helper()
	if failed, err := c.Run(t.Context(), statements, false); err != nil {
		t.Fatalf("statement %d: %v", failed, err)
	}
}

func randomStatements(seed uint64) (statements []*store.Statement) {
	r := rand.New(rand.NewPCG(seed, 0))
	text := func() string {
		parts := []string{"'", `"`, `\`, ";", "?", "-- ", "/*", "*/", "#", "\n", "\x00", "é", "`", "a", "),("}
		return parts[r.IntN(len(parts))] + parts[r.IntN(len(parts))] + parts[r.IntN(len(parts))]
	}
	doc := func() any {
		d := document{"k": text()}
		raw, _ := json.Marshal(d)
		return []any{d, &d, raw, json.RawMessage(raw), string(raw), nil}[r.IntN(6)]
	}
	forms := []func() (string, []any){
		func() (string, []any) {
			return "INSERT INTO t (id, note, doc, raw) VALUES (?, ?, ?, ?) -- a new row?", []any{r.IntN(400), text(), doc(), []byte("\xff" + text())}
		},
		func() (string, []any) {
			return "INSERT INTO t (id, n, note) VALUES (?, ?, ';?''') AS new ON DUPLICATE KEY UPDATE n = t.n * 2 % 1000 + new.n;", []any{r.IntN(4), r.IntN(9)}
		},
		func() (string, []any) {
			return "/* ?; */ UPDATE t SET n = n-? WHERE id < ? # ;", []any{-r.IntN(2), r.IntN(6)}
		},
		func() (string, []any) { return `UPDATE t SET note = CONCAT('\'', ?)`, []any{text()} },
		func() (string, []any) { return "DELETE FROM t WHERE id = ? ; -- gone", []any{r.IntN(4)} },
		func() (string, []any) { return "SELECT id FROM t WHERE n > ?", []any{r.IntN(4)} },
		func() (string, []any) { return "INSERT INTO serial (n) VALUES (?)", []any{r.IntN(99)} },
		func() (string, []any) { return "UPDATE serial SET n = n + 100 WHERE id = LAST_INSERT_ID()", nil },
	}
	for range 1 + r.IntN(8) {
		form, counted := r.IntN(len(forms)), r.IntN(3) == 0
		for range 1 + r.IntN(4) {
			sql, args := forms[form]()
			// On a plain DSN, an upsert counts otherwise, and an UPDATE with \' is not counted.
			statements = append(statements, &store.Statement{SQL: sql, Args: args, Counted: counted && form != 1 && form != 3})
		}
	}
	return statements
}

// outcome runs the seed's statements, describes what they did, and undoes it.
func outcome(t *testing.T, c *conn, seed uint64, exact bool) (failed int, did string) {
	run(t, c, store.Plain("BEGIN")...)
	defer run(t, c, store.Plain("ROLLBACK")...)
	statements := randomStatements(seed)
	failed, err := c.Run(t.Context(), statements, exact)
	if err != nil {
		return failed, err.Error()
	}
	var lines []string
	for i, s := range statements {
		if s.Counted {
			lines = append(lines, fmt.Sprint("statement ", i, " counts ", s.Count))
		}
	}
	for _, query := range []string{"SELECT CONCAT_WS(' ', id, n, HEX(note), doc, HEX(raw)) FROM t ORDER BY id", "SELECT n FROM serial ORDER BY id"} {
		run(t, c, &store.Statement{SQL: query, Each: func(row store.Row) error {
			lines = append(lines, "")
			return row.Scan(&lines[len(lines)-1])
		}})
	}
	return store.Unknown, strings.Join(lines, "\n")
}

func TestJoinedMeansTheSameAsOneByOne(t *testing.T) {
	d := newDatabase(t)
	oneByOne, joined := connect(t, testenv.Open(t, d.URL)), pipelined(t, d.URL)
	for seed := range uint64(100) {
		wantFailed, want := outcome(t, oneByOne, seed, true)
		for _, exact := range []bool{false, true} {
			failed, got := outcome(t, joined, seed, exact)
			if got != want || failed != wantFailed && (exact || failed != store.Unknown) {
				t.Fatalf("seed %d, exact %v: statement %d and\n%s\nwant %d and\n%s", seed, exact, failed, got, wantFailed, want)
			}
		}
	}
}

func TestTheEndOfATransactionTravelsWithTheRestoring(t *testing.T) {
	c := conn{abilities: &abilities{pipelined: true, packetBytes: 1 << 20}, looksBack: new(atomic.Bool)}
	for _, verb := range []string{"COMMIT", "ROLLBACK"} {
		steps, _, _, err := c.plan(append(store.Plain(verb), dialect{}.Restore([]int64{1})...))
		if n := c.packetLength(steps); err != nil || n != len(steps) {
			t.Errorf("%s: the first packet has %d of %d statements (%v)", verb, n, len(steps), err)
		}
	}
}

func TestBatchOverThePacketLimitIsSplit(t *testing.T) {
	d := newDatabase(t)
	c := pipelined(t, d.URL+"?maxAllowedPacket=65536")
	// Escaping doubles these, and the last is too large even by itself.
	sizes := append(slices.Repeat([]int{10_000}, 20), 40_000)
	for _, exact := range []bool{false, true} {
		var statements []*store.Statement
		for id, size := range sizes {
			statements = append(statements, &store.Statement{SQL: "REPLACE INTO t (id, note) VALUES (?, ?)", Args: []any{id, strings.Repeat("'", size)}})
		}
		if failed, err := c.Run(t.Context(), statements, exact); err != nil {
			t.Fatalf("statement %d: %v", failed, err)
		}
	}
	if got := d.Int(t, "SELECT SUM(LENGTH(note)) FROM t"); got != 240_000 {
		t.Errorf("%d bytes arrived", got)
	}
}

func TestArgumentsAreCountedForEachStatement(t *testing.T) {
	c := pipelined(t, newDatabase(t).URL)
	// Together, these have as many arguments as placeholders.
	statements := []*store.Statement{{SQL: "DO 1"}, {SQL: "DO ?, ?", Args: []any{1}}, {SQL: "DO ?", Args: []any{2, 3}}}
	if failed, err := c.Run(t.Context(), statements, false); failed != 1 || err == nil {
		t.Errorf("statement %d: %v", failed, err)
	}
}

func TestUnsafeSessionsAreRefused(t *testing.T) {
	d := newDatabase(t)
	for _, setting := range []string{"autocommit=0", "transaction_isolation='READ-UNCOMMITTED'"} {
		tables := store.Store{Driver: &mysqlDriver{dialect: newDialect(), db: testenv.Open(t, d.URL+"?"+setting)}}
		if _, err := tables.Open(t.Context(), true); !tables.IsFatal(err) {
			t.Errorf("with %s, Open returned %v", setting, err)
		}
	}
}
