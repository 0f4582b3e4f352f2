package postgres

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/pawl/pawl/internal/sqltext"
	"github.com/pawl/pawl/internal/store"
)

// Run sends the statements in one round trip, and one more after each barrier.
// See store.Conn.
func Run(ctx context.Context, conn *pgx.Conn, statements []*store.Statement) (failed int, err error) {
	store.ClearResults(statements)
	for done := 0; done < len(statements); {
		n := batchLength(conn, statements[done:])
		if failed, err := send(ctx, conn, statements[done:done+n]); err != nil {
			if failed != store.Unknown {
				failed += done
			}
			return failed, err
		}
		done += n
	}
	return store.Unknown, nil
}

// batchLength returns how many statements can go together, given that pgx
// prepares all of a batch before it runs any.
func batchLength(conn *pgx.Conn, statements []*store.Statement) int {
	if conn.PgConn().TxStatus() == 'E' {
		// Nothing can be prepared until a rollback has run.
		return 1
	}
	if i := slices.IndexFunc(statements, endsBatch); i >= 0 {
		return i + 1
	}
	return len(statements)
}

// endsBatch includes a text of several statements. The simple protocol runs it,
// and its results would be taken for those of the statements after it.
func endsBatch(s *store.Statement) bool {
	lexer := sqltext.PostgreSQL.Lex(s.SQL)
	return s.Barrier || lexer.NextStatement() && lexer.Next().Kind != sqltext.End
}

func send(ctx context.Context, conn *pgx.Conn, statements []*store.Statement) (failed int, err error) {
	if s := statements[0]; len(statements) == 1 && s.Plain && s.Each == nil {
		tag, err := conn.Exec(ctx, s.SQL)
		s.Count = tag.RowsAffected()
		return 0, err
	}
	queries := make([]pgx.QueuedQuery, len(statements))
	batch := pgx.Batch{QueuedQueries: make([]*pgx.QueuedQuery, len(statements))}
	for i, s := range statements {
		queries[i] = pgx.QueuedQuery{SQL: s.SQL, Arguments: s.Args}
		batch.QueuedQueries[i] = &queries[i]
	}
	results := conn.SendBatch(ctx, &batch)
	for i, s := range statements {
		if err := read(results, s); err != nil {
			if isAboutRows(err) {
				// Close drops from pgx's cache every statement that the batch lists.
				batch.QueuedQueries = nil
			}
			_ = results.Close()
			return locate(conn, queries, i, err)
		}
	}
	return store.Unknown, results.Close()
}

func read(results pgx.BatchResults, s *store.Statement) error {
	if s.Each == nil {
		tag, err := results.Exec()
		s.Count = tag.RowsAffected()
		return err
	}
	rows, err := results.Query()
	if err != nil {
		return err
	}
	defer rows.Close()
	err = s.Read(survivingRows{rows}, func(digest *store.Digest) error {
		for _, value := range rows.RawValues() {
			if value == nil {
				digest.AddNull()
			} else {
				digest.Add(value)
			}
		}
		return nil
	})
	if err != nil {
		return err
	}
	s.Count = rows.CommandTag().RowsAffected()
	return nil
}

// survivingRows goes on after a row that cannot be scanned. pgx would fail the
// whole batch, though the server has run all of it.
type survivingRows struct{ pgx.Rows }

func (r survivingRows) Scan(dest ...any) error {
	if len(dest) == 1 {
		if scanner, ok := dest[0].(pgx.RowScanner); ok {
			return scanner.ScanRow(r.Rows)
		}
	}
	return pgx.ScanRow(r.Conn().TypeMap(), r.FieldDescriptions(), r.RawValues(), dest...)
}

// isAboutRows reports whether err is a broken constraint, a RAISE or lock
// trouble, which preparing the statement anew would not change.
func isAboutRows(err error) bool {
	refusal, ok := errors.AsType[*pgconn.PgError](err)
	return ok && slices.ContainsFunc([]string{"23", "P0", "40", "55P03"}, func(code string) bool { return strings.HasPrefix(refusal.Code, code) })
}

// locate corrects the index at which an error was read. Whatever fails before
// the batch runs shows at index 0, and a broken connection anywhere.
func locate(conn *pgx.Conn, queries []pgx.QueuedQuery, index int, err error) (int, error) {
	_, refused := errors.AsType[*pgconn.PgError](err)
	early, beforeRunning := errors.AsType[pgx.ErrPreprocessingBatch](err)
	switch {
	case !refused:
		return store.Unknown, err
	case beforeRunning:
		return slices.IndexFunc(queries, func(q pgx.QueuedQuery) bool { return q.SQL == early.SQL() }), store.NotPrepared(err)
	case index == 0 && len(queries) > 1 && !isAboutRows(err) && conn.Config().DefaultQueryExecMode == pgx.QueryExecModeSimpleProtocol:
		// The server parses the whole text first, so this may be any statement's.
		return store.Unknown, err
	}
	return index, err
}

// Usable returns an error if a handler has left the transaction so that the
// next statement, which is another record's, would fail.
func Usable(conn *pgx.Conn) error {
	switch pg := conn.PgConn(); {
	case pg.IsClosed():
		return errors.New("the connection closed under the handler")
	case pg.IsBusy():
		return errors.New("the handler left rows or a batch open")
	case pg.TxStatus() == 'E':
		return errors.New("the handler ignored the error of a statement, which has aborted the transaction")
	case pg.TxStatus() != 'T':
		return store.ErrEnded
	}
	return nil
}
