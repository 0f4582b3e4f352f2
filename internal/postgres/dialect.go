// Package postgres is pawl's SQL for PostgreSQL and its pipeline on a pgx
// connection, whichever pool that comes from.
package postgres

import (
	"embed"
	"fmt"
	"io/fs"
	"strconv"
	"strings"
	"time"

	"github.com/pawl/pawl/internal/store"
)

//go:embed migrations
var migrations embed.FS

const now = "(extract(epoch FROM statement_timestamp()) * 1000)::bigint"

// Dialect implements store.Dialect. The zero value can do all but Opening.
type Dialect struct {
	store.Standard
	catalog *catalog
}

// NewDialect returns the dialect for one database, whose schema it will remember.
func NewDialect() Dialect { return Dialect{catalog: newCatalog()} }

// Name implements store.Dialect.
func (Dialect) Name() string { return "PostgreSQL" }

// Migrations implements store.Dialect.
func (Dialect) Migrations() fs.FS { return migrations }

// MigrationLock implements store.Dialect. The number spells "pawl".
func (Dialect) MigrationLock() (lock, unlock []string) {
	return []string{"BEGIN ISOLATION LEVEL READ COMMITTED", "SELECT pg_advisory_xact_lock(1885435756)"}, []string{"COMMIT"}
}

// Bind implements store.Dialect.
func (Dialect) Bind(sql string) string {
	var bound strings.Builder
	for i, part := range strings.Split(sql, "?") {
		if i > 0 {
			bound.WriteString("$" + strconv.Itoa(i))
		}
		bound.WriteString(part)
	}
	return bound.String()
}

// Now implements store.Dialect.
func (Dialect) Now() string { return now }

// In implements store.Dialect.
func (Dialect) In(column string, values store.List) (string, []any) {
	return column + " = ANY(?)", []any{values.Slice}
}

// NoWait implements store.Dialect.
func (Dialect) NoWait() string { return " FOR UPDATE NOWAIT" }

// Pipelined implements store.Driver.
func (Dialect) Pipelined() bool { return true }

// Restore implements store.Dialect.
func (Dialect) Restore([]int64) []*store.Statement { return nil }

// Evict implements store.Dialect. pg_locks shows a 64-bit key in two halves.
func (Dialect) Evict(mark int64) *store.Statement {
	return &store.Statement{
		SQL: `SELECT pg_terminate_backend(pid) FROM pg_locks
			WHERE locktype = 'advisory' AND objsubid = 1 AND classid::bigint = $1 AND objid::bigint = $2`,
		Args: []any{mark >> 32, mark & 0xffffffff},
	}
}

// Advance implements store.Dialect.
func (Dialect) Advance(a store.Advance) *store.Statement {
	var partitions, epochs []int32
	var watermarks []int64
	var ranges [][]byte
	for _, p := range a.Positions {
		partitions, epochs = append(partitions, p.Partition), append(epochs, p.Epoch)
		watermarks, ranges = append(watermarks, p.Watermark), append(ranges, p.Ranges)
	}
	return &store.Statement{
		SQL: `UPDATE pawl_progress p
			SET watermark = n.watermark, done = n.done, leader_epoch = n.epoch, topic_id = $1, commits = commits + 1, updated_at = ` + now + `
			FROM unnest($2::int[], $3::bigint[], $4::bytea[], $5::int[]) n (partition_id, watermark, done, epoch)
			WHERE p.group_id = $6 AND p.topic = $7 AND p.token = $8 AND p.partition_id = n.partition_id`,
		Args: []any{a.TopicID, partitions, watermarks, ranges, epochs, a.Topic.Group, a.Topic.Name, a.Token},
	}
}

// Claim implements store.Dialect.
func (Dialect) Claim(keys [][]byte, _ int64, keep time.Duration) (insert, fresh *store.Statement) {
	return &store.Statement{
		SQL: fmt.Sprintf(`INSERT INTO pawl_inbox (id, expires_at) SELECT unnest($1::bytea[]), (SELECT %s + $2::bigint)
			ON CONFLICT (id) DO NOTHING RETURNING id`, now),
		Args: []any{keys, keep.Milliseconds()},
	}, nil
}
