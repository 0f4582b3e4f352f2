package mysqlstore

import (
	"slices"
	"strings"
)

// shape is what must be known about a statement's text to join it to others.
type shape struct {
	// text has no trailing semicolon or comment.
	text         string
	tokens       []token
	placeholders int
	// verb is the first word, or the one that a WITH leads up to.
	verb string
	// several says that the text holds more than one statement.
	several bool
	// joinable says that it is certain whether the statement returns rows.
	joinable, returnsRows bool
}

// token is a word in upper case, a quoted string or name, or one symbol.
type token struct {
	text       string
	start, end int
	// depth counts the parentheses around the token.
	depth int
}

func isWordByte(c byte) bool {
	return c == '_' || c == '$' || c >= 0x80 || c|0x20 >= 'a' && c|0x20 <= 'z' || c >= '0' && c <= '9'
}

// skipTo returns the index after the next closer, or the end of sql.
func skipTo(sql string, from int, closer string) int {
	if i := strings.Index(sql[from:], closer); i >= 0 {
		return from + i + len(closer)
	}
	return len(sql)
}

// tokenize drops comments. plain is false if the server might see more than the
// tokens show: an executable comment, a quote or comment that never ends, or a
// backslash before a quote, whose meaning depends on sql_mode.
func tokenize(sql string) (tokens []token, plain bool) {
	tokens = make([]token, 0, len(sql)/3)
	plain, depth := true, 0
	for i := 0; i < len(sql); {
		start, rest, c := i, sql[i:], sql[i]
		switch i++; {
		case c <= ' ':
			continue
		case c == '#', strings.HasPrefix(rest, "--") && (len(rest) == 2 || rest[2] <= ' ' || rest[2] == 0x7f):
			i = skipTo(sql, i, "\n")
			continue
		case strings.HasPrefix(rest, "/*"):
			plain = plain && !strings.HasPrefix(rest, "/*!") && strings.Contains(rest[2:], "*/")
			i = skipTo(sql, i+1, "*/")
			continue
		case c == '\'' || c == '"' || c == '`':
			for ; i < len(sql) && sql[i] != c; i++ {
				if sql[i] == '\\' && c != '`' {
					i++
					plain = plain && i < len(sql) && sql[i] != c
				}
			}
			plain = plain && i < len(sql)
			i = min(i+1, len(sql))
		case isWordByte(c):
			for i < len(sql) && isWordByte(sql[i]) {
				i++
			}
		case c == ')':
			depth--
		}
		tokens = append(tokens, token{text: strings.ToUpper(sql[start:i]), start: start, end: i, depth: depth})
		if c == '(' {
			depth++
		}
	}
	return tokens, plain
}

func newShape(sql string) *shape {
	tokens, plain := tokenize(sql)
	for len(tokens) > 0 && tokens[len(tokens)-1].text == ";" {
		tokens = tokens[:len(tokens)-1]
	}
	s := &shape{text: sql, tokens: tokens, placeholders: count(tokens, "?")}
	if len(tokens) == 0 {
		return s
	}
	if s.verb = tokens[0].text; s.verb == "WITH" {
		if i := s.find("SELECT", "UPDATE", "DELETE"); i >= 0 {
			s.verb = tokens[i].text
		}
	}
	if !plain {
		s.returnsRows = s.verb == "SELECT"
		return s
	}
	s.text, s.several = sql[:tokens[len(tokens)-1].end], count(tokens, ";") > 0
	switch s.verb {
	case "SELECT", "(":
		s.returnsRows = count(tokens, "INTO") == 0
		s.joinable = true
	case "INSERT", "UPDATE", "DELETE", "REPLACE", "SET", "DO", "COMMIT", "ROLLBACK", "SAVEPOINT", "RELEASE":
		s.joinable = count(tokens, "RETURNING") == 0
	}
	return s
}

func count(tokens []token, texts ...string) int {
	n := 0
	for _, t := range tokens {
		if slices.Contains(texts, t.text) {
			n++
		}
	}
	return n
}

// find returns the index of the first of texts outside parentheses, or -1.
func (s *shape) find(texts ...string) int {
	return slices.IndexFunc(s.tokens, func(t token) bool { return t.depth == 0 && slices.Contains(texts, t.text) })
}

// matching returns a query that counts and locks the rows that an UPDATE of
// one table will match, and how many leading arguments it does not take.
func (s *shape) matching() (query string, skipped int, ok bool) {
	set, where := s.find("SET"), s.find("WHERE", "ORDER", "LIMIT")
	if !s.joinable || set < 2 || where >= 0 && where < set || s.tokens[0].text != "UPDATE" || count(s.tokens[:set], ",", "JOIN", "(", "IGNORE", "LOW_PRIORITY") > 0 {
		return "", 0, false
	}
	query, skipped = "SELECT 1 FROM "+s.text[s.tokens[1].start:s.tokens[set].start], s.placeholders
	if where >= 0 {
		query, skipped = query+s.text[s.tokens[where].start:], count(s.tokens[:where], "?")
	}
	return query + " FOR UPDATE", skipped, true
}
