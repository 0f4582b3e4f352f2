package store

import "github.com/pawl/pawl/internal/sqltext"

// Ends implements Rules.
func (s Standard) Ends(sql string) bool {
	for lexer := range s.Syntax.Statements(sql) {
		if EndsTransaction(lexer) {
			return true
		}
	}
	return false
}

// EndsTransaction reports whether the statement at which lexer stands would end
// the open transaction on any database.
func EndsTransaction(lexer sqltext.Lexer) bool {
	switch verb := lexer.NextInStatement(); {
	case verb.Is("COMMIT", "END", "ABORT", "BEGIN"):
		return true
	case verb.Is("START", "PREPARE"):
		return lexer.NextInStatement().Is("TRANSACTION")
	case verb.Is("ROLLBACK"):
		second, third := lexer.NextInStatement(), lexer.NextInStatement()
		return !second.Is("TO") && !third.Is("TO")
	}
	return false
}

// VerbTraits returns the traits that a statement's first word gives it on every
// database.
func VerbTraits(verb sqltext.Token) Trait {
	switch {
	case verb.Is(UnseenSQL):
		return Opaque
	case verb.Is("SAVEPOINT"):
		return SetsSavepoint
	case verb.Is("RELEASE", "ROLLBACK"):
		return UsesSavepoint
	}
	return 0
}
