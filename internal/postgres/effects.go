package postgres

import (
	"slices"

	"github.com/pawl/pawl/internal/store"
)

// use is what a statement does with an object.
type use uint8

const (
	// reads is part of every use.
	reads use = 1 << iota
	inserts
	updates
	deletes
	// defaults is filling a column with its default.
	defaults

	anyUse = reads | inserts | updates | deletes | defaults
)

// kind is what a key stands for.
type kind uint8

const (
	// A name stands for all objects that have it, in any schema, so that nothing
	// depends on the search path.
	relationName kind = iota
	functionName
	// fieldName is a name after a dot, which may call a function on a row.
	fieldName
	domainName
	operatorName
	settingName

	relationID
	functionID
	typeID

	kinds
)

// key is something that can be looked up in the catalog.
type key struct {
	kind kind
	name string
	id   int64
}

// reference is a use of an object.
type reference struct {
	key
	use use
	// passes adds the use of the object that holds the reference, as from a view
	// to its table.
	passes bool
}

// effects is what a statement or a part of the schema does by itself, and what
// it refers to.
type effects struct {
	store.Footprint
	// setsSession says that a setting may be changed beyond the transaction, and
	// setsUnknown that its name is not known either.
	setsSession, setsUnknown bool
	references               []reference
	// sorted names what rows are sorted by. sortsAny stands for every name.
	sorted   []string
	sortsAny bool
	// timeColumns names columns that hold a time.
	timeColumns []string
	// keyHasTime says that a unique key holds a time, and keyHasDefaultTime that such
	// a column has a default.
	keyHasTime, keyHasDefaultTime bool
	// namesClock says that a text reads the transaction's clock itself, and
	// takesConflicts that it may go on after meeting a key that exists.
	namesClock, takesConflicts bool
}

func (e *effects) refer(k key, u use) {
	e.references = append(e.references, reference{key: k, use: u | reads})
}

// add takes on all of other but its references.
func (e *effects) add(other *effects) {
	e.Footprint = e.With(other.Footprint)
	e.setsSession = e.setsSession || other.setsSession
	e.setsUnknown = e.setsUnknown || other.setsUnknown
	e.sortsAny = e.sortsAny || other.sortsAny
	e.keyHasTime = e.keyHasTime || other.keyHasTime
	e.keyHasDefaultTime = e.keyHasDefaultTime || other.keyHasDefaultTime
	e.namesClock = e.namesClock || other.namesClock
	e.takesConflicts = e.takesConflicts || other.takesConflicts
	e.sorted = union(e.sorted, other.sorted)
	e.timeColumns = union(e.timeColumns, other.timeColumns)
}

// timeTraits returns the traits that only the sum of all effects shows.
func (e *effects) timeTraits() store.Trait {
	stampsKey := e.Has(store.StampsTime) && (e.keyHasDefaultTime || e.keyHasTime && e.namesClock)
	switch {
	case e.sortsByTime(), stampsKey && e.takesConflicts:
		return store.OrdersByTime
	case stampsKey:
		return store.UniqueByTime
	}
	return 0
}

func (e *effects) sortsByTime() bool {
	return slices.ContainsFunc(e.timeColumns, func(name string) bool { return e.sortsAny || slices.Contains(e.sorted, name) })
}

func union(names, more []string) []string {
	for _, name := range more {
		if !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	return names
}
