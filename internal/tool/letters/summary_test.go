package letters

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
)

func TestACauseLosesItsIDsAndKeepsTheDatabasesCode(t *testing.T) {
	for text, want := range map[string]string{
		"order-17 of 20481: no such customer":                          "order# of #: no such customer",
		"order 20481: ERROR: value too long (SQLSTATE 22001)":          "order #: ERROR: value too long (SQLSTATE 22001)",
		"Error 1406 (22001): Data too long for column 'a' at row 1500": "Error 1406 (22001): Data too long for column 'a' at row #",
		"Error 20481: unknown order":                                   "Error #: unknown order",
	} {
		letter := &Letter{Record: &kgo.Record{}}
		letter.Origin.Error = text
		var summary Summary
		summary.Add(letter)
		if got := summary.Causes()[0].Error; got != want {
			t.Errorf("%q is counted as %q, want %q", text, got, want)
		}
	}
}
