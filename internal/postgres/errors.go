package postgres

import (
	"errors"
	"regexp"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/pawl/pawl/internal/store"
)

// waitedForRow matches the context that the server gives to an error only while
// it waits for another transaction.
var waitedForRow = regexp.MustCompile(`^while (updating|locking|deleting|inserting index|rechecking updated|checking uniqueness of|checking exclusion constraint on) (updated version \(\d+,\d+\) of )?tuple `)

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
			return store.Stale
		}
	case "57014":
		if waitedForRow.MatchString(refusal.Where) {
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
