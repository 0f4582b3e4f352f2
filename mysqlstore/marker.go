package mysqlstore

import (
	"context"
	"errors"
	"slices"

	"github.com/pawl/pawl/internal/store"
)

// marker follows a statement that returns no rows, in a packet whose result sets
// are read. It gives the statement's count, and shows that the server got past it.
//
// It also changes what ROW_COUNT() and FOUND_ROWS() return. So in one Run, the
// statement before one that looks back goes alone. A Run cannot know what the
// next will begin with, and sending every last statement alone would cost a round
// trip. So that is done only from the first time that it would have mattered.
const marker = ";SELECT ROW_COUNT()"

var errMarkerSeen = errors.New("ROW_COUNT() or FOUND_ROWS() came after a statement of pawl's own; the transaction must run again")

// checkLookBack is for a statement that looks back at an earlier Run.
func (c *conn) checkLookBack() error {
	c.looksBack.Store(true)
	if c.endedInMarker {
		return errMarkerSeen
	}
	return nil
}

// mustGoAlone reports whether no marker may follow steps[i].
func (c *conn) mustGoAlone(steps []step, i int) bool {
	if steps[i].shape.returnsRows {
		return false
	}
	if i+1 < len(steps) {
		return steps[i+1].shape.looksBack
	}
	return c.looksBack.Load() && !steps[i].Plain
}

// Native implements store.Conn.
func (c *conn) Native(ctx context.Context, loan *store.Loan) (any, func() error, error) {
	tx, finish, err := c.Conn.Native(ctx, loan)
	return tx, func() error {
		err := finish()
		sent := loan.Statements()
		if len(sent) == 0 {
			return err
		}
		// A handler may prepare its statements in any order.
		if c.endedInMarker && slices.ContainsFunc(sent, func(sql string) bool { return newShape(sql).looksBack }) {
			err = c.checkLookBack()
		}
		c.endedInMarker = false
		return err
	}, err
}
