package trial

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"time"

	"github.com/pawl/pawl/internal/testkit/testenv"
	"github.com/pawl/pawl/lab/bench/accounts"
	"github.com/pawl/pawl/lab/bench/contestant"
	"github.com/pawl/pawl/lab/bench/orders"
)

// A database belongs to one trial.
type database struct {
	dialect orders.Dialect
	name    string
	admin   *sql.DB
	db      *sql.DB
	proxy   *testenv.Proxy
	// url is the contestant's way in, which alone has the added delay.
	url string
	// roundTrip is what that way really costs.
	roundTrip time.Duration
}

func (r *Rig) createDatabase(ctx context.Context, c Conditions) (*database, error) {
	adminURL := r.servers.Databases[c.Dialect]
	admin, err := orders.Open(adminURL)
	if err != nil {
		return nil, err
	}
	d := &database{dialect: c.Dialect, name: r.name(), admin: admin}
	if err := d.create(ctx, adminURL, c); err != nil {
		return nil, errors.Join(fmt.Errorf("create a %s database: %w", c.Dialect, err), d.drop())
	}
	return d, nil
}

func (d *database) create(ctx context.Context, adminURL string, c Conditions) (err error) {
	if _, err := d.admin.ExecContext(ctx, "CREATE DATABASE "+d.name); err != nil {
		return err
	}
	if d.url, err = rewrite(adminURL, func(u *url.URL) error { u.Path = "/" + d.name; return nil }); err != nil {
		return err
	}
	if d.db, err = orders.Open(d.url); err != nil {
		return err
	}
	if c.Workload == contestant.Transfers {
		err = accounts.Create(ctx, d.db, accountCount)
	} else {
		err = d.dialect.Load(ctx, d.db)
	}
	if err != nil {
		return err
	}
	if err := d.timeRoundTrip(ctx); err != nil || c.Delay == 0 {
		return err
	}
	return d.addDelay(ctx, c.Delay)
}

func (d *database) addDelay(ctx context.Context, delay time.Duration) (err error) {
	d.url, err = rewrite(d.url, func(u *url.URL) (err error) {
		if d.proxy, err = testenv.StartProxy(u.Host); err == nil {
			u.Host = d.proxy.Addr()
		}
		return err
	})
	if err != nil {
		return err
	}
	direct := d.roundTrip
	d.proxy.SetDelay(delay / 2)
	if err := d.timeRoundTrip(ctx); err != nil {
		return err
	}
	// The proxy and its timers add a delay of their own, which would weigh most
	// on whoever makes the most round trips.
	excess := min(d.roundTrip-direct-delay, delay/3)
	d.proxy.SetDelay((delay - excess) / 2)
	return d.timeRoundTrip(ctx)
}

func (d *database) drop() error {
	defer d.admin.Close()
	if d.proxy != nil {
		d.proxy.Close()
	}
	if d.db != nil {
		_ = d.db.Close()
	}
	statement := "DROP DATABASE IF EXISTS " + d.name
	if d.dialect == orders.Postgres {
		statement += " WITH (FORCE)"
	}
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	_, err := d.admin.ExecContext(ctx, statement)
	return err
}

func (d *database) timeRoundTrip(ctx context.Context) error {
	db, err := orders.Open(d.url)
	if err != nil {
		return err
	}
	defer db.Close()
	times := make([]time.Duration, 21)
	for i := range times {
		start := time.Now()
		if err := db.PingContext(ctx); err != nil {
			return err
		}
		times[i] = time.Since(start)
	}
	slices.Sort(times)
	d.roundTrip = times[len(times)/2]
	return nil
}

// await waits until each event shows in its order. That costs the database one
// look-up by key at a time.
func (d *database) await(ctx context.Context, events []event) error {
	for _, e := range events {
		err := until(ctx, func() (bool, error) {
			var version int64
			err := d.db.QueryRowContext(ctx, d.dialect.Version(), orders.ID(e.order)).Scan(&version)
			return version >= e.version, err
		})
		if err != nil {
			return fmt.Errorf("wait for version %d of order %s: %w", e.version, orders.ID(e.order), err)
		}
	}
	return nil
}

// changed returns the orders that are no longer as they were loaded.
func (d *database) changed(ctx context.Context) (ledger, error) {
	rows, err := d.db.QueryContext(ctx, `SELECT order_id, status, version, total_cents, events FROM orders
		WHERE status <> 'created' OR version <> 0 OR total_cents <> 0 OR events <> 0`)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	found := ledger{}
	for rows.Next() {
		var id string
		var row order
		if err := rows.Scan(&id, &row.status, &row.version, &row.cents, &row.events); err != nil {
			return nil, err
		}
		found[id] = row
	}
	return found, rows.Err()
}
