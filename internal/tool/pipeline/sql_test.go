package pipeline

import (
	"slices"
	"strings"
	"testing"
)

var statementCases = []struct{ dialects, sql, want, mistake string }{
	{"postgres", `SELECT :value.a::text, :value.b?::int[], x::date`, `SELECT $1::text, $2::int[], x::date`, ""},
	{"postgres", `SELECT doc ? 'k', a[1:2], a[:offset], f(x := :key)`, `SELECT doc ? 'k', a[1:2], a[$1], f(x := $2)`, ""},
	{"postgres", `SELECT $$:a;'$$, $t$ $$ :a $t$, $é$:a$é$, a$1, a$$b, :key`, `SELECT $$:a;'$$, $t$ $$ :a $t$, $é$:a$é$, a$1, a$$b, $1`, ""},
	{"postgres", `SELECT '\', E'\':a'':a', date'\', :key`, `SELECT '\', E'\':a'':a', date'\', $1`, ""},
	{"postgres", `SELECT /* /* :a */ it's :a */ 1 # :key`, `SELECT /* /* :a */ it's :a */ 1 # $1`, ""},
	{"postgres", `SELECT $1`, "", "name the field"},
	{"postgres", `SELECT $x$ :key`, "", "$x$ is never closed"},
	{"mysql", "SELECT 'a\\':a', \"\\\":a\", `:a`, @v := :key # :a?", "SELECT 'a\\':a', \"\\\":a\", `:a`, @v := ?", ""},
	{"mysql", `SELECT 1--:offset`, `SELECT 1--?`, ""},
	{"mysql", `SELECT doc->>'$.a', :key /*! FOR UPDATE */`, `SELECT doc->>'$.a', ? /*! FOR UPDATE */`, ""},
	{"mysql", `LOCK TABLES t WRITE`, "", "pawl runs the transaction"},
	{"mysql sqlite", `SELECT /* /* */ :value["a:b"], :headers.x?, :value.l[0].é`, `SELECT /* /* */ ?, ?, ?`, ""},
	{"mysql sqlite", `SELECT ?`, "", "name the field"},
	{"mysql sqlite", "SELECT `a", "", "` is never closed"},
	{"sqlite", `SELECT [it's :a], '\', :key`, `SELECT [it's :a], '\', ?`, ""},
	{"sqlite", `SELECT @id`, "", "name the field"},
	{"", "SELECT '12:30;', 'it''s :a', \":a\" -- it's :a\r\n, 1", "SELECT '12:30;', 'it''s :a', \":a\" -- it's :a\r\n, 1", ""},
	{"", "SELECT 1; -- one\n-- two\n/* three */\n", "SELECT 1", ""},
	{"", `SELECT 1; SELECT 2`, "", "several statements"},
	{"", "-- done\n/* now */ commit", "", "pawl runs the transaction"},
	{"", `SELECT 'a`, "", "' is never closed"},
	{"", `SELECT 1 /* :key`, "", "/* is never closed"},
	{"", `-- to do`, "", "not a statement"},
	{"", `SELECT :order_id`, "", "write value.order_id"},
	{"", `SELECT :key.id`, "", "key has no fields"},
	{"", `SELECT :headers`, "", "one header"},
}

func TestFieldsAreFoundOutsideQuotesAndComments(t *testing.T) {
	for _, c := range statementCases {
		for _, dialect := range dialects {
			if c.dialects != "" && !strings.Contains(c.dialects, dialect) {
				continue
			}
			s, err := compile(c.sql, dialect)
			if s.SQL != c.want || err != nil && (c.mistake == "" || !strings.Contains(err.Error(), c.mistake)) {
				t.Errorf("%s: %s\ngave %q, %v\nwant %q, %s", dialect, c.sql, s.SQL, err, c.want, c.mistake)
			}
		}
	}
}

func FuzzCompile(f *testing.F) {
	for _, c := range statementCases {
		f.Add(c.sql)
	}
	f.Fuzz(func(t *testing.T, sql string) {
		for _, dialect := range dialects {
			s, err := compile(sql, dialect)
			if err != nil {
				continue
			}
			typed := map[int]string{}
			for i, field := range s.fields {
				typed[i] = ":" + field.text
			}
			rest, unchanged := strings.CutPrefix(sql, s.join(typed))
			again, err := compile(strings.TrimSuffix(sql, rest), dialect)
			if !unchanged || err != nil || !slices.Equal(again.between, s.between) {
				t.Errorf("%s: %q became %q, and then %q (%v)", dialect, sql, s.between, again.between, err)
			}
		}
	})
}
