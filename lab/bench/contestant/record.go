package contestant

import (
	"cmp"
	"context"
	"database/sql"
	"encoding/json"
	"errors"

	"github.com/pawl/pawl/lab/bench/accounts"
	"github.com/pawl/pawl/lab/bench/orders"
)

// openPool returns a pool of job.Workers connections, all open, so that
// connecting is not timed.
func openPool(ctx context.Context, job Job) (*sql.DB, error) {
	db, err := orders.Open(job.Database)
	if err != nil {
		return nil, err
	}
	if err := fill(ctx, db, min(job.Workers, job.Partitions)); err != nil {
		return nil, errors.Join(err, db.Close())
	}
	return db, nil
}

func fill(ctx context.Context, db *sql.DB, size int) error {
	db.SetMaxOpenConns(size)
	db.SetMaxIdleConns(size)
	return holdAtOnce(ctx, size, db.Conn, func(conn *sql.Conn) { _ = conn.Close() })
}

// holdAtOnce makes a pool open so many connections.
func holdAtOnce[C any](ctx context.Context, size int, acquire func(context.Context) (C, error), release func(C)) error {
	for range size {
		conn, err := acquire(ctx)
		if err != nil {
			return err
		}
		defer release(conn)
	}
	return nil
}

// perRecord is the handler of the Go peers that take a transaction per record.
type perRecord struct {
	job   Job
	db    *sql.DB
	meter *Meter
}

// handle applies a record's value, and says whether to publish it. Like the
// Spring peers, these publish after the commit without an outbox, which is
// cheaper than pawl's guarantee.
func (p perRecord) handle(value []byte) (publish bool, err error) {
	p.meter.Begin()
	if p.job.Workload == Transfers {
		return false, p.transfer(value)
	}
	var event orders.Event
	if err := json.Unmarshal(value, &event); err != nil {
		return false, err
	}
	// No context is passed, because the drivers pay to watch one.
	tx, err := p.db.Begin()
	if err != nil {
		return false, err
	}
	if admitted, err := p.admit(tx, event); err != nil || !admitted {
		return false, errors.Join(err, tx.Rollback())
	}
	if _, err := tx.Exec(cmp.Or(p.job.Update, p.job.Dialect().Update()), event.UpdateArgs()...); err != nil {
		return false, errors.Join(err, tx.Rollback())
	}
	if err := tx.Commit(); err != nil {
		return false, err
	}
	p.meter.Committed(event)
	return p.job.Workload.Publishes(), nil
}

func (p perRecord) transfer(value []byte) error {
	var transfer accounts.Transfer
	if err := json.Unmarshal(value, &transfer); err != nil {
		return err
	}
	tx, err := p.db.Begin()
	if err != nil {
		return err
	}
	for _, leg := range transfer.Legs() {
		if _, err := tx.Exec(accounts.Add(p.job.Dialect()), leg.Cents, leg.Account); err != nil {
			return errors.Join(err, tx.Rollback())
		}
	}
	return tx.Commit()
}

func (p perRecord) admit(tx *sql.Tx, event orders.Event) (bool, error) {
	switch p.job.Workload {
	case Full:
		result, err := tx.Exec(p.job.Dialect().Claim(), event.EventID)
		if err != nil {
			return false, err
		}
		claimed, err := result.RowsAffected()
		return claimed == 1, err
	case Decide:
		var version int64
		err := tx.QueryRow(p.job.Dialect().Lock(), event.OrderID).Scan(&version)
		return event.Version > version, err
	default:
		return true, nil
	}
}
