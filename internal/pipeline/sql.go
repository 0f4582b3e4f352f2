package pipeline

import (
	"errors"
	"fmt"
	"math/big"
	"regexp"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/pawl/pawl"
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

// The tokens that matter: what may hide a colon, and what must not occur.
const commonTokens = `/\*(?s:.*?)\*/|::|:[\pL_]|;|['"]`

var sqlTokens = map[string]*regexp.Regexp{
	"postgres": regexp.MustCompile(`\b[Ee]'(?:[^'\\]|\\(?s:.)|'')*'|'[^']*'|"[^"]*"|--.*|\B\$(?:[\pL_]\w*)?\$|\B\$\d|` + commonTokens),
	"mysql":    regexp.MustCompile(`'(?:[^'\\]|\\(?s:.))*'|"(?:[^"\\]|\\(?s:.))*"|` + "`[^`]*`" + `|(?m:--(?:[ \t].*)?$)|#.*|\?|` + commonTokens),
	"sqlite":   regexp.MustCompile(`'[^']*'|"[^"]*"|` + "`[^`]*`" + `|--.*|\?|\B\$\d|` + commonTokens),
}

var transactionControl = regexp.MustCompile(`(?i)^\s*(BEGIN|START\s+TRANSACTION|COMMIT|ROLLBACK|END|ABORT|CREATE|ALTER|DROP|TRUNCATE|LOCK\s+TABLES)\b`)

func compile(sql, dialect string) (Statement, error) {
	s := Statement{dialect: dialect}
	sql = strings.TrimRight(sql, "; \t\r\n")
	start := 0
	for at := 0; ; {
		found := sqlTokens[dialect].FindStringIndex(sql[at:])
		if found == nil {
			break
		}
		begin, token := at+found[0], sql[at+found[0]:at+found[1]]
		switch at += found[1]; {
		case token == ";":
			if rest := strings.TrimSpace(sql[at:]); !strings.HasPrefix(rest, "--") || strings.Contains(rest, "\n") {
				return s, errors.New("this holds several statements; make each an item of a list")
			}
			sql, at = sql[:begin], begin
		case token == "'" || token == `"`:
			return s, fmt.Errorf("a %s is never closed", token)
		case token == "?" || token[0] == '$' && !strings.HasSuffix(token, "$"):
			return s, fmt.Errorf("name the field instead of writing %s, as in :value.order_id", token)
		case token[0] == '$':
			length := strings.Index(sql[at:], token)
			if length < 0 {
				return s, fmt.Errorf("a %s is never closed", token)
			}
			at += length + len(token)
		case token[0] == ':' && token != "::":
			field, err := parseField(sql[begin+1:])
			if err != nil {
				return s, err
			}
			at = begin + 1 + len(field.text)
			s.fields, s.between, start = append(s.fields, field), append(s.between, sql[start:begin]), at
		}
	}
	s.between = append(s.between, sql[start:])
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

// statements reads one statement or a list. Each is a text, or a text for each
// database. ${NAME} is not filled in, since it would become SQL.
func (r *reader) statements(n *yaml.Node, perRecord bool) (all []Statement) {
	r.each(n, func(item *yaml.Node) {
		if item.Kind == yaml.MappingNode {
			variants := map[string]*yaml.Node{}
			known := keys{}
			for dialect := range sqlTokens {
				known[dialect] = func(n *yaml.Node) { variants[dialect] = n }
			}
			if r.mapping(item, known); r.dialect != "" && variants[r.dialect] == nil {
				r.fail(item, `there is no statement for %s here (a statement that holds ": " must be quoted, or follow a |)`, r.dialect)
			}
			item = variants[r.dialect]
		}
		if item == nil || r.dialect == "" {
			return
		}
		sql := r.literal(item)
		s, err := Statement{SQL: sql}, error(nil)
		if perRecord && transactionControl.MatchString(sql) {
			err = errors.New("pawl runs the transaction, so a record's statement cannot begin or end one, or change the schema; see setup")
		} else if perRecord {
			s, err = compile(sql, r.dialect)
		}
		if err != nil {
			r.fail(item, "%v", err)
		}
		s.line = item.Line
		all = append(all, s)
	})
	return all
}

// bound is a statement with a record's arguments.
type bound struct {
	sql  string
	args []any
}

func (s *Statement) bind(r *pawl.Record) (bound, error) {
	b := bound{s.SQL, make([]any, len(s.fields))}
	var casts map[int]string
	for i, field := range s.fields {
		d, err := field.read(r)
		if err != nil {
			return b, err
		}
		var cast string
		if b.args[i], cast, err = argument(d, s.dialect); err != nil {
			return b, fmt.Errorf("%s: %w", field.text, err)
		}
		if cast != "" && casts == nil {
			casts = map[int]string{}
		}
		if cast != "" {
			casts[i] = cast
		}
	}
	if casts != nil {
		b.sql = s.join(casts)
	}
	return b, nil
}

// argument never makes a number a float. PostgreSQL reads text as the type that
// the statement needs. MySQL would calculate with text as a double, so there a
// decimal also gets a placeholder that says what it is.
func argument(d datum, dialect string) (value any, placeholder string, err error) {
	switch {
	case d.kind == null:
		return nil, "", nil
	case d.kind == binary:
		return []byte(d.text), "", nil
	case d.kind == boolean && dialect != "postgres":
		return d.text == "true", "", nil
	case d.kind != number:
		return d.text, "", nil
	}
	digits, err := withoutExponent(d.text)
	if err != nil || dialect == "postgres" {
		return digits, "", err
	}
	if whole, err := strconv.ParseInt(digits, 10, 64); err == nil {
		return whole, "", nil
	}
	if dialect != "mysql" {
		return digits, "", nil
	}
	whole, fraction, _ := strings.Cut(strings.TrimPrefix(digits, "-"), ".")
	if len(fraction) > 30 || len(whole)+len(fraction) > 65 {
		return nil, "", errors.New("the number has more digits than MySQL's DECIMAL holds")
	}
	return digits, "CAST(? AS DECIMAL(65," + strconv.Itoa(len(fraction)) + "))", nil
}

// withoutExponent rewrites 1.5E+3, which is how Java prints some decimals, as 1500.
func withoutExponent(number string) (string, error) {
	at := strings.IndexAny(number, "eE")
	if at < 0 {
		return number, nil
	}
	exponent, err := strconv.Atoi(number[at+1:])
	if err != nil || exponent > 400 || exponent < -400 || at > 400 {
		return "", errors.New("the number is out of range")
	}
	_, fraction, _ := strings.Cut(number[:at], ".")
	exact, _ := new(big.Rat).SetString(number)
	return exact.FloatString(max(0, len(fraction)-exponent)), nil
}
