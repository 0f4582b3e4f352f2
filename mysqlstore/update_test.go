package mysqlstore

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/pawl/pawl/internal/store"
	"github.com/pawl/pawl/internal/testkit/testenv"
)

// keyColumns have keys that their collations take for equal, and keys of the wrong type.
var keyColumns = map[string]func(r *rand.Rand) any{
	"BIGINT": func(r *rand.Rand) any {
		n := r.IntN(40)
		return []any{n, n, int64(n), n, n, n, n, fmt.Sprint("0", n), -n, int64(1<<53 + n%2)}[r.IntN(10)]
	},
	"VARCHAR(20)":                          textKey,
	"VARCHAR(20) COLLATE utf8mb4_bin":      textKey,
	"VARCHAR(20) COLLATE utf8mb4_roman_ci": textKey,
	"CHAR(20) CHARSET latin1":              textKey,
	"VARBINARY(20)":                        func(r *rand.Rand) any { return fmt.Append([]byte{0xff}, textKey(r)) },
}

func textKey(r *rand.Rand) any {
	return fmt.Sprintf([]string{"i-%d", "i-%d", "i-%d", "i-%d", "i-%d", "I-%d", "j-%d", "i-%d ", "í-%d"}[r.IntN(9)], r.IntN(30))
}

func randomUpdates(seed uint64, key func(*rand.Rand) any) (statements []*store.Statement) {
	r := rand.New(rand.NewPCG(seed, 0))
	// Most runs have one type for each argument, and some have several.
	mixed := r.IntN(3) == 0
	usually := func(usual any, others ...any) any {
		if mixed && r.IntN(4) == 0 {
			return others[r.IntN(len(others))]
		}
		return usual
	}
	note := func() any { return usually(fmt.Sprint("'?", r.IntN(3)), nil, 7, 1.5, true, []byte("b")) }
	amount := func() any { return usually(int64(1<<53+r.IntN(99)), -1, "3", 0.5, nil) }
	forms := []func() (string, []any){
		func() (string, []any) {
			return "UPDATE t SET note = ?, n = n + ?, runs = runs * 2 % 1000 + 1 WHERE k = ?", []any{note(), amount()}
		},
		func() (string, []any) {
			return "update `t` set n = ? /* ? */, `note` = CONCAT(n, '!'), at = ? -- so\n where `k` = ?;", []any{amount(), time.Unix(r.Int64N(1e9), 0)}
		},
		func() (string, []any) { return "UPDATE t SET runs=runs+1 WHERE k=?", nil },
		func() (string, []any) { return "UPDATE t SET note = ?, n=n-? WHERE k = ?", []any{"same", 1} },
		func() (string, []any) {
			return "UPDATE t SET k = ?, runs = runs + ? WHERE k = ?", []any{key(r), r.IntN(9)}
		},
		func() (string, []any) {
			return "UPDATE t SET runs = (SELECT total FROM (SELECT SUM(runs) % 97 + 1 AS total FROM t) so_far) WHERE k = ?", nil
		},
	}
	for range 2 {
		form := forms[r.IntN(len(forms))]
		for range minUpdateRun + r.IntN(40) {
			sql, args := form()
			statements = append(statements, &store.Statement{SQL: sql, Args: append(args, key(r))})
		}
	}
	return statements
}

func updates(t *testing.T, c conn) (n int) {
	t.Helper()
	if err := c.SQL.QueryRowContext(t.Context(), "SHOW SESSION STATUS LIKE 'Com_update'").Scan(new(string), &n); err != nil {
		t.Fatal(err)
	}
	return n
}

func TestMergedUpdatesMeanTheSameAsOneByOne(t *testing.T) {
	for column, key := range keyColumns {
		t.Run(column, func(t *testing.T) {
			t.Parallel()
			d := testenv.MySQL(t)
			d.Exec(t, "CREATE TABLE t (id INT PRIMARY KEY, k "+column+", n DECIMAL(40,2) DEFAULT 0, runs INT DEFAULT 0, note TEXT, at DATETIME, KEY (k))")
			// The trigger shows the order in which the keys' rows change.
			d.Exec(t, "CREATE TABLE audit (id INT AUTO_INCREMENT PRIMARY KEY, k "+column+")")
			d.Exec(t, "CREATE TRIGGER audited AFTER UPDATE ON t FOR EACH ROW INSERT INTO audit (k) VALUES (OLD.k)")
			r := rand.New(rand.NewPCG(1, 1))
			for id := range 50 {
				d.Exec(t, "INSERT INTO t (id, k) VALUES (?, ?)", id, key(r))
			}
			c := pipelined(t, d.URL)
			outcome := func(seed uint64, exact bool) (did string, sent int) {
				run(t, c, store.Plain("BEGIN")...)
				defer run(t, c, store.Plain("ROLLBACK")...)
				before := updates(t, c)
				if _, err := c.Run(t.Context(), randomUpdates(seed, key), exact); err != nil {
					t.Fatalf("seed %d, exact %v: %v", seed, exact, err)
				}
				var lines strings.Builder
				for _, query := range []string{
					"SELECT CONCAT_WS(' ', id, HEX(k), n, runs, HEX(note), at) FROM t ORDER BY id",
					// Rows that share a key change in no promised order.
					"SELECT COALESCE((SELECT MIN(id) FROM t WHERE t.k = audit.k), -1) FROM audit ORDER BY audit.id",
				} {
					run(t, c, &store.Statement{SQL: query, Each: func(row store.Row) error {
						var line string
						err := row.Scan(&line)
						lines.WriteString(line + "\n")
						return err
					}})
				}
				return lines.String(), updates(t, c) - before
			}
			saved := 0
			for seed := range uint64(25) {
				want, oneByOne := outcome(seed, true)
				got, merged := outcome(seed, false)
				if saved += oneByOne - merged; got != want {
					t.Fatalf("seed %d gave\n%s\nwant\n%s", seed, got, want)
				}
			}
			// This collation takes i for j, so none of its keys can be trusted.
			if (saved == 0) != strings.Contains(column, "roman") {
				t.Errorf("merging saved %d statements", saved)
			}
		})
	}
}
