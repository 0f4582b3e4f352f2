package trial

import (
	"encoding/json"
	"testing"

	"github.com/pawl/pawl/lab/bench/orders"
)

// A benchmark whose checks pass anything would reward a contestant for skipping work.
func TestOnlyTheRightEffectsReconcile(t *testing.T) {
	a1, b2, a3 := event{version: 1, order: 0, cents: 5}, event{version: 2, order: 1, cents: 7}, event{version: 3, order: 0, cents: 9}
	for name, c := range map[string]struct {
		effects []event
		ok      bool
	}{
		"in order":      {[]event{a1, b2, a3}, true},
		"keys overtake": {[]event{a1, a3, b2}, true},
		"lost":          {[]event{b2, a3}, false},
		"repeated":      {[]event{a1, b2, b2, a3}, false},
		"reordered":     {[]event{a3, b2, a1}, false},
		"stray":         {[]event{a1, b2, a3, {version: 4, order: 2}}, false},
	} {
		input := []event{a1, b2, a3}
		if err := ledgerOf(c.effects).reconcile(input); (err == nil) != c.ok {
			t.Errorf("%s, in the database: %v", name, err)
		}
		var versions []int64
		for _, e := range c.effects {
			versions = append(versions, e.version)
		}
		if err := reconcileDeliveries(versions, input); (err == nil) != c.ok {
			t.Errorf("%s, downstream: %v", name, err)
		}
	}
}

func TestValuesHaveTheirSizeAndDecode(t *testing.T) {
	in := &input{Shape: Shape{ValueBytes: 300}}
	for range 1<<20 + 300 {
		in.filler = append(in.filler, 'x')
	}
	value := in.encode(event{version: 42, order: 7, cents: 5}, 0)
	var got orders.Event
	if err := json.Unmarshal(value, &got); err != nil {
		t.Fatal(err)
	}
	if len(value) != 300 || versionOf(value) != 42 || got.Version != 42 || got.OrderID != orders.ID(7) || got.AmountCents != 5 {
		t.Errorf("%d bytes: %s", len(value), value)
	}
}
