package mysqlstore

import (
	"embed"
	"fmt"
	"io/fs"
	"strings"
	"time"

	"github.com/pawl/pawl/internal/sqltext"
	"github.com/pawl/pawl/internal/store"
)

//go:embed migrations
var migrations embed.FS

type dialect struct{ store.Standard }

// The clock avoids UNIX_TIMESTAMP(NOW(3)), which is ambiguous for an hour a
// year in a time zone with summer time.
func newDialect() dialect {
	return dialect{store.Standard{Clock: "(UNIX_TIMESTAMP()*1000+MICROSECOND(NOW(3)) DIV 1000)", Syntax: sqltext.MySQL}}
}

func (dialect) Name() string      { return "MySQL" }
func (dialect) Migrations() fs.FS { return migrations }
func (dialect) NoWait() string    { return " FOR UPDATE NOWAIT" }

func (dialect) MigrationLock() (lock, unlock []string) {
	return []string{"DO GET_LOCK(CONCAT('pawl:migrate:', CRC32(DATABASE())), -1)"},
		[]string{"COMMIT", "DO RELEASE_LOCK(CONCAT('pawl:migrate:', CRC32(DATABASE())))"}
}

func (dialect) OnConflict(key, assignment string) string {
	if assignment == "" {
		column, _, _ := strings.Cut(key, ",")
		assignment = column + " = " + column
	}
	return " ON DUPLICATE KEY UPDATE " + assignment
}

// DeleteByKey forces the index, because MySQL scans a small table instead, and
// then waits for rows that other transactions have not yet committed.
func (dialect) DeleteByKey(table string) string {
	return "DELETE " + table + " FROM " + table + " FORCE INDEX (PRIMARY)"
}

// UpdateByKey forces the index for the same reason.
func (dialect) UpdateByKey(table string) string { return "UPDATE " + table + " FORCE INDEX (PRIMARY)" }

func forEachMark(call, operator string, marks []int64) string {
	calls := make([]string, len(marks))
	for i, mark := range marks {
		calls[i] = fmt.Sprintf(call, fmt.Sprintf("'pawl:%x'", mark))
	}
	return strings.Join(calls, operator)
}

// Opening turns autocommit off instead of sending BEGIN: after a deadlock has
// rolled the transaction back, later statements would commit one by one.
func (d dialect) Opening(marks []int64, limits store.Limits) ([]*store.Statement, store.Sharing) {
	opening := store.Plain(
		// One limit is for row locks, and the other for tables, as during an ALTER.
		fmt.Sprintf("SET @pawl_row_wait = @@innodb_lock_wait_timeout, @pawl_table_wait = @@lock_wait_timeout, "+
			"innodb_lock_wait_timeout = %[1]d, lock_wait_timeout = %[1]d, autocommit = 0, @pawl_now = %s", max(1, limits.LockWait/time.Second), d.Clock),
		"SET TRANSACTION ISOLATION LEVEL READ COMMITTED",
		// A connection that has just been killed takes a moment to let go.
		"SELECT "+forEachMark("GET_LOCK(%s,1)", " AND ", marks),
	)
	// A transaction without its marks could never be evicted.
	opening[2].Each = func(row store.Row) error {
		var taken bool
		if err := row.Scan(&taken); err != nil || taken {
			return err
		}
		return store.ErrMarkHeld
	}
	return opening, sharing{}
}

// Restore releases the handlers' locks with the marks. A statement may be sent
// twice, and a lock that was taken twice would outlive its one release.
func (dialect) Restore([]int64) []*store.Statement {
	return store.Plain(
		"SET innodb_lock_wait_timeout = @pawl_row_wait, lock_wait_timeout = @pawl_table_wait, autocommit = 1, "+
			"@pawl_row_wait = NULL, @pawl_table_wait = NULL, @pawl_now = NULL",
		"DO RELEASE_ALL_LOCKS()",
	)
}

// Ends reads a text with and without its executable comments, since the server's
// version decides which of them run.
func (dialect) Ends(sql string) bool {
	uncommented := sqltext.Uncomment(sql)
	return ends(sql) || uncommented != sql && ends(uncommented)
}

func ends(sql string) bool {
	for lexer := range sqltext.MySQL.Statements(sql) {
		if store.EndsTransaction(lexer) || endsOnMySQL(lexer) {
			return true
		}
	}
	return false
}

// endsOnMySQL knows the statements before which MySQL commits by itself, and USE,
// after which pawl would not find its tables.
func endsOnMySQL(lexer sqltext.Lexer) bool {
	verb := lexer.NextInStatement()
	switch {
	case verb.Is("CREATE", "DROP"):
		return !lexer.NextInStatement().Is("TEMPORARY", "PREPARE")
	case verb.Is("SET"):
		for t := lexer.NextInStatement(); t.Kind != sqltext.End; t = lexer.NextInStatement() {
			if t.IsName() && strings.EqualFold(t.Unquoted(), "autocommit") {
				return true
			}
		}
	}
	return verb.Is("ALTER", "RENAME", "TRUNCATE", "LOCK", "GRANT", "REVOKE", "ANALYZE", "CHECK", "OPTIMIZE", "REPAIR", "FLUSH", "USE")
}

// Evict names the connection in the same statement that ends it, because
// connection IDs start over when the server restarts.
func (dialect) Evict(mark int64) *store.Statement {
	return store.Plain("KILL " + forEachMark("IS_USED_LOCK(%s)", "", []int64{mark}))[0]
}

// Claim cannot use INSERT IGNORE, which deadlocks and hides other errors. A key
// that is there is changed, so that it counts as two rows whatever the DSN says.
// The rows that carry this transaction's token are the new ones.
func (d dialect) Claim(keys [][]byte, token int64, keep time.Duration) (insert, fresh *store.Statement) {
	// The server would parse and evaluate the clock for each key.
	insert = store.Standard{Clock: "@pawl_now"}.InsertKeys(keys, token, keep)
	insert.SQL += d.OnConflict("id", "token = token ^ 1")
	listed, args := d.In("id", store.ListOf(keys))
	return insert, &store.Statement{SQL: fmt.Sprintf("SELECT id FROM pawl_inbox WHERE token = %d AND %s", token, listed), Args: args}
}
