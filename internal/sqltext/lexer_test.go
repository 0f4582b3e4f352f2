package sqltext

import (
	"strings"
	"testing"
)

var all = []Dialect{PostgreSQL, MySQL, SQLite}

// In want, each token is a letter for its kind and its text without quotes.
var texts = []struct {
	dialects  []Dialect
	sql, want string
}{
	{all, "select a1,(2) -- b;\n/* c; */ ;'it''s;'", "w:select w:a1 s:, s:( n:2 s:) ;:; t:it's;"},
	{all[:1], `/* /* a */ b */ "A""b" '\' E'\'' $$;'$$ $é$ $$ $é$ a$1 $2`, `q:A"b t:\ t:\' t:;' t: $$  w:a$1 p:$2`},
	{all[:1], "a=-1 @- b->>c ?--d\re::f", "w:a o:= o:- n:1 o:@- w:b o:->> w:c o:? w:e s::: w:f"},
	{all[:1], "CREATE RULE r DO (a; b); c", "w:CREATE w:RULE w:r w:DO s:( w:a s:; w:b s:) ;:; w:c"},
	{all[:1], "CREATE f BEGIN ATOMIC END; c", "w:CREATE w:f w:BEGIN w:ATOMIC w:END ;:; w:c"},
	{all[1:2], "`a;` \"b\\\"\" 1--? # c\n/*!1 d */ /* /* */ @e", `q:a; t:b\" n:1 s:- s:- p:? x:/*!1 d */ s:@ w:e`},
	{all[2:], `[a;] '\' ?1 @b $c :d # e`, `q:a; t:\ p:?1 p:@b p:$c s:: w:d s:# w:e`},
	{all[2:], "CREATE t BEGIN CASE END; b; END; END", "w:CREATE w:t w:BEGIN w:CASE w:END s:; w:b s:; w:END ;:; w:END"},
}

func TestTokens(t *testing.T) {
	for _, c := range texts {
		for _, dialect := range c.dialects {
			var got []string
			lexer := dialect.Lex(c.sql)
			for _, token := range lexer.Rest() {
				got = append(got, string(" wqtnpos;x"[token.Kind])+":"+token.Unquoted())
			}
			if got := strings.Join(got, " "); got != c.want || lexer.Unclosed != "" {
				t.Errorf("dialect %d: %s\n got %s\nwant %s", dialect, c.sql, got, c.want)
			}
		}
	}
}

func TestWhatNeverEndsIsNamed(t *testing.T) {
	for sql, want := range map[string]string{"a 'b": "'", `"b""`: `"`, "/* /* */": "/*", "$a$ $b$": "$a$", `E'\'`: "'"} {
		lexer := PostgreSQL.Lex(sql)
		if lexer.Rest(); lexer.Unclosed != want {
			t.Errorf("%s: got %q, want %q", sql, lexer.Unclosed, want)
		}
	}
}

func FuzzTokensAreInOrder(f *testing.F) {
	for _, c := range texts {
		f.Add(c.sql)
	}
	f.Fuzz(func(t *testing.T, sql string) {
		_ = Uncomment(sql)
		for _, dialect := range all {
			lexer, end := dialect.Lex(sql), 0
			for _, token := range lexer.Rest() {
				if token.Start < end || token.Text == "" || sql[token.Start:token.End()] != token.Text || len(token.Unquoted()) > len(token.Text) {
					t.Fatalf("dialect %d: %+v after offset %d", dialect, token, end)
				}
				end = token.End()
			}
		}
	})
}
