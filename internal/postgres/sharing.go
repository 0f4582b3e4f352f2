package postgres

import (
	"context"

	"github.com/pawl/pawl/internal/sqltext"
	"github.com/pawl/pawl/internal/store"
)

// sharing implements store.Sharing for one transaction.
type sharing struct {
	// lockWait and briefLockWait are values of lock_timeout.
	lockWait, briefLockWait string
	hurried                 bool
}

// openingSQL keeps a stricter statement_timeout of the user's. A wait for a lock
// must end well before that, or it would be taken for a slow statement. A brief
// wait must also end before the server looks for a deadlock and picks a victim.
const openingSQL = `SELECT set_config('lock_timeout', greatest(1, least($1::bigint, statement / 4))::text, true),
		greatest(1, least($1::bigint, $2::bigint, statement / 4, deadlock / 5))::text,
		set_config('statement_timeout', statement::text, true),
		(SELECT count(pg_advisory_xact_lock_shared(mark)) FROM unnest($4::bigint[]) mark)
	FROM (SELECT least($3::bigint, nullif((extract(epoch FROM current_setting('statement_timeout')::interval) * 1000)::bigint, 0)) AS statement,
		(extract(epoch FROM current_setting('deadlock_timeout')::interval) * 1000)::bigint AS deadlock OFFSET 0) limits`

// Opening implements store.Dialect. Settings and marks end with the transaction,
// so nothing stays behind on a pooled connection.
func (Dialect) Opening(marks []int64, limits store.Limits) ([]*store.Statement, store.Sharing) {
	s := &sharing{}
	return []*store.Statement{
		{SQL: "BEGIN ISOLATION LEVEL READ COMMITTED"},
		{
			SQL:  openingSQL,
			Args: []any{limits.LockWait.Milliseconds(), limits.BriefLockWait.Milliseconds(), limits.Statement.Milliseconds(), marks},
			Each: func(row store.Row) error { return row.Scan(&s.lockWait, &s.briefLockWait, nil, nil) },
		},
	}, s
}

func (s *sharing) Footprint(_ context.Context, _ store.Conn, sql string) (store.Footprint, error) {
	lexer := sqltext.PostgreSQL.Lex(sql)
	return store.Footprint{Traits: store.VerbTraits(lexer.Next())}, nil
}

func (s *sharing) EndRecord(store.Footprint) []*store.Statement { return nil }

func (s *sharing) Hurry() []*store.Statement {
	s.hurried = true
	return setLockWait(s.briefLockWait)
}

func (s *sharing) Reclaim(store.Footprint) (check, restore []*store.Statement) {
	if !s.hurried {
		return nil, nil
	}
	return nil, setLockWait(s.lockWait)
}

func setLockWait(value string) []*store.Statement {
	return []*store.Statement{{SQL: "SELECT set_config('lock_timeout', $1, true)", Args: []any{value}}}
}
