package stores_test

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"testing"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/testkit/rig"
	"github.com/pawl/pawl/internal/testkit/testenv"
)

func continuationsMeanTheSame(t *testing.T, e *env) {
	e.createOrders(t, 3)
	type counted struct {
		sql  string
		rows int64
	}
	statements := []counted{
		{"UPDATE orders SET total = 1 WHERE run = ?", 3},
		{"UPDATE orders SET total = 1 WHERE run = ? AND id < 2 -- changes nothing", 2},
		{"UPDATE orders SET total = 1 WHERE run = ? AND id = 9;", 0},
		{"INSERT INTO orders (run, id, version, total) VALUES (?, 3, 0, 0)", 1},
		{"SELECT id FROM orders WHERE run = ?", 4},
		{"WITH o AS (SELECT id FROM orders WHERE run = ?) SELECT id FROM o WHERE id > 9", 0},
		{"DELETE FROM orders WHERE run = ? AND id = 3", 1},
	}
	if e.Kind == "mysql" {
		statements = append(statements, counted{"UPDATE orders SET total = 1 WHERE run = ? ORDER BY id LIMIT 2", 2})
	} else {
		statements = append(statements, counted{"UPDATE orders SET total = 1 WHERE run = ? RETURNING id", 3})
	}
	list := e.Rebind("SELECT id FROM orders WHERE run = ? ORDER BY id")
	j := e.job(t, func(_ context.Context, tx *tx, m message) error {
		for _, s := range statements {
			tx.Queue(e.Rebind(s.sql), e.run).Then(func(rows int64) error {
				if rows != s.rows {
					t.Errorf("%s counts %d rows, want %d", s.sql, rows, s.rows)
				}
				return nil
			})
		}
		first, absent, alone := -1, -1, -1
		var all []int
		tx.Queue(list, e.run).Scan(&first)
		tx.Queue(list, "no run").Scan(&absent)
		tx.Queue(list, e.run).Each(func(row pawl.Row) error {
			all = append(all, 0)
			return row.Scan(&all[len(all)-1])
		}).Then(func(int64) error {
			tx.Queue(list, e.run).Scan(&alone).Then(func(rows int64) error {
				if first != 0 || alone != 0 || absent != -1 || rows != 3 || !slices.Equal(all, []int{0, 1, 2}) {
					t.Errorf("Scan gave %d, %d of %d rows and %d; Each gave %v", first, alone, rows, absent, all)
				}
				e.insert(tx, m.Value)
				return nil
			})
			return nil
		})
		return nil
	})
	wantAllApplied(t, e, j.produce(1))
}

func versionGuardPublishesOnlyOnAMatch(t *testing.T, e *env) {
	// No other test's rows may be in this outbox.
	e = e.private(t)
	e.createOrders(t, 1)
	applied := e.kafka.Topic(t, 1)
	versions := []int{1, 3, 2, 3, 5, 4, 6}
	j := e.job(t, func(_ context.Context, tx *tx, m message) error {
		version := versions[m.Value]
		tx.Queue(e.Rebind("UPDATE orders SET version = ? WHERE run = ? AND id = 0 AND version < ?"), version, e.run, version).
			Then(func(rows int64) error {
				if rows == 0 {
					return nil
				}
				return tx.Publish(applied, m.Key, []byte(strconv.Itoa(version)))
			})
		return nil
	})
	j.config.SkipRelay = false
	j.produceKeyed(len(versions), func(int) string { return "order" }).start(e.pool(t, 4)).finish()
	j.AwaitRows("pawl_outbox", 0)
	var got []string
	for _, r := range e.kafka.ReadAll(t, applied) {
		got = append(got, string(r.Value))
	}
	if want := []string{"1", "3", "5", "6"}; !slices.Equal(slices.Compact(got), want) {
		t.Errorf("published %v, want %v", got, want)
	}
}

var nextStatus = map[string]string{"created": "paid", "paid": "shipped", "shipped": "returned", "returned": "created"}

// advanceOrder locks and reads an order, and writes what it has worked out from
// that. A stale read therefore loses a step.
func (e *env) advanceOrder(tx *tx, id int) {
	var status string
	var version, total int
	tx.Queue(e.Rebind("SELECT status, version, total FROM orders WHERE run = ? AND id = ?"+e.forUpdate()), e.run, id).
		Scan(&status, &version, &total).
		Then(func(rows int64) error {
			if rows == 0 {
				return pawl.Permanent(fmt.Errorf("no order %d", id))
			}
			tx.Queue(e.Rebind("UPDATE orders SET status = ?, version = ?, total = ? WHERE run = ? AND id = ?"),
				nextStatus[status], version+1, total+1, e.run, id)
			return nil
		})
}

func orderStateMachineStaysExact(t *testing.T, e *env) {
	const orders = 3
	steps := rig.Scale(21, 401)
	each(t, e, map[string]func(int) string{
		"repeated keys":             func(n int) string { return strconv.Itoa(n % orders) },
		"different keys on one row": strconv.Itoa,
	}, func(t *testing.T, e *env, key func(int) string) {
		e.createOrders(t, orders)
		j := e.job(t, func(_ context.Context, tx *tx, m message) error {
			e.advanceOrder(tx, m.Value%orders)
			return nil
		})
		j.options.BatchRecords = 12
		j.produceKeyed(orders*steps, key).start(e.pool(t, 2))
		outside := 0
		testenv.Eventually(t, "every record is done", func() bool {
			for id := range orders {
				e.Exec(t, "UPDATE orders SET total = total + 1 WHERE run = ? AND id = ?", e.run, id)
			}
			outside++
			return j.isDone()
		})
		j.finish()
		exact := e.Int(t, "SELECT COUNT(*) FROM orders WHERE run = ? AND status = 'paid' AND version = ? AND total = ?", e.run, steps, steps+outside)
		if exact != orders {
			t.Errorf("%d of %d orders are exact; order 0 totals %d, want %d", exact, orders, e.total(t, 0), steps+outside)
		}
	})
}

func blindWriteIsNotLostUnderALockingRead(t *testing.T, e *env) {
	e.createOrders(t, 1)
	j := e.job(t, func(_ context.Context, tx *tx, m message) error {
		if m.Value%2 == 0 {
			e.advanceOrder(tx, 0)
		} else {
			tx.Queue(e.addSQL(), e.run, 0)
		}
		return nil
	})
	if j.produce(10).start(e.pool(t, 2)).finish(); e.total(t, 0) != 10 {
		t.Errorf("the total is %d, want 10", e.total(t, 0))
	}
}
