package sqlitestore

import (
	"context"

	"github.com/pawl/pawl/internal/sqltext"
	"github.com/pawl/pawl/internal/store"
)

// checkForeignKeys stands for a check that SQLite has no statement for. The
// connection answers it.
const checkForeignKeys = "-- pawl: check deferred foreign keys"

// sharing implements store.Sharing.
type sharing struct {
	// writeTraits is the footprint of a write.
	writeTraits store.Trait
}

func (s sharing) Footprint(_ context.Context, _ store.Conn, sql string) (store.Footprint, error) {
	var f store.Footprint
	for lexer := range sqltext.SQLite.Statements(sql) {
		f.Traits |= s.traits(verbOf(lexer))
	}
	return f, nil
}

// verbOf returns the verb of the statement at which lexer stands.
func verbOf(lexer sqltext.Lexer) sqltext.Token {
	start := lexer
	if first := lexer.NextInStatement(); !first.Is("WITH") {
		return first
	}
	return start.Rest().Verb()
}

func isWrite(verb sqltext.Token) bool { return verb.Is("INSERT", "UPDATE", "DELETE", "REPLACE") }

func (s sharing) traits(verb sqltext.Token) store.Trait {
	switch common := store.VerbTraits(verb); {
	case common != 0:
		return common
	case isWrite(verb):
		return s.writeTraits
	case verb.Kind == sqltext.End, verb.Is("SELECT", "VALUES"):
		return 0
	}
	return store.Lasts
}

func (sharing) EndRecord(f store.Footprint) []*store.Statement {
	if !f.Has(store.DefersChecks) {
		return nil
	}
	return store.Plain(checkForeignKeys)
}

// Hurry has nothing to do: the transaction holds the only lock there is.
func (sharing) Hurry() []*store.Statement { return nil }

func (sharing) Reclaim(last store.Footprint) (check, restore []*store.Statement) {
	if last.Traits == 0 {
		return nil, nil
	}
	return store.Plain(checkForeignKeys), nil
}
