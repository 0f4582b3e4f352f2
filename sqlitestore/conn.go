package sqlitestore

import (
	"context"
	"database/sql/driver"
	"errors"
	"strings"

	"modernc.org/sqlite"

	"github.com/pawl/pawl/internal/sqlconn"
	"github.com/pawl/pawl/internal/sqltext"
	"github.com/pawl/pawl/internal/store"
)

var (
	errForeignKey = errors.New("FOREIGN KEY constraint failed: a deferred foreign key is still broken at the end of the record")
	errWrapped    = errors.New("the connection is not modernc.org/sqlite's own")
)

type conn struct{ *sqlconn.Conn }

// Run has no round trips to save, so it executes the statements one by one.
func (c conn) Run(ctx context.Context, statements []*store.Statement, _ bool) (int, error) {
	store.ClearResults(statements)
	for i, s := range statements {
		if err := c.run(ctx, s); err != nil {
			return i, err
		}
	}
	return store.Unknown, nil
}

func (c conn) run(ctx context.Context, s *store.Statement) error {
	if s.SQL == checkForeignKeys {
		return c.checkForeignKeys()
	}
	err := c.RunOne(ctx, s, s.SQL, s.Args, (s.Each != nil || s.Counted) && returnsRows(s.SQL))
	// OR ROLLBACK and RAISE(ROLLBACK) leave nothing for a ROLLBACK to do.
	if err != nil && s.SQL == "ROLLBACK" && strings.Contains(err.Error(), "no transaction is active") {
		return nil
	}
	return err
}

// returnsRows tells a query from a write, whose count only Exec reports.
func returnsRows(sql string) bool {
	lexer := sqltext.SQLite.Lex(sql)
	if !isWrite(verbOf(lexer)) {
		return true
	}
	for t := lexer.Next(); t.Kind != sqltext.End; t = lexer.Next() {
		if t.Is("RETURNING") {
			return true
		}
	}
	return false
}

// checkForeignKeys leaves the check to COMMIT if the connection is wrapped.
func (c conn) checkForeignKeys() error {
	switch broken, err := c.breaksForeignKey(); {
	case broken:
		return errForeignKey
	case errors.Is(err, errWrapped):
		return nil
	default:
		return err
	}
}

// breaksForeignKey reports whether COMMIT would fail now for a foreign key.
func (c conn) breaksForeignKey() (broken bool, err error) {
	err = c.Driver(func(raw driver.Conn) error {
		status, ok := sqlconn.Unwrap(raw).(sqlite.DBStatus)
		if !ok {
			return errWrapped
		}
		unresolved, _, err := status.Status(sqlite.DBStatusDeferredFKs, false)
		broken = unresolved > 0
		return err
	})
	return broken, err
}

// Native guards against SQLite's habit of rolling a whole transaction back on
// some errors, after which the next record's statements would commit one by one.
func (c conn) Native(ctx context.Context, loan *store.Loan) (any, func() error, error) {
	tx, finish, err := c.Conn.Native(ctx, loan)
	return tx, func() error {
		if err := finish(); err != nil {
			return err
		}
		if _, err := c.SQL.ExecContext(ctx, "BEGIN"); err == nil {
			return errors.New("the handler ignored the error of a statement, which has rolled the transaction back")
		}
		return nil
	}, err
}
