package mysqlstore

import (
	"cmp"
	"context"
	"database/sql"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/pawl/pawl/internal/store"
)

// MySQL spends more on a statement than on the row that it changes. So a run of
//
//	UPDATE t SET a = ?, b = b + ? WHERE k = ?
//
// travels as a few statements of the form
//
//	UPDATE t SET a = CASE k WHEN ? THEN ? ... END, b = b + CASE ... END WHERE k IN (...) ORDER BY FIELD(k, ...)
//
// That changes the same rows in the same order to the same values, provided that
// no two keys are equal to the server and that a CASE of literals acts as the
// literal would. Whatever leaves a doubt about either is sent as it is.
const (
	// A shorter run does not repay the look at the key's column.
	minUpdateRun = 16
	// Each row searches each CASE, so the cost grows with the square of this.
	updatesPerStatement = 24
)

// keyedUpdate is an UPDATE of that form.
type keyedUpdate struct {
	table, key string
	// between holds the text before each argument but the key, and up to WHERE.
	between []string
	// added says, for each argument but the key, that it is a term of a sum.
	added []bool
}

func (s *shape) source(first, last int) string {
	return s.text[s.tokens[first].start:s.tokens[last].end]
}

func isName(t token) bool {
	return t.text[0] == '`' || isWordByte(t.text[0]) && (t.text[0] < '0' || t.text[0] > '9')
}

func sameName(a, b token) bool { return strings.Trim(a.text, "`") == strings.Trim(b.text, "`") }

// keyedUpdate returns nil for any other statement.
func (s *shape) keyedUpdate() *keyedUpdate {
	tokens, where := s.tokens, len(s.tokens)-4
	if !s.joinable || s.verb != "UPDATE" || where < 6 || tokens[0].text != "UPDATE" || !isName(tokens[1]) || tokens[2].text != "SET" ||
		tokens[where].text != "WHERE" || !isName(tokens[where+1]) || tokens[where+2].text != "=" || tokens[where+3].text != "?" {
		return nil
	}
	key := tokens[where+1]
	u := &keyedUpdate{table: s.source(1, 1), key: s.source(where+1, where+1)}
	from, start := 0, 3
	for end := start; end <= where; end++ {
		if end < where && (tokens[end].text != "," || tokens[end].depth > 0) {
			continue
		}
		assignment := tokens[start:end]
		if start = end + 1; len(assignment) < 3 || !isName(assignment[0]) || sameName(assignment[0], key) || assignment[1].text != "=" {
			return nil
		}
		value := assignment[2:]
		last := value[len(value)-1]
		switch sum := len(value) == 3 && isName(value[0]) && count(value[1:2], "+", "-") == 1; {
		case last.text == "?" && (len(value) == 1 || sum):
			u.between, u.added, from = append(u.between, s.text[from:last.start]), append(u.added, sum), last.end
		case count(value, "?", "SELECT", "TABLE", "@") > 0 || !isPure(value):
			return nil
		}
	}
	u.between = append(u.between, s.text[from:tokens[where].start])
	return u
}

// literalKind is how the driver writes an argument.
type literalKind uint8

const (
	otherKind literalKind = iota
	nullKind
	integerKind
	textKind
	bytesKind
)

func kindOf(arg any) literalKind {
	switch arg := arg.(type) {
	case nil:
		return nullKind
	case int, int64, bool:
		return integerKind
	case string, time.Time:
		return textKind
	case []byte:
		if arg != nil {
			return bytesKind
		}
	}
	return otherKind
}

var (
	// In these collations, plain keys are equal only if they are in lower case.
	plainCollation = regexp.MustCompile(`^(utf8(mb[34])?|ascii|latin1)_(bin|0900_(bin|a[is]_c[is])|general_ci|unicode_(520_)?ci|swedish_ci)$`)
	plainKey       = regexp.MustCompile(`^[\w.:/-]+$`)
)

// identity returns a text that is the same for any two keys that the column
// takes for equal, or false if that cannot be known.
type identity func(key any) (string, bool)

// identify looks at the key's column inside the transaction, which from then on
// keeps the table from being altered.
func (c conn) identify(ctx context.Context, u *keyedUpdate) (identity, error) {
	column := "t." + u.key
	rows, err := c.SQL.QueryContext(ctx, fmt.Sprintf("SELECT %[1]s, COLLATION(%[1]s) FROM (SELECT 1) one LEFT JOIN %s t ON FALSE", column, u.table))
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	types, err := rows.ColumnTypes()
	if err != nil || !rows.Next() {
		return nil, cmp.Or(err, rows.Err())
	}
	var collation sql.NullString
	if err := rows.Scan(new(sql.RawBytes), &collation); err != nil {
		return nil, err
	}
	switch name := types[0].DatabaseTypeName(); {
	case strings.HasSuffix(name, "INT"):
		return integerIdentity, nil
	case name == "BINARY" || name == "VARBINARY":
		return bytesIdentity, nil
	case (name == "CHAR" || name == "VARCHAR") && plainCollation.MatchString(collation.String):
		return textIdentity, nil
	}
	return nil, nil
}

// integerIdentity keeps below 2^53, since FIELD may compare as floats.
func integerIdentity(key any) (string, bool) {
	n, ok := key.(int64)
	if small, isInt := key.(int); isInt {
		n, ok = int64(small), true
	}
	return strconv.FormatInt(n, 10), ok && n >= 0 && n < 1<<53
}

func bytesIdentity(key any) (string, bool) {
	b, ok := key.([]byte)
	return string(b), ok && b != nil
}

func textIdentity(key any) (string, bool) {
	text, ok := key.(string)
	return strings.ToLower(text), ok && plainKey.MatchString(text)
}

// mergeUpdates returns the steps with their long runs of keyed UPDATEs merged.
// The last of a run stays by itself, for a ROW_COUNT() that may follow.
func (c conn) mergeUpdates(ctx context.Context, steps []step) ([]step, error) {
	merged := make([]step, 0, len(steps))
	for len(steps) > 0 {
		form := steps[0].shape
		run := slices.IndexFunc(steps, func(s step) bool { return s.shape != form || s.needsResult() })
		if run < 0 {
			run = len(steps)
		}
		if run < minUpdateRun || form.update == nil {
			merged, steps = append(merged, steps[:max(run, 1)]...), steps[max(run, 1):]
			continue
		}
		identity, err := c.identify(ctx, form.update)
		if err != nil {
			return nil, err
		}
		for rest := steps[:run-1]; len(rest) > 0; {
			n := form.update.together(rest, identity, c.packetBytes/4)
			merged, rest = append(merged, form.update.merge(rest[:n])), rest[n:]
		}
		merged, steps = append(merged, steps[run-1]), steps[run:]
	}
	return merged, nil
}

// together returns how many of the steps, at least one, can be one statement.
func (u *keyedUpdate) together(steps []step, identity identity, budget int) int {
	if identity == nil {
		return 1
	}
	var seen []string
	kinds := make([]literalKind, len(u.added))
	for n, s := range steps[:min(len(steps), updatesPerStatement)] {
		key, fits := identity(s.args[len(u.added)])
		for i, added := range u.added {
			kind := kindOf(s.args[i])
			if budget -= argumentSize(s.args[i]); kind == nullKind && !added {
				continue
			}
			// A CASE gives all its results one type.
			kinds[i] = cmp.Or(kinds[i], kind)
			fits = fits && kind != otherKind && kind == kinds[i] && (!added || kind == integerKind)
		}
		if !fits || budget < 0 || slices.Contains(seen, key) {
			return max(n, 1)
		}
		seen = append(seen, key)
	}
	return len(seen)
}

func (u *keyedUpdate) merge(steps []step) step {
	if len(steps) == 1 {
		return steps[0]
	}
	var text strings.Builder
	key := len(u.added)
	args := make([]any, 0, 2*len(steps)*(key+1))
	for i := range u.added {
		text.WriteString(u.between[i])
		// A value that is the same for all needs no CASE.
		if first := steps[0].args[i]; kindOf(first) != bytesKind && !slices.ContainsFunc(steps, func(s step) bool { return s.args[i] != first }) {
			text.WriteByte('?')
			args = append(args, first)
			continue
		}
		text.WriteString(" CASE " + u.key + strings.Repeat(" WHEN ? THEN ?", len(steps)) + " END ")
		for _, s := range steps {
			args = append(args, s.args[key], s.args[i])
		}
	}
	keys := store.Repeat("?", len(steps))
	fmt.Fprintf(&text, "%s WHERE %[2]s IN (%[3]s) ORDER BY FIELD(%[2]s,%[3]s)", u.between[key], u.key, keys)
	for range 2 {
		for _, s := range steps {
			args = append(args, s.args[key])
		}
	}
	sql := text.String()
	return step{&store.Statement{SQL: sql}, &shape{text: sql, verb: "UPDATE", joinable: true}, args, store.Unknown}
}
