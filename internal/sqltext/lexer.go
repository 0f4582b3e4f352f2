package sqltext

import (
	"iter"
	"strings"
)

// Lexer reads a text's tokens without allocating. A copy reads on by itself.
type Lexer struct {
	// Unclosed is how a quote or comment began that never ends, once it is read.
	Unclosed string
	// Ambiguous says that a MySQL string has had a backslash before its own kind
	// of quote, whose meaning depends on sql_mode.
	Ambiguous bool

	dialect   Dialect
	sql       string
	at, depth int
	place     place
}

// place is where the lexer is in a statement. It matters because a trigger, a
// function or a rule has semicolons of its own.
type place uint8

const (
	atStart place = iota
	inStatement
	inCreate
	// inBody is between the BEGIN and the END of a CREATE.
	inBody
	afterBodyStatement
)

// Lex returns a lexer at the start of sql.
func (d Dialect) Lex(sql string) Lexer { return Lexer{dialect: d, sql: sql} }

// Statements yields a lexer at the start of each statement of sql.
func (d Dialect) Statements(sql string) iter.Seq[Lexer] {
	return func(yield func(Lexer) bool) {
		for lexer, more := d.Lex(sql), true; more; {
			more = yield(lexer) && lexer.NextStatement()
		}
	}
}

// Next returns the next token.
func (l *Lexer) Next() Token {
	l.skipBlanks()
	if l.at == len(l.sql) {
		return Token{Start: l.at}
	}
	kind, length := l.read(l.sql[l.at:])
	t := Token{Kind: kind, Text: l.sql[l.at : l.at+length], Start: l.at, Depth: l.depth}
	l.at += length
	switch t.Text {
	case "(":
		l.depth++
	case ")":
		l.depth--
		t.Depth--
	}
	if l.separates(t) {
		t.Kind = Separator
	}
	return t
}

// Skip passes over n bytes that the caller has read by rules of its own.
func (l *Lexer) Skip(n int) { l.at += n }

// Rest returns the remaining tokens.
func (l *Lexer) Rest() Tokens {
	tokens := make(Tokens, 0, min(256, (len(l.sql)-l.at)/4+1))
	for t := l.Next(); t.Kind != End; t = l.Next() {
		tokens = append(tokens, t)
	}
	return tokens
}

// NextInStatement is Next, but stays in the current statement, whose end is of
// the kind End. It takes executable comments for ordinary ones.
func (l *Lexer) NextInStatement() Token {
	for {
		before := *l
		switch t := l.Next(); t.Kind {
		case Executable:
		case Separator:
			*l = before
			return Token{Start: t.Start}
		default:
			return t
		}
	}
}

// NextStatement moves past the end of the current statement, and reports whether
// a semicolon ended it. It reads no tokens if the text has no more semicolons.
func (l *Lexer) NextStatement() bool {
	if strings.IndexByte(l.sql[l.at:], ';') < 0 {
		return false
	}
	for {
		if kind := l.Next().Kind; kind == Separator || kind == End {
			return kind == Separator
		}
	}
}

// separates follows the lexer's place, and reports whether t ends a statement.
func (l *Lexer) separates(t Token) bool {
	switch semicolon := t.Text == ";"; {
	case l.place == afterBodyStatement && t.Is("END"):
		l.place = inStatement
	case l.place == inBody || l.place == afterBodyStatement:
		l.place = inBody
		if semicolon || t.Is("ATOMIC") {
			l.place = afterBodyStatement
		}
	case l.place == inCreate && t.Depth > 0:
	case semicolon:
		l.place, l.depth = atStart, 0
		return true
	case l.place == inCreate && t.Is("BEGIN"):
		l.place = inBody
	case l.place == atStart && t.Is("CREATE"):
		l.place = inCreate
	case l.place == atStart:
		l.place = inStatement
	}
	return false
}

func (l *Lexer) skipBlanks() {
	for l.at < len(l.sql) {
		switch rest := l.sql[l.at:]; {
		case rest[0] <= ' ':
			l.at++
		case l.isLineComment(rest):
			enders := "\n"
			if l.dialect == PostgreSQL {
				enders = "\r\n"
			}
			length := strings.IndexAny(rest, enders)
			if length < 0 {
				length = len(rest)
			}
			l.at += length
		case strings.HasPrefix(rest, "/*") && !l.isExecutable(rest):
			l.at += l.commentLength(rest)
		default:
			return
		}
	}
}

func (l *Lexer) isLineComment(rest string) bool {
	if l.dialect == MySQL {
		return rest[0] == '#' || strings.HasPrefix(rest, "--") && (len(rest) == 2 || rest[2] <= ' ' || rest[2] == 0x7f)
	}
	return strings.HasPrefix(rest, "--")
}

// isExecutable includes MariaDB's form.
func (l *Lexer) isExecutable(rest string) bool {
	return l.dialect == MySQL && (strings.HasPrefix(rest, "/*!") || strings.HasPrefix(rest, "/*M!"))
}

// read measures the token that rest begins with.
func (l *Lexer) read(rest string) (Kind, int) {
	postgres, mysql, sqlite := l.dialect == PostgreSQL, l.dialect == MySQL, l.dialect == SQLite
	c, next := rest[0], byte(0)
	if len(rest) > 1 {
		next = rest[1]
	}
	switch {
	case postgres && c|0x20 == 'e' && next == '\'':
		return String, l.quotedLength(rest, 2, '\'', true)
	case isLetter(c):
		return Word, wordLength(rest)
	case isDigit(c):
		return Number, wordLength(rest)
	case c == '\'', c == '"' && mysql:
		return String, l.quotedLength(rest, 1, c, mysql)
	case c == '"', c == '`' && !postgres:
		return QuotedName, l.quotedLength(rest, 1, c, false)
	case c == '[' && sqlite:
		return QuotedName, l.quotedLength(rest, 1, ']', false)
	case c == '$' && postgres && dollarTag(rest) != "":
		return String, l.dollarQuotedLength(rest)
	case c == '?' && mysql:
		return Placeholder, 1
	case c == '?' && sqlite, c == '$' && isDigit(next), (c == '$' || c == '@') && sqlite && isLetter(next):
		return Placeholder, 1 + wordLength(rest[1:])
	case c == '$' && mysql:
		return Word, wordLength(rest)
	case l.isExecutable(rest):
		return Executable, l.commentLength(rest)
	case postgres && strings.IndexByte(operatorBytes, c) >= 0:
		return Operator, operatorLength(rest)
	case c == ':' && next == ':':
		return Symbol, 2
	}
	return Symbol, 1
}

func isLetter(c byte) bool { return c == '_' || c >= 0x80 || c|0x20 >= 'a' && c|0x20 <= 'z' }
func isDigit(c byte) bool  { return c >= '0' && c <= '9' }

func wordLength(rest string) int {
	n := 0
	for n < len(rest) && (isLetter(rest[n]) || isDigit(rest[n]) || rest[n] == '$') {
		n++
	}
	return n
}

const operatorBytes = "+-*/<>=~!@#%^&|`?"

// operatorLength follows PostgreSQL, where a=-1 has two operators and a@-1 one.
func operatorLength(rest string) int {
	n := 1
	for n < len(rest) && strings.IndexByte(operatorBytes, rest[n]) >= 0 && !strings.HasPrefix(rest[n:], "--") && !strings.HasPrefix(rest[n:], "/*") {
		n++
	}
	if strings.ContainsAny(rest[:n], "~!@#%^&|`?") {
		return n
	}
	return max(1, len(strings.TrimRight(rest[:n], "+-")))
}

func (l *Lexer) quotedLength(rest string, from int, closer byte, backslashes bool) int {
	for i := from; i < len(rest); i++ {
		closerFollows := i+1 < len(rest) && rest[i+1] == closer
		switch {
		case rest[i] == '\\' && backslashes:
			l.Ambiguous = l.Ambiguous || closerFollows && l.dialect == MySQL
			i++
		case rest[i] == closer && closerFollows:
			i++
		case rest[i] == closer:
			return i + 1
		}
	}
	l.Unclosed = rest[from-1 : from]
	return len(rest)
}

// dollarTag returns the $tag$ that rest, which begins with $, begins with, if any.
func dollarTag(rest string) string {
	for i := 1; i < len(rest); i++ {
		if rest[i] == '$' {
			return rest[:i+1]
		}
		if !isLetter(rest[i]) && (i == 1 || !isDigit(rest[i])) {
			break
		}
	}
	return ""
}

func (l *Lexer) dollarQuotedLength(rest string) int {
	tag := dollarTag(rest)
	if body, _, closed := strings.Cut(rest[len(tag):], tag); closed {
		return len(body) + 2*len(tag)
	}
	l.Unclosed = tag
	return len(rest)
}

func (l *Lexer) commentLength(rest string) int {
	for i, depth := 2, 1; i+1 < len(rest); i++ {
		switch pair := rest[i : i+2]; {
		case pair == "/*" && l.dialect == PostgreSQL:
			i, depth = i+1, depth+1
		case pair == "*/" && depth == 1:
			return i + 2
		case pair == "*/":
			i, depth = i+1, depth-1
		}
	}
	l.Unclosed = "/*"
	return len(rest)
}

// Uncomment returns a MySQL text as a server reads it that runs all of its
// executable comments. It returns sql itself if there is none.
func Uncomment(sql string) string {
	if !strings.Contains(sql, "/*!") && !strings.Contains(sql, "/*M!") {
		return sql
	}
	var text strings.Builder
	lexer, copied := MySQL.Lex(sql), 0
	for t := lexer.Next(); t.Kind != End; t = lexer.Next() {
		if t.Kind == Executable {
			_, body, _ := strings.Cut(strings.TrimSuffix(t.Text, "*/"), "!")
			text.WriteString(sql[copied:t.Start] + " " + strings.TrimLeft(body, "0123456789") + " ")
			copied = t.End()
		}
	}
	return text.String() + sql[copied:]
}
