package load

import (
	"bufio"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/pawl/pawl/lab/bench/orders"
)

// Disordered is the status that a table with a sequence check gives an order
// for good, when an event comes after a later one.
const Disordered = "disordered"

// Count returns the one integer that a query selects. NULL is 0.
func Count(ctx context.Context, db *sql.DB, query string) (int64, error) {
	var n sql.NullInt64
	err := db.QueryRowContext(ctx, query).Scan(&n)
	return n.Int64, err
}

// AwaitCommits waits until the group has committed the end of the input to Kafka.
func (l *Load) AwaitCommits(ctx context.Context, group string) error {
	if err := l.Flush(ctx); err != nil {
		return err
	}
	return Drain(ctx, "uncommitted records of "+l.Topic, func() (int64, error) {
		commits, err := kadm.NewClient(l.client).FetchOffsets(ctx, group)
		left := int64(l.Records)
		for _, commit := range commits[l.Topic] {
			left -= max(0, commit.At)
		}
		return left, errors.Join(err, commits.Error())
	})
}

// AwaitOutbox waits until the relay has sent everything, and Follow has read it.
func (l *Load) AwaitOutbox(ctx context.Context, db *sql.DB) error {
	err := Drain(ctx, "rows of the outbox", func() (int64, error) {
		return Count(ctx, db, "SELECT (SELECT count(*) FROM pawl_outbox) + (SELECT count(*) FROM pawl_outbox_held)")
	})
	if err != nil {
		return err
	}
	return l.CatchUp(ctx)
}

func (l *Load) awaitFinish(ctx context.Context, group string, db *sql.DB) error {
	if err := l.AwaitCommits(ctx, group); err != nil {
		return err
	}
	return l.AwaitOutbox(ctx, db)
}

// Judge waits until the group has finished, and checks G1, G2, G3, G5 and G8
// against a table like that of examples/orders. Call it once, after Follow.
func (l *Load) Judge(ctx context.Context, group string, db *sql.DB, table string) error {
	// After a wait that failed, the checkers say what is missing.
	return errors.Join(l.awaitFinish(ctx, group, db), l.judge(ctx, db, table))
}

// JudgeSoFar is Judge for a consumer that was stopped early: each order must
// hold exactly its first so many events.
func (l *Load) JudgeSoFar(ctx context.Context, db *sql.DB, table string) error {
	for id := range l.Events {
		l.Ledger.Excused(id)
	}
	return errors.Join(l.AwaitOutbox(ctx, db), l.judge(ctx, db, table))
}

type row struct {
	status                 string
	version, cents, events int64
}

func (l *Load) judge(ctx context.Context, db *sql.DB, table string) error {
	found, err := readRows(ctx, db, table)
	if err != nil {
		return fmt.Errorf("read %s: %w", table, err)
	}
	err = errors.Join(l.reconcile(found), l.Ledger.ExactlyOnce())
	if l.Output != "" {
		err = errors.Join(err, l.Ledger.PublishedIfCommitted())
	}
	return err
}

func readRows(ctx context.Context, db *sql.DB, table string) (map[string]row, error) {
	rows, err := db.QueryContext(ctx, "SELECT order_id, status, version, total_cents, events FROM "+table+" WHERE events > 0")
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	found := map[string]row{}
	for rows.Next() {
		var id string
		var r row
		if err := rows.Scan(&id, &r.status, &r.version, &r.cents, &r.events); err != nil {
			return nil, err
		}
		found[id] = r
	}
	return found, rows.Err()
}

// reconcile notes an order's events as applied up to the version in its row,
// and fails unless those events, once each, make that row.
func (l *Load) reconcile(found map[string]row) error {
	want := map[string]row{}
	for id := range l.Events {
		order := orders.ID(l.order(id))
		if version := int64(id + 1); !l.poison(id) && version <= found[order].version {
			l.Ledger.Applied(id)
			want[order] = row{status(id), version, want[order].cents + cents(id), want[order].events + 1}
		}
	}
	var first error
	wrong := 0
	for order, got := range found {
		if got == want[order] {
			continue
		}
		guarantee := "G2"
		if got.events < want[order].events {
			guarantee = "G1"
		} else if got.events == want[order].events && got.status == Disordered {
			guarantee = "G3"
		}
		if wrong++; wrong == 1 {
			first = fmt.Errorf("%s: order %.20q is %+v, and its events make it %+v", guarantee, order, got, want[order])
		}
	}
	if wrong > 0 {
		return fmt.Errorf("%w (%d orders are wrong)", first, wrong)
	}
	return nil
}

// ReadCalls notes the calls in a file with a line of "version idempotency-key"
// for each, and returns how many were repeats of good events.
func (l *Load) ReadCalls(file string) (repeats int, err error) {
	calls, err := os.Open(file)
	if err != nil {
		return 0, err
	}
	defer calls.Close()
	lines := bufio.NewScanner(calls)
	for lines.Scan() {
		digits, key, _ := strings.Cut(lines.Text(), " ")
		version, _ := strconv.Atoi(digits)
		l.Ledger.Called(version-1, key)
		if l.Ledger.Calls(version-1) > 1 && !l.poison(version-1) {
			repeats++
		}
	}
	return repeats, lines.Err()
}
