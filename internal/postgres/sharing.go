package postgres

import (
	"context"
	"slices"

	"github.com/pawl/pawl/internal/store"
)

// baseSettings are read by every transaction, because pawl's own statements and
// its COMMIT depend on them. They are restored in this order: a change of the
// session's user also changes the role.
var baseSettings = []string{"session_authorization", "role", "search_path", "lock_timeout", "statement_timeout", "synchronous_commit"}

// maxMemo bounds the footprints that a transaction keeps for itself.
const maxMemo = 64

// sharing implements store.Sharing for one transaction.
type sharing struct {
	catalog *catalog
	memo    map[string]store.Footprint

	// names and values are the session's settings from before the transaction.
	names, values []string
	// These are the limits that pawl sets.
	lockWait, briefLockWait, statementTime string

	hurried bool
	// setsSession says that a statement may change a setting beyond the
	// transaction, and spoiled that it cannot be brought back.
	setsSession, spoiled bool
}

// openingSQL keeps a stricter statement_timeout of the user's. A wait for a lock
// must end well before that, or it would be taken for a slow statement. A brief
// wait must also end before the server looks for a deadlock and picks a victim.
// OFFSET 0 makes it read the settings before it changes any.
const openingSQL = `SELECT settings,
		set_config('lock_timeout', greatest(1, least($1::bigint, statement / 4))::text, true),
		greatest(1, least($1::bigint, $2::bigint, statement / 4, deadlock / 5))::text,
		set_config('statement_timeout', statement::text, true),
		(SELECT count(pg_advisory_xact_lock_shared(mark)) FROM unnest($4::bigint[]) mark)
	FROM (SELECT least($3::bigint, nullif((extract(epoch FROM current_setting('statement_timeout')::interval) * 1000)::bigint, 0)) AS statement,
		(extract(epoch FROM current_setting('deadlock_timeout')::interval) * 1000)::bigint AS deadlock,
		ARRAY(SELECT coalesce(current_setting(name, true), '') FROM unnest($5::text[]) name) AS settings OFFSET 0) before`

// Opening implements store.Dialect. Settings and marks end with the transaction,
// so nothing stays behind on a pooled connection.
func (d Dialect) Opening(marks []int64, limits store.Limits) ([]*store.Statement, store.Sharing) {
	s := &sharing{catalog: d.catalog, memo: map[string]store.Footprint{}, names: d.catalog.knownSettings()}
	return []*store.Statement{
		{SQL: "BEGIN ISOLATION LEVEL READ COMMITTED"},
		{
			SQL:  openingSQL,
			Args: []any{limits.LockWait.Milliseconds(), limits.BriefLockWait.Milliseconds(), limits.Statement.Milliseconds(), marks, s.names},
			Each: func(row store.Row) error {
				return row.Scan(&s.values, &s.lockWait, &s.briefLockWait, &s.statementTime, nil)
			},
		},
	}, s
}

func (s *sharing) Footprint(ctx context.Context, conn store.Conn, sql string) (store.Footprint, error) {
	if f, known := s.memo[sql]; known {
		return f, nil
	}
	found, err := s.catalog.summarize(ctx, conn, sql)
	if err != nil {
		return store.Footprint{Traits: store.Opaque}, err
	}
	s.setsSession = s.setsSession || found.setsSession
	s.spoiled = s.spoiled || found.setsUnknown
	f := store.Footprint{Traits: found.Traits}
	for _, name := range found.Settings {
		if slices.Contains(s.names, name) {
			f.Settings = append(f.Settings, name)
		} else {
			f.Traits |= store.Lasts
			s.spoiled = s.spoiled || found.setsSession
		}
	}
	if len(s.memo) < maxMemo {
		s.memo[sql] = f
	}
	return f, nil
}

// Spoiled implements store.Spoiler.
func (s *sharing) Spoiled() bool { return s.spoiled }

func (s *sharing) EndRecord(f store.Footprint) []*store.Statement {
	var statements []*store.Statement
	if f.Has(store.DefersChecks) {
		statements = store.Plain("SET CONSTRAINTS ALL IMMEDIATE", "SET CONSTRAINTS ALL DEFERRED")
	}
	if len(f.Settings) == 0 {
		return statements
	}
	s.hurried = s.hurried || slices.Contains(f.Settings, "lock_timeout")
	restore := s.restore(f.Settings, s.briefLockWait, s.setsSession)
	restore.Barrier = f.Has(store.ChangesNames)
	return append(statements, restore)
}

func (s *sharing) Hurry() []*store.Statement {
	s.hurried = true
	return setLockWait(s.briefLockWait)
}

func (s *sharing) Reclaim(last store.Footprint) (check, restore []*store.Statement) {
	switch {
	case last.Traits != 0 || len(last.Settings) > 0:
		// What is opaque may have deferred a check, or changed any setting for good.
		all := s.restore(s.names, s.lockWait, true)
		all.Barrier = last.Has(store.ChangesNames)
		return store.Plain("SET CONSTRAINTS ALL IMMEDIATE"), []*store.Statement{all}
	case s.hurried:
		return nil, setLockWait(s.lockWait)
	}
	return nil, nil
}

func setLockWait(value string) []*store.Statement {
	return []*store.Statement{{SQL: "SELECT set_config('lock_timeout', $1, true)", Args: []any{value}}}
}

// restoreSQL leaves alone what has not changed, so that a setting that was never
// made stays NULL, and one from the server's configuration still follows that.
const restoreSQL = `SELECT count(set_config(name, value, local))
	FROM unnest($1::text[], $2::text[], $3::boolean[]) wanted (name, value, local)
	WHERE coalesce(current_setting(name, true), '') <> value`

// restore brings settings back to what they were after the Opening. With session
// it also undoes a SET without LOCAL, which would come back at COMMIT.
func (s *sharing) restore(wanted []string, lockWait string, session bool) *store.Statement {
	var names, values []string
	var local []bool
	add := func(name, value string, isLocal bool) {
		names, values, local = append(names, name), append(values, value), append(local, isLocal)
	}
	limits := map[string]string{"lock_timeout": lockWait, "statement_timeout": s.statementTime}
	for i, name := range s.names {
		switch limit, isLimit := limits[name]; {
		case !slices.Contains(wanted, name):
		case !isLimit:
			add(name, s.values[i], !session)
		case s.setsSession:
			add(name, s.values[i], false)
			add(name, limit, true)
		default:
			add(name, limit, true)
		}
	}
	return &store.Statement{SQL: restoreSQL, Args: []any{names, values, local}}
}
