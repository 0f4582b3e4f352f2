package trial

import (
	"fmt"
	"slices"

	"github.com/pawl/pawl/lab/bench/orders"
)

// An order is a row of the table.
type order struct {
	status                 string
	version, cents, events int64
}

// A ledger holds the orders that events have changed, by ID.
type ledger map[string]order

func ledgerOf(events []event) ledger {
	l := ledger{}
	for _, e := range events {
		id := orders.ID(e.order)
		l[id] = order{e.status(), e.version, l[id].cents + e.cents, l[id].events + 1}
	}
	return l
}

// reconcile fails unless each event took effect once, and each order's last one last.
func (l ledger) reconcile(events []event) error {
	want := ledgerOf(events)
	for id, row := range want {
		if l[id] != row {
			return fmt.Errorf("order %s is %+v, and the input makes it %+v", id, l[id], row)
		}
	}
	if len(l) != len(want) {
		return fmt.Errorf("%d orders changed, and the input changes %d", len(l), len(want))
	}
	return nil
}

// behind returns the events that do not show yet.
func (l ledger) behind(events []event) []event {
	return slices.DeleteFunc(slices.Clone(events), func(e event) bool { return l[orders.ID(e.order)].version >= e.version })
}

// reconcileDeliveries fails unless versions holds each event once, in order per
// key. Nothing fails during a trial, so there is no excuse for a repeat.
func reconcileDeliveries(versions []int64, events []event) error {
	owed := make(map[int64]int, len(events))
	for _, e := range events {
		owed[e.version] = e.order
	}
	latest := map[int]int64{}
	for _, version := range versions {
		order, ok := owed[version]
		switch {
		case !ok:
			return fmt.Errorf("event %d came twice, or does not belong", version)
		case version < latest[order]:
			return fmt.Errorf("order %s got event %d after %d", orders.ID(order), version, latest[order])
		}
		delete(owed, version)
		latest[order] = version
	}
	if len(owed) > 0 {
		return fmt.Errorf("%d of %d events never came", len(owed), len(events))
	}
	return nil
}
