package load

import (
	"strings"
	"testing"

	"github.com/pawl/pawl/lab/bench/accounts"
)

func TestTransferChecksNameEachViolation(t *testing.T) {
	const opening = accounts.Opening
	shape := Shape{Accounts: 2}
	exact := accounts.Balances{opening, opening}
	for _, leg := range shape.transfer(0).Legs() {
		exact[leg.Account] += leg.Cents
	}
	made, refused := outcome{1, false}, outcome{2, true}
	for name, test := range map[string]struct {
		outcomes []outcome
		balances accounts.Balances
		want     string
	}{
		"exact":             {[]outcome{made, refused}, exact, ""},
		"lost":              {[]outcome{made}, exact, "G1"},
		"refused twice":     {[]outcome{made, refused, refused}, exact, "G2"},
		"made and refused":  {[]outcome{made, {1, true}, refused}, exact, "G2"},
		"out of order":      {[]outcome{refused, made}, exact, "G3"},
		"money created":     {[]outcome{made, refused}, accounts.Balances{exact[0] + 1, exact[1]}, "G9: the accounts hold 20001"},
		"overdrawn":         {[]outcome{made, refused}, accounts.Balances{2*opening + 1, -1}, "G9: account 1 is overdrawn"},
		"no money moved":    {[]outcome{made, refused}, accounts.Balances{opening, opening}, "G9: account 0 holds"},
		"refused, yet paid": {[]outcome{{1, true}, refused}, exact, "G9: account 0 holds"},
	} {
		l := &Load{Shape: shape}
		l.Ledger.Produced(0, "key")
		l.Ledger.Produced(1, "key")
		_, err := l.reconcileTransfers(test.outcomes, test.balances)
		if (err == nil) != (test.want == "") || err != nil && !strings.HasPrefix(err.Error(), test.want) {
			t.Errorf("%s: got %v, want %q", name, err, test.want)
		}
	}
}
