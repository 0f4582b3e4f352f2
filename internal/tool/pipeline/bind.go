package pipeline

import (
	"errors"
	"fmt"
	"math/big"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/pawl/pawl"
)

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
	case d.kind == text && dialect == "postgres" && strings.ContainsAny(d.text, "\\\x00"):
		return textOrBytes(d.text), "", nil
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

// textOrBytes lets the type of a PostgreSQL parameter decide. A plain string is
// sent as text, in which a bytea would take a backslash for an escape and refuse
// a zero byte, such as those of a key from Java's LongSerializer.
type textOrBytes string

func (s textOrBytes) BytesValue() ([]byte, error) { return []byte(s), nil }

func (s textOrBytes) TextValue() (pgtype.Text, error) {
	return pgtype.Text{String: string(s), Valid: true}, nil
}
