package accounts

import "testing"

func TestOnlyTheRightBalancesReconcile(t *testing.T) {
	transfers := []Transfer{{From: 0, To: 1, Cents: 5}, {From: 2, To: 1, Cents: 7}}
	for name, balances := range map[string]Balances{
		"exact":    {Opening - 5, Opening + 12, Opening - 7},
		"lost":     {Opening - 5, Opening + 5, Opening},
		"repeated": {Opening - 10, Opening + 17, Opening - 7},
		"half":     {Opening - 5, Opening + 5, Opening - 7},
	} {
		if err := balances.Reconcile(transfers); (err == nil) != (name == "exact") {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestLegsAscend(t *testing.T) {
	want := [2]Leg{{1, 5}, {2, -5}}
	for _, transfer := range []Transfer{{From: 2, To: 1, Cents: 5}, {From: 1, To: 2, Cents: -5}} {
		if got := transfer.Legs(); got != want {
			t.Errorf("%+v has the legs %v, want %v", transfer, got, want)
		}
	}
}
