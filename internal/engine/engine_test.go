package engine

import (
	"testing"

	"github.com/pawl/pawl/internal/sched"
	"github.com/pawl/pawl/internal/store"
)

type poolOf struct {
	store.Driver
	transactions int
}

func (p poolOf) Transactions() int { return p.transactions }

func TestTopicsShareThePoolAndLeaveHalfToTheProgram(t *testing.T) {
	for name, c := range map[string]struct{ pool, topics, transactions, native int }{
		"a large pool":                 {pool: 63, topics: 1, transactions: 4, native: 16},
		"half for native handlers":     {pool: 19, topics: 1, transactions: 4, native: 10},
		"two topics":                   {pool: 7, topics: 2, transactions: 3, native: 2},
		"more topics than connections": {pool: 3, topics: 5, transactions: 1},
		"no limit":                     {topics: 2, transactions: 4},
	} {
		e := Engine{config: Config{Store: &store.Store{Driver: poolOf{transactions: c.pool}}}}
		if got := e.sharePool(sched.Transactions{Usual: 4, Most: 16}, c.topics); got.Usual != c.transactions || got.Most != c.native {
			t.Errorf("%s: %+v transactions, want %d and %d", name, got, c.transactions, c.native)
		}
	}
}
