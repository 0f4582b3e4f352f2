package mysqlstore

import "testing"

var shapes = []struct {
	sql                        string
	placeholders               int
	joinable, returns, several bool
}{
	{sql: "INSERT INTO t (a, b) VALUES (?, '?;') -- why?", placeholders: 1, joinable: true},
	{sql: "insert t value (?, now()) AS n on duplicate key update a = a + n.a;;", placeholders: 1, joinable: true},
	{sql: "INSERT INTO t VALUES (?) ON DUPLICATE KEY UPDATE a = ?", placeholders: 2, joinable: true},
	{sql: "INSERT INTO t VALUES (?), (1)", placeholders: 1, joinable: true},
	{sql: "INSERT INTO t VALUES (LAST_INSERT_ID())", joinable: true},
	{sql: "INSERT INTO t VALUES ((SELECT MAX(a) FROM u))", joinable: true},
	{sql: "INSERT IGNORE INTO t VALUES (1)", joinable: true},
	{sql: "INSERT INTO value (a) VALUES (1)", joinable: true},
	{sql: "INSERT INTO t SET a = 1 ON DUPLICATE KEY UPDATE a = VALUES(a)", joinable: true},
	{sql: "UPDATE `a?;` SET a = a--? # ?", placeholders: 1, joinable: true},
	{sql: "/* ; */ WITH w AS (SELECT 1) DELETE FROM t", joinable: true},
	{sql: "(SELECT 'it''s')", joinable: true, returns: true},
	{sql: "SELECT 1 INTO @a", joinable: true},
	{sql: "DO 1; DO 2", joinable: true, several: true},
	{sql: `SELECT 'a\', 'b\''`, returns: true},
	{sql: "DO 1 /*! , 2 */"},
	{sql: "DO 'never ends"},
	{sql: "CALL p(?)", placeholders: 1},
	{sql: "-- nothing"},
}

func TestShapeOfAStatement(t *testing.T) {
	for _, want := range shapes {
		s := newShape(want.sql)
		if s.placeholders != want.placeholders || s.joinable != want.joinable || s.returnsRows != want.returns ||
			s.several != want.several {
			t.Errorf("%s: got %+v", want.sql, *s)
		}
	}
}

// FuzzJoinedStatementsStayApart checks that nothing in a joinable statement
// reaches into what follows it.
func FuzzJoinedStatementsStayApart(f *testing.F) {
	for _, s := range shapes {
		f.Add(s.sql)
	}
	f.Fuzz(func(t *testing.T, sql string) {
		s := newShape(sql)
		if query, skipped, ok := s.matching(); ok && newShape(query).placeholders != s.placeholders-skipped {
			t.Errorf("%q takes other arguments than its UPDATE", query)
		}
		if !s.joinable || s.several {
			return
		}
		tokens, plain := tokenize(s.text + ";DO ?")
		if !plain || len(tokens) != len(s.tokens)+3 || tokens.Count("?") != s.placeholders+1 || tokens.Count(";") != 1 {
			t.Errorf("joined, it reads as %v", tokens)
		}
	})
}
