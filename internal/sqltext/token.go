// Package sqltext splits SQL into tokens by the rules of PostgreSQL, MySQL or
// SQLite. It knows no grammar, and assumes the servers' defaults for what a
// backslash means in a string.
package sqltext

import "strings"

// Dialect is one database's rules for comments, quotes and placeholders.
type Dialect uint8

// The dialects.
const (
	PostgreSQL Dialect = iota
	MySQL
	SQLite
)

// Kind is a kind of token.
type Kind uint8

// The kinds. White space and comments give no token.
const (
	// End is the end of the text.
	End Kind = iota
	// Word is a keyword or a name without quotes.
	Word
	QuotedName
	String
	// Number is what begins with a digit. A decimal point is a Symbol.
	Number
	// Placeholder is $1, ? or, on SQLite, @name and $name. In :name, the colon is
	// a Symbol.
	Placeholder
	// Operator is one of PostgreSQL's, which may have several characters.
	Operator
	// Symbol is any other character, or "::".
	Symbol
	// Separator is a semicolon between statements.
	Separator
	// Executable is a comment that MySQL may run: /*! ... */.
	Executable
)

// Token is a piece of the text.
type Token struct {
	Kind Kind
	// Text is as it was written, with any quotes.
	Text string
	// Start is the offset of Text.
	Start int
	// Depth counts the parentheses around the token.
	Depth int
}

// End returns the offset that follows the token.
func (t Token) End() int { return t.Start + len(t.Text) }

// Is reports whether the token is one of the keywords or symbols, in any case.
func (t Token) Is(texts ...string) bool {
	for _, text := range texts {
		if len(text) == len(t.Text) && strings.EqualFold(text, t.Text) {
			return true
		}
	}
	return false
}

// IsName reports whether the token could name a table, a column or a function.
func (t Token) IsName() bool { return t.Kind == Word || t.Kind == QuotedName }

// Unquoted returns what is between the quotes of a String or a QuotedName, and
// the Text of any other token. It leaves backslashes as they are.
func (t Token) Unquoted() string {
	if t.Kind != String && t.Kind != QuotedName {
		return t.Text
	}
	text := strings.TrimLeft(t.Text, "Ee")
	closer := text[:1]
	switch closer {
	case "$":
		tag := dollarTag(text)
		return strings.TrimSuffix(text[len(tag):], tag)
	case "[":
		closer = "]"
	}
	return strings.ReplaceAll(strings.TrimSuffix(text[1:], closer), closer+closer, closer)
}

// Tokens is a text's tokens in order.
type Tokens []Token

// At returns the token at index i, or one of the kind End if there is none.
func (tokens Tokens) At(i int) Token {
	if i < 0 || i >= len(tokens) {
		return Token{}
	}
	return tokens[i]
}

// Count returns how many of the tokens are one of texts.
func (tokens Tokens) Count(texts ...string) int {
	n := 0
	for _, t := range tokens {
		if t.Is(texts...) {
			n++
		}
	}
	return n
}

// Find returns the index of the first of texts outside parentheses, or -1.
func (tokens Tokens) Find(texts ...string) int {
	for i, t := range tokens {
		if t.Depth == 0 && t.Is(texts...) {
			return i
		}
	}
	return -1
}

// Verb returns the first token, or the verb that a WITH leads up to.
func (tokens Tokens) Verb() Token {
	if tokens.At(0).Is("WITH") {
		for i, t := range tokens {
			if t.Depth == 0 && tokens.At(i-1).Is(")") && t.Is("SELECT", "VALUES", "TABLE", "INSERT", "REPLACE", "UPDATE", "DELETE", "MERGE") {
				return t
			}
		}
	}
	return tokens.At(0)
}
