package store

import (
	"context"
	"slices"
)

// Trait is a way in which a statement could tell that it shares its transaction.
type Trait uint16

// The traits.
const (
	// StampsTime is the use of a clock that stands still during a transaction,
	// such as PostgreSQL's now().
	StampsTime Trait = 1 << iota
	// OrdersByTime is sorting or matching rows by a time, which equal stamps would confuse.
	OrdersByTime
	// UniqueByTime is writing that clock into a unique key, so that equal stamps may
	// make the statement fail.
	UniqueByTime
	// DefersChecks leaves constraints or triggers to be checked at COMMIT.
	// Sharing.EndRecord checks them, and may leave every deferrable one deferred.
	DefersChecks
	// ChecksAtOnce meets a constraint that can be deferred, and by default is not.
	ChecksAtOnce
	// TakesSlot holds something until COMMIT that the server has few of: an
	// advisory lock or a subtransaction.
	TakesSlot
	// SetsSavepoint and UsesSavepoint are the user's own SAVEPOINT, and the
	// RELEASE or ROLLBACK TO that names one.
	SetsSavepoint
	UsesSavepoint
	// ChangesNames changes what the names in later statements refer to.
	ChangesNames
	// SurvivesRollback changes the state of the connection, such as a variable of
	// MySQL's, so it must not be sent on the chance of being taken back.
	SurvivesRollback
	// Lasts leaves state that only the end of the transaction is sure to clear.
	// That may survive a rollback too.
	Lasts

	// Opaque is a statement about which nothing could be shown.
	Opaque = StampsTime | OrdersByTime | ChecksAtOnce | ChangesNames | Lasts
)

// Footprint is what statements may do to their transaction, apart from reading
// and writing rows. The zero value is nothing.
type Footprint struct {
	Traits Trait
	// Settings names those that may change, and that Sharing.EndRecord restores.
	Settings []string
}

// Has reports whether f has any of the traits.
func (f Footprint) Has(traits Trait) bool { return f.Traits&traits != 0 }

// With returns the footprint of both. It changes neither.
func (f Footprint) With(other Footprint) Footprint {
	f.Traits |= other.Traits
	for _, name := range other.Settings {
		if !slices.Contains(f.Settings, name) {
			f.Settings = append(slices.Clip(f.Settings), name)
		}
	}
	return f
}

// Sharing keeps the records of one open transaction apart. It is not safe for
// concurrent use. The statements that it returns are new each time.
type Sharing interface {
	// Footprint errs towards too much. It may query conn, but usually answers from
	// memory. A setting that EndRecord could not restore gives Lasts.
	Footprint(ctx context.Context, conn Conn, sql string) (Footprint, error)
	// EndRecord does what the COMMIT of a record's own transaction would: it runs
	// the deferred checks, and then ends the record's settings. If a statement
	// fails, the record has failed. It is not called for a record that Lasts.
	EndRecord(Footprint) []*Statement
	// Hurry makes later statements wait for a lock only for Limits.BriefLockWait.
	Hurry() []*Statement
	// Reclaim goes before pawl's own last statements. last is the footprint of a
	// record that Lasts, or zero. check runs that record's deferred checks while
	// its settings still hold. restore brings back the role, the search path and
	// the limits that the transaction began with, and so also undoes Hurry.
	Reclaim(last Footprint) (check, restore []*Statement)
}

// Spoiler is a Sharing that can tell when a statement has changed the session in
// a way that nothing undoes, as RESET ALL does. The connection is then closed
// after the transaction, and the pool sets up a new one.
type Spoiler interface{ Spoiled() bool }
