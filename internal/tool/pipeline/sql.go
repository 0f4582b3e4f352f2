package pipeline

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"

	"github.com/pawl/pawl/internal/sqltext"
)

// Statement is SQL whose :field parameters have become placeholders. Records'
// content reaches the database only as arguments.
type Statement struct {
	SQL    string
	fields []*Field
	// between holds the text around the placeholders.
	between []string
	dialect string
	line    int
}

var dialects = []string{"postgres", "mysql", "sqlite"}

var syntaxes = map[string]sqltext.Dialect{"postgres": sqltext.PostgreSQL, "mysql": sqltext.MySQL, "sqlite": sqltext.SQLite}

// notForRecords are the first words of statements that end a transaction, on MySQL at least.
var notForRecords = strings.Fields("BEGIN START COMMIT ROLLBACK END ABORT CREATE ALTER DROP RENAME TRUNCATE GRANT REVOKE")

func compile(sql, dialect string) (Statement, error) {
	s := Statement{dialect: dialect}
	var words []string
	// start and end enclose the text since the last field, without a final semicolon or comment.
	start, end, ended := 0, 0, false
	lexer := syntaxes[dialect].Lex(sql)
	for token := lexer.Next(); token.Kind != sqltext.End && lexer.Unclosed == ""; token = lexer.Next() {
		if token.Is(";") {
			ended = true
			continue
		}
		end = token.End()
		switch next, _ := utf8.DecodeRuneInString(sql[end:]); {
		case ended:
			return s, errors.New("this holds several statements; make each an item of a list")
		case token.Kind == sqltext.Placeholder:
			return s, fmt.Errorf("name the field instead of writing %.40s, as in :value.order_id", token.Text)
		case token.Is(":") && (unicode.IsLetter(next) || next == '_'):
			field, err := parseField(sql[end:])
			if err != nil {
				return s, err
			}
			lexer.Skip(len(field.text))
			end += len(field.text)
			s.fields, s.between, start = append(s.fields, field), append(s.between, sql[start:token.Start]), end
		}
		if len(words) < 2 {
			words = append(words, strings.ToUpper(token.Text))
		}
	}
	if lexer.Unclosed != "" {
		return s, fmt.Errorf("a %.40s is never closed", lexer.Unclosed)
	}
	if len(words) > 0 && slices.Contains(notForRecords, words[0]) || dialect == "mysql" && len(words) > 0 && words[0] == "LOCK" {
		return s, errors.New("pawl runs the transaction, so a record's statement cannot begin or end one, or change the schema; see setup")
	}
	if len(words) < 2 {
		return s, errors.New("this is not a statement")
	}
	s.between = append(s.between, sql[start:end])
	s.SQL = s.join(nil)
	return s, nil
}

// join writes the statement with the dialect's placeholders, or with special[i].
func (s *Statement) join(special map[int]string) string {
	var sql strings.Builder
	for i := range s.fields {
		sql.WriteString(s.between[i])
		switch {
		case special[i] != "":
			sql.WriteString(special[i])
		case s.dialect == "postgres":
			sql.WriteString("$" + strconv.Itoa(i+1))
		default:
			sql.WriteByte('?')
		}
	}
	return sql.String() + s.between[len(s.fields)]
}

// use is when a statement runs.
type use uint8

const (
	atStart use = iota
	perRecord
	perTombstone
)

// statements reads one statement or a list. Each is a text, or a text for each
// database, of which all are checked and one is kept.
func (r *reader) statements(n *yaml.Node, when use) (all []Statement) {
	r.each(n, func(item *yaml.Node) {
		if item.Kind != yaml.MappingNode {
			all = append(all, r.statement(item, r.dialect, when))
			return
		}
		var chosen Statement
		known := keys{}
		for _, dialect := range dialects {
			known[dialect] = func(n *yaml.Node) {
				if s := r.statement(n, dialect, when); dialect == r.dialect {
					chosen = s
				}
			}
		}
		if seen := r.mapping(item, known); r.dialect != "" && !seen[r.dialect] {
			r.fail(item, `there is no statement for %s here (a statement that holds ": " must be quoted, or follow a |)`, r.dialect)
		}
		all = append(all, chosen)
	})
	return all
}

// sqlVariable leaves out $${a}$$, which is an array in PostgreSQL.
var sqlVariable = regexp.MustCompile(`(?:^|[^$])\$\{\w+(?:\}|:-)`)

func (r *reader) statement(n *yaml.Node, dialect string, when use) Statement {
	sql := r.literal(n)
	usable := sql != "" && r.require(n, !sqlVariable.MatchString(sql), "${NAME} is not filled in in SQL, where its value would become a part of the statement")
	if !usable || when == atStart {
		return Statement{SQL: sql, line: n.Line}
	}
	candidates := []string{dialect}
	if dialect == "" {
		// The database is not known, so only what suits none is a mistake.
		candidates = dialects
	}
	var s Statement
	var err error
	for _, candidate := range candidates {
		if s, err = compile(sql, candidate); err == nil {
			break
		}
	}
	if err != nil {
		r.fail(n, "%v", err)
	}
	for _, field := range s.fields {
		r.require(n, when != perTombstone || field.source != "value" || field.optional, "a tombstone has no value; use :key or a header")
	}
	return s
}
