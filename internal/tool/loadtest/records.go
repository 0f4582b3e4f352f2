// Package loadtest produces records at a set rate and judges how a running group
// copes with them.
package loadtest

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"text/template"
	"time"

	"github.com/google/uuid"
)

// Records makes keys and values.
type Records struct {
	value *template.Template
	// pick returns the number of the next key, and is nil for no keys.
	pick   func() uint64
	prefix string
	fields Fields
}

// Fields is what a template can use.
type Fields struct {
	Key string
	// Seq counts the records from 1.
	Seq int64
}

// UUID returns a new random UUID.
func (Fields) UUID() string { return uuid.NewString() }

// Now returns the time in RFC 3339.
func (Fields) Now() string { return time.Now().UTC().Format(time.RFC3339Nano) }

// Int returns a random number from low to high.
func (Fields) Int(low, high int64) (int64, error) {
	if high-low+1 <= 0 {
		return 0, errors.New("the first number must not be above the second")
	}
	return low + rand.Int64N(high-low+1), nil
}

// Pick returns one of its arguments.
func (Fields) Pick(first string, others ...string) string {
	return append(others, first)[rand.IntN(len(others)+1)]
}

// NewRecords parses the template and tries it out. spread is uniform or zipf,
// over the given number of keys; with none, records have no key.
func NewRecords(text, prefix string, keys uint64, spread string) (*Records, error) {
	parsed, err := template.New("value").Parse(strings.TrimRight(strings.TrimPrefix(text, "\ufeff"), "\r\n"))
	if err != nil {
		return nil, err
	}
	r := &Records{value: parsed, prefix: prefix}
	switch {
	case spread != "uniform" && spread != "zipf":
		return nil, fmt.Errorf("the spread is %q; it must be uniform or zipf", spread)
	case keys == 0:
	case spread == "uniform":
		r.pick = func() uint64 { return rand.Uint64N(keys) }
	default:
		r.pick = rand.NewZipf(rand.New(rand.NewPCG(rand.Uint64(), 0)), 1.1, 1, keys-1).Uint64
	}
	trial := *r
	_, _, err = trial.Next()
	return r, err
}

// Next returns the next record.
func (r *Records) Next() (key, value []byte, err error) {
	r.fields.Seq++
	if r.pick != nil {
		r.fields.Key = fmt.Sprint(r.prefix, r.pick())
		key = []byte(r.fields.Key)
	}
	// An empty value must not become a tombstone.
	rendered := bytes.NewBuffer([]byte{})
	err = r.value.Execute(rendered, r.fields)
	return key, rendered.Bytes(), err
}
