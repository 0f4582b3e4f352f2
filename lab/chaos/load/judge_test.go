package load

import (
	"errors"
	"strings"
	"testing"

	"github.com/pawl/pawl/lab/bench/orders"
)

func TestReconcilingNamesEachViolation(t *testing.T) {
	exact := row{status(2), 3, cents(0) + cents(1) + cents(2), 3}
	for name, test := range map[string]struct {
		found row
		want  string
	}{
		"exact":           {exact, ""},
		"last one lost":   {row{status(1), 2, cents(0) + cents(1), 2}, "G1"},
		"middle one lost": {row{status(2), 3, cents(0) + cents(2), 2}, "G1"},
		"repeated":        {row{status(2), 3, exact.cents + cents(1), 4}, "G2"},
		"one for another": {row{status(2), 3, 2*cents(0) + cents(2), 3}, "G2"},
		"out of order":    {row{Disordered, 3, exact.cents, 3}, "G3"},
	} {
		l := &Load{Shape: Shape{Orders: 1}, Events: 3}
		for id := range l.Events {
			l.Ledger.Produced(id, orders.ID(0))
		}
		err := errors.Join(l.reconcile(map[string]row{orders.ID(0): test.found}), l.Ledger.ExactlyOnce())
		if (err == nil) != (test.want == "") || err != nil && !strings.HasPrefix(err.Error(), test.want) {
			t.Errorf("%s: got %v, want %q", name, err, test.want)
		}
	}
}
