package postgres

import (
	"context"
	"errors"
	"regexp"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/pawl/pawl/internal/store"
)

// Run sends the statements in one round trip. See store.Conn.
func Run(ctx context.Context, conn *pgx.Conn, statements []*store.Statement) (failed int, err error) {
	if len(statements) == 1 && statements[0].Plain {
		_, err := conn.Exec(ctx, statements[0].SQL)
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
			_ = results.Close()
			return locate(statements, i, err), err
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
	if err := s.Read(rows); err != nil {
		return err
	}
	s.Count = rows.CommandTag().RowsAffected()
	return nil
}

// locate corrects the index at which an error was read. Whatever fails before
// the batch is sent shows at index 0, and a broken connection anywhere.
func locate(statements []*store.Statement, index int, err error) int {
	_, refused := errors.AsType[*pgconn.PgError](err)
	early, beforeSending := errors.AsType[pgx.ErrPreprocessingBatch](err)
	switch {
	case !refused:
		return store.Unknown
	case beforeSending:
		return slices.IndexFunc(statements, func(s *store.Statement) bool { return s.SQL == early.SQL() })
	}
	return index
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

// Classify implements store.Driver.
func (Dialect) Classify(err error) store.Class {
	refusal, ok := errors.AsType[*pgconn.PgError](err)
	// pgx names the step that failed only in its text.
	if early, is := errors.AsType[pgx.ErrPreprocessingBatch](err); is && strings.Contains(early.Error(), "(build)") {
		return store.BadArgument
	}
	if !ok || len(refusal.Code) < 2 {
		return store.Other
	}
	switch refusal.Code {
	case "40001", "40P01", "55P03":
		return store.Conflict
	case "0A000":
		// A table has changed under a prepared statement, which pgx now drops.
		if refusal.Routine == "RevalidateCachedQuery" {
			return store.Conflict
		}
	case "25006", "26000", "42P05": // read-only; a pooler has mixed up prepared statements
		return store.Outage
	case "08P01":
		// PgBouncer has this one code for all of its own errors.
		if strings.Contains(refusal.Message, "authentication failed") {
			return store.Denied
		}
	case "42P01":
		return store.MissingTable
	case "42501", "3D000", "3F000":
		return store.Denied
	}
	switch refusal.Code[:2] {
	case "53", "58":
		return store.Outage
	case "28":
		return store.Denied
	}
	return store.Other
}

var (
	quoted    = regexp.MustCompile(`(?s)".*"`)
	unencoded = regexp.MustCompile(`(?s)unable to encode .* into (\w+ format for [^(]+ \(OID \d+\)).*`)
)

// Redact implements store.Driver. Class 22 is for errors about a value.
func (Dialect) Redact(err error) string {
	text := err.Error()
	if refusal, ok := errors.AsType[*pgconn.PgError](err); ok && strings.HasPrefix(refusal.Code, "22") {
		text = strings.ReplaceAll(text, refusal.Message, quoted.ReplaceAllString(refusal.Message, "(value)"))
	}
	return unencoded.ReplaceAllString(text, "unable to encode (value) into $1")
}
