package store

import "context"

// Holder is the hidden part of a public store. Embedding it lets this module's
// packages reach the tables, and nobody else.
type Holder struct {
	tables *Store
	// exec takes the driver's own type of transaction.
	exec func(ctx context.Context, tx any, s *Statement) error
}

func (h *Holder) holder() *Holder { return h }

// Public is a store that embeds a Holder.
type Public interface{ holder() *Holder }

// Attach gives a public store its driver. exec runs a statement in the
// application's own transaction.
func Attach[S Public, T any](s S, driver Driver, exec func(context.Context, T, *Statement) error) S {
	*s.holder() = Holder{&Store{Driver: driver}, func(ctx context.Context, tx any, s *Statement) error { return exec(ctx, tx.(T), s) }}
	return s
}

// Of returns the tables of a public store, or nil if it has none.
func Of(s Public) *Store { return s.holder().tables }

// ExecIn runs a statement in the application's own transaction.
func ExecIn(ctx context.Context, s Public, tx any, statement *Statement) error {
	return s.holder().exec(ctx, tx, statement)
}
