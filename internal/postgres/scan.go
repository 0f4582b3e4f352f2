package postgres

import (
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/pawl/pawl/internal/sqltext"
	"github.com/pawl/pawl/internal/store"
)

// scanner finds the effects of a text from its words. It has no grammar, so where
// a word could mean two things it takes both.
type scanner struct {
	effects
	tokens sqltext.Tokens
	// procedural says that the text is PL/pgSQL.
	procedural bool

	// clause is the current one, and outer holds those around each open parenthesis.
	clause clause
	outer  []clause
	// written holds the tables that the current statement writes to, and alsoDoes
	// what its later words add to their use.
	written  []reference
	alsoDoes use
	// names and aliases are for an ORDER BY that does not name a column.
	names, aliases  []string
	sortsByPosition bool
	hasStar         bool
}

// clause is what the names at some place in a statement may be.
type clause struct{ tables, sorts bool }

// scan returns the effects of a statement, or of a function's body.
func scan(sql string, procedural bool) *effects {
	lexer := sqltext.PostgreSQL.Lex(sql)
	s := scanner{tokens: lexer.Rest(), procedural: procedural}
	// A backslash means something else where standard_conforming_strings is off,
	// and that mostly shows as a quote that never ends.
	if lexer.Unclosed != "" || !utf8.ValidString(sql) || strings.IndexByte(sql, 0) >= 0 {
		return &effects{Footprint: store.Footprint{Traits: store.Opaque}}
	}
	for i, t := range s.tokens {
		if s.startsStatement(i) {
			s.verb(i)
		}
		switch t.Kind {
		case sqltext.Word, sqltext.QuotedName:
			s.name(i)
			if t.Kind == sqltext.Word && !s.tokens.At(i-1).Is(".") {
				s.keyword(i)
			}
		default:
			s.other(i)
		}
	}
	s.endStatement()
	s.resolveSorting()
	s.namesClock = s.namesClock || s.Has(store.StampsTime)
	return &s.effects
}

func (s *scanner) startsStatement(i int) bool {
	before := s.tokens.At(i - 1)
	return i == 0 || before.Kind == sqltext.Separator || s.procedural && before.Is(";", "BEGIN", "THEN", "ELSE", "LOOP")
}

func (s *scanner) verb(i int) {
	t, next := s.tokens[i], s.tokens.At(i+1)
	switch {
	case s.procedural && (!next.IsName() && next.Kind != sqltext.String || next.Is("END", "ELSE", "WHEN", "NOTHING")):
		// This is a variable, a branch of a CASE, or the DO NOTHING of a MERGE.
	case t.Is(";", "(", "SELECT", "INSERT", "UPDATE", "DELETE", "MERGE", "WITH", "VALUES", "TABLE", "CALL", "COPY", "SHOW", "NOTIFY"):
	case t.Is("SET", "RESET"):
		s.set(s.tokens[i:])
	case t.Is("SAVEPOINT"):
		s.Traits |= store.SetsSavepoint | store.TakesSlot
	case t.Is("RELEASE", "ROLLBACK"):
		s.Traits |= store.UsesSavepoint
	case t.Is("DISCARD"):
		s.Traits |= store.Lasts | store.ChangesNames
		s.setsUnknown = s.setsUnknown || next.Is("ALL")
	case t.Is("CREATE", "ALTER", "DROP", "IMPORT"):
		s.Traits |= store.Lasts | store.ChangesNames
	case t.Is("LOCK", "LISTEN", "UNLISTEN", "OPEN", "PREPARE", "DEALLOCATE"), !s.procedural && t.Is("DECLARE", "FETCH", "MOVE", "CLOSE"):
		s.Traits |= store.Lasts
	case !s.procedural, t.Is("DO", "TRUNCATE", "REFRESH", "GRANT", "REVOKE", "REASSIGN", "COMMENT", "SECURITY", "ANALYZE", "CLUSTER", "REINDEX", "LOAD"):
		// In PL/pgSQL, any other word begins one of that language's own statements.
		s.Traits |= store.Opaque
	}
}

// nameOf returns a name as the catalog spells it.
func nameOf(t sqltext.Token) string {
	if t.Kind == sqltext.QuotedName {
		return t.Unquoted()
	}
	return strings.Map(func(c rune) rune {
		if c >= 'A' && c <= 'Z' {
			return c + 'a' - 'A'
		}
		return c
	}, t.Text)
}

func (s *scanner) name(i int) {
	before, name, next := s.tokens.At(i-1), nameOf(s.tokens[i]), s.tokens.At(i+1)
	switch {
	case name == "pg_temp", name == "xmin":
		// xmin is the ID of the transaction that wrote a row.
		s.Traits |= store.Lasts
	case before.Is("&") && s.tokens.At(i-2).Is("U") && s.tokens[i].Kind == sqltext.QuotedName:
		// The name is written with escapes.
		s.Traits |= store.Opaque
	}
	if next.Is(".") {
		return
	}
	switch {
	case name == "set_config" && next.Is("("):
		s.setConfig(s.tokens[i+1:])
	case next.Is("("):
		s.namesClock = s.namesClock || compiled[name] == store.StampsTime
		s.refer(key{kind: functionName, name: name}, reads)
	case before.Is("."):
		s.refer(key{kind: fieldName, name: name}, reads)
	}
	if s.clause.tables {
		s.refer(key{kind: relationName, name: name}, reads)
	}
	// A variable's declaration has no word that marks its type.
	if s.procedural || before.Is("::", "AS", ".") || next.Is("(") || next.Kind == sqltext.String {
		s.refer(key{kind: domainName, name: name}, inserts)
	}

	s.names = append(s.names, name)
	followsValue := before.Is(")") || before.IsName() && !before.Is("SELECT", "DISTINCT", "ALL", "BY")
	switch {
	case s.clause.sorts:
		s.sorted = append(s.sorted, name)
	case before.Is("AS"), followsValue && next.Is(",", "FROM"):
		s.aliases = append(s.aliases, name)
	}
}

func (s *scanner) keyword(i int) {
	before, t, next := s.tokens.At(i-1), s.tokens[i], s.tokens.At(i+1)
	switch {
	case t.Is("FROM", "JOIN", "USING", "TABLE"):
		s.clause.tables = true
		if t.Is("FROM") && before.Is("DELETE") {
			s.write(i+1, deletes)
		}
	case t.Is("SELECT", "WHERE", "GROUP", "HAVING", "RETURNING", "LIMIT", "FOR"):
		s.clause = clause{}
	case t.Is("BY") && before.Is("ORDER"):
		s.clause = clause{sorts: true}

	case t.Is("INTO") && before.Is("INSERT"), t.Is("COPY") && s.startsStatement(i):
		s.write(i+1, inserts|defaults)
	case t.Is("INTO") && before.Is("MERGE"):
		s.write(i+1, anyUse)
		s.takesConflicts = true
	case t.Is("CONFLICT") && before.Is("ON"):
		s.takesConflicts = true
	case t.Is("INTO") && !s.procedural:
		// SELECT INTO creates a table.
		s.Traits |= store.Lasts | store.ChangesNames
	case t.Is("UPDATE") && before.Is("DO"):
		s.alsoDoes |= updates
	case t.Is("UPDATE") && !before.Is("FOR", "KEY"):
		s.write(i+1, updates)
	case t.Is("DEFAULT"):
		s.alsoDoes |= defaults

	case t.Is("CURRENT_TIMESTAMP", "CURRENT_TIME", "LOCALTIMESTAMP", "LOCALTIME"):
		s.Traits |= store.StampsTime
	case s.procedural && t.Is("EXECUTE"):
		s.Traits |= store.Opaque
	case s.procedural && t.Is("EXCEPTION") && next.Is("WHEN"):
		s.Traits |= store.TakesSlot
		s.takesConflicts = true
	}
}

// write notes a write to the table whose name begins at index i.
func (s *scanner) write(i int, u use) {
	if s.tokens.At(i).Is("ONLY") {
		i++
		if s.tokens.At(i).Is("(") {
			i++
		}
	}
	for s.tokens.At(i + 1).Is(".") {
		i += 2
	}
	if !s.tokens.At(i).IsName() {
		return
	}
	name := nameOf(s.tokens[i])
	if name == "pg_settings" {
		s.Traits |= store.Opaque
		s.setsUnknown = true
	}
	s.written = append(s.written, reference{key: key{kind: relationName, name: name}, use: u})
}

// nowLiteral matches 'now' as a time, or as the start of a range or an array.
var nowLiteral = regexp.MustCompile(`(?i)^[\s\[({"]*now\s*($|[,"}])`)

func (s *scanner) other(i int) {
	switch before, t := s.tokens.At(i-1), s.tokens[i]; {
	case t.Is("("):
		s.outer = append(s.outer, s.clause)
		s.clause.sorts = s.clause.sorts || before.Is("MAX", "MIN")
	case t.Is(")") && len(s.outer) > 0:
		s.clause, s.outer = s.outer[len(s.outer)-1], s.outer[:len(s.outer)-1]
	case t.Is(";"):
		s.endStatement()
	case t.Kind == sqltext.Operator:
		s.hasStar = s.hasStar || t.Is("*") && !before.Is("(")
		s.refer(key{kind: operatorName, name: t.Text}, reads)
	case t.Kind == sqltext.String && nowLiteral.MatchString(t.Unquoted()):
		s.Traits |= store.StampsTime
	case t.Kind == sqltext.Number && s.clause.sorts && before.Is("BY", ","):
		s.sortsByPosition = true
	}
}

func (s *scanner) endStatement() {
	for _, table := range s.written {
		s.refer(table.key, table.use|s.alsoDoes)
	}
	s.written, s.alsoDoes, s.clause = nil, 0, clause{}
}

// resolveSorting lets a position or an alias in an ORDER BY stand for any name.
func (s *scanner) resolveSorting() {
	indirect := s.sortsByPosition
	for _, name := range s.sorted {
		indirect = indirect || slices.Contains(s.aliases, name)
	}
	if indirect {
		s.sorted, s.sortsAny = s.names, s.sortsByPosition && s.hasStar
	}
}
