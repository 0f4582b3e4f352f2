package pipeline

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
	"unicode"
	"unicode/utf8"
)

// tokenKind tells apart only what matters for finding fields in SQL.
type tokenKind uint8

const (
	// The zero kind is any other token.
	_ tokenKind = iota
	// blankToken is white space or a comment.
	blankToken
	// fieldToken is the colon before a field.
	fieldToken
	// placeholderToken is one of the database's own, which would get no argument.
	placeholderToken
)

var dollarQuote = regexp.MustCompile(`^\$(?:[\pL_][\pL\pN_]*)?\$`)

// nextToken reads the token that sql, which is not empty, begins with. It assumes
// the servers' defaults for what a backslash means in a string.
func nextToken(sql, dialect string) (kind tokenKind, length int, err error) {
	postgres, mysql, sqlite := dialect == "postgres", dialect == "mysql", dialect == "sqlite"
	c := sql[0]
	next, _ := utf8.DecodeRuneInString(sql[1:])
	nameFollows := unicode.IsLetter(next) || next == '_'
	switch {
	case c <= ' ':
		return blankToken, 1, nil
	case c == '#' && mysql, c == '-' && next == '-' && (!mysql || len(sql) == 2 || sql[2] <= ' '):
		line, _, _ := strings.Cut(sql, "\n")
		return blankToken, len(line), nil
	case c == '/' && next == '*':
		// MySQL runs what is in /*! */.
		if length, err = commentLength(sql, postgres); !mysql || !strings.HasPrefix(sql, "/*!") {
			kind = blankToken
		}
	case c == '\'', c == '"':
		length, err = quotedLength(sql, 1, c, mysql)
	case (c == 'E' || c == 'e') && next == '\'' && postgres:
		length, err = quotedLength(sql, 2, '\'', true)
	case c == '`' && !postgres:
		length, err = quotedLength(sql, 1, c, false)
	case c == '[' && sqlite:
		length, err = quotedLength(sql, 1, ']', false)
	case c == ':' && next == ':':
		length = 2
	case c == ':' && nameFollows:
		kind, length = fieldToken, 1
	case c == '$' && postgres && dollarQuote.MatchString(sql):
		tag := dollarQuote.FindString(sql)
		body, _, closed := strings.Cut(sql[len(tag):], tag)
		if length = len(body) + 2*len(tag); !closed {
			err = fmt.Errorf("a %.40s is never closed", tag)
		}
	case c == '?' && !postgres, c == '$' && unicode.IsDigit(next), (c == '$' || c == '@') && nameFollows && sqlite:
		kind, length = placeholderToken, 1+wordLength(sql[1:])
	default:
		length = max(1, wordLength(sql))
	}
	return kind, length, err
}

func wordLength(sql string) int {
	return len(sql) - len(strings.TrimLeftFunc(sql, func(c rune) bool {
		return c == '_' || c == '$' || c >= utf8.RuneSelf || unicode.IsLetter(c) || unicode.IsDigit(c)
	}))
}

func quotedLength(sql string, from int, closer byte, backslashes bool) (int, error) {
	for i := from; i < len(sql); i++ {
		switch {
		case sql[i] == '\\' && backslashes, sql[i] == closer && i+1 < len(sql) && sql[i+1] == closer:
			i++
		case sql[i] == closer:
			return i + 1, nil
		}
	}
	return 0, fmt.Errorf("a %c is never closed", sql[from-1])
}

func commentLength(sql string, nests bool) (int, error) {
	for i, depth := 2, 1; i+1 < len(sql); i++ {
		if pair := sql[i : i+2]; pair == "/*" && nests {
			i, depth = i+1, depth+1
		} else if pair == "*/" {
			if i, depth = i+1, depth-1; depth == 0 {
				return i + 1, nil
			}
		}
	}
	return 0, errors.New("a /* is never closed")
}
