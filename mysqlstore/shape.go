package mysqlstore

import (
	"slices"

	"github.com/pawl/pawl/internal/sqltext"
)

// shape is what must be known about a statement's text to join it to others.
type shape struct {
	// text has no trailing semicolon or comment.
	text         string
	tokens       sqltext.Tokens
	placeholders int
	verb         sqltext.Token
	// several says that the text holds more than one statement.
	several bool
	// joinable says that it is certain whether the statement returns rows.
	joinable, returnsRows bool
	// looksBack says that the statement asks about the one before it.
	looksBack bool
}

// tokenize drops comments. plain is false if the server might see more than the
// tokens show: an executable comment, a quote or comment that never ends, or a
// backslash before a quote, whose meaning depends on sql_mode.
func tokenize(sql string) (tokens sqltext.Tokens, plain bool) {
	lexer := sqltext.MySQL.Lex(sql)
	tokens = lexer.Rest()
	executable := slices.ContainsFunc(tokens, func(t sqltext.Token) bool { return t.Kind == sqltext.Executable })
	return tokens, !executable && !lexer.Ambiguous && lexer.Unclosed == ""
}

func newShape(sql string) *shape {
	tokens, plain := tokenize(sql)
	for tokens.At(len(tokens) - 1).Is(";") {
		tokens = tokens[:len(tokens)-1]
	}
	s := &shape{text: sql, tokens: tokens, placeholders: tokens.Count("?"), verb: tokens.Verb()}
	if len(tokens) == 0 {
		return s
	}
	for i, t := range tokens {
		s.looksBack = s.looksBack || t.Is("ROW_COUNT", "FOUND_ROWS") && tokens.At(i+1).Is("(")
	}
	if !plain {
		s.returnsRows = s.verb.Is("SELECT")
		return s
	}
	s.text, s.several = sql[:tokens[len(tokens)-1].End()], tokens.Count(";") > 0
	switch {
	case s.verb.Is("SELECT", "("):
		s.returnsRows = tokens.Count("INTO") == 0
		s.joinable = true
	case s.verb.Is("INSERT", "UPDATE", "DELETE", "REPLACE", "SET", "DO", "COMMIT", "ROLLBACK", "SAVEPOINT", "RELEASE"):
		s.joinable = tokens.Count("RETURNING") == 0
	}
	return s
}

// matching returns a query that counts and locks the rows that an UPDATE of
// one table will match, and how many leading arguments it does not take.
func (s *shape) matching() (query string, skipped int, ok bool) {
	set, where := s.tokens.Find("SET"), s.tokens.Find("WHERE", "ORDER", "LIMIT")
	if !s.joinable || s.looksBack || set < 2 || where >= 0 && where < set || !s.tokens[0].Is("UPDATE") ||
		s.tokens[:set].Count(",", "JOIN", "(", "IGNORE", "LOW_PRIORITY") > 0 {
		return "", 0, false
	}
	query, skipped = "SELECT 1 FROM "+s.text[s.tokens[1].Start:s.tokens[set].Start], s.placeholders
	if where >= 0 {
		query, skipped = query+s.text[s.tokens[where].Start:], s.tokens[:where].Count("?")
	}
	return query + " FOR UPDATE", skipped, true
}
