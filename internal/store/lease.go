package store

import (
	"context"
	"time"
)

// leaseTime is how long a holder that has died keeps the others waiting.
const leaseTime = 5 * time.Second

// Lease lets one instance at a time do a job. It is a row, not a session's
// lock, so it works behind a pooler. Two holders can overlap when one is
// frozen, so the job must stay correct then; the lease only saves work.
type Lease struct {
	store   *Store
	name    string
	holder  int64
	checked time.Time
	held    bool
}

// Lease returns a handle on the named lease, for one goroutine.
func (s *Store) Lease(name string) *Lease { return &Lease{store: s, name: name, holder: NewToken()} }

// Hold takes or renews the lease, and reports whether this handle has it. It
// asks the database at most twice a second.
func (l *Lease) Hold(ctx context.Context) (bool, error) {
	if time.Since(l.checked) < leaseTime/10 {
		return l.held, nil
	}
	s := l.store
	take := s.statement("UPDATE pawl_leases SET holder = ?, expires_at = "+s.Now()+" + ? WHERE name = ? AND (holder = ? OR expires_at < "+s.Now()+")",
		l.holder, leaseTime.Milliseconds(), l.name, l.holder)
	if l.checked.IsZero() {
		if err := s.run(ctx, s.statement("INSERT INTO pawl_leases (name, holder, expires_at) VALUES (?, 0, 0)"+s.OnConflict("name", ""), l.name)); err != nil {
			return false, err
		}
	}
	if err := s.run(ctx, take); err != nil {
		return false, err
	}
	l.checked, l.held = time.Now(), take.Count > 0
	return l.held, nil
}

// Release hands the lease on without the wait for it to expire, if it can.
func (l *Lease) Release(ctx context.Context) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
	defer cancel()
	if l.held {
		l.held = false
		_ = l.store.run(ctx, l.store.statement("UPDATE pawl_leases SET expires_at = 0 WHERE name = ? AND holder = ?", l.name, l.holder))
	}
}
