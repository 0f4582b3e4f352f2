package store

import (
	"fmt"
	"strings"
	"time"

	"github.com/pawl/pawl/internal/sqltext"
)

// Standard is the part of a Dialect that databases with ? placeholders and no
// arrays have in common.
type Standard struct {
	// Clock is the expression that Now returns.
	Clock string
	// Syntax is how Ends reads a statement.
	Syntax sqltext.Dialect
}

// Repeat joins n copies of text with commas.
func Repeat(text string, n int) string {
	return strings.TrimSuffix(strings.Repeat(text+",", n), ",")
}

// Plain returns statements that take no arguments.
func Plain(sqls ...string) []*Statement {
	statements := make([]*Statement, len(sqls))
	for i, sql := range sqls {
		statements[i] = &Statement{SQL: sql, Plain: true}
	}
	return statements
}

// Bind implements Dialect.
func (Standard) Bind(sql string) string { return sql }

// Now implements Dialect.
func (s Standard) Now() string { return s.Clock }

// In implements Dialect.
func (Standard) In(column string, values List) (string, []any) {
	return column + " IN (" + Repeat("?", len(values.Each)) + ")", values.Each
}

// OnConflict implements Dialect.
func (Standard) OnConflict(key, assignment string) string {
	if assignment == "" {
		return " ON CONFLICT (" + key + ") DO NOTHING"
	}
	return " ON CONFLICT (" + key + ") DO UPDATE SET " + assignment
}

// DeleteByKey implements Dialect.
func (Standard) DeleteByKey(table string) string { return "DELETE FROM " + table }

// UpdateByKey implements Dialect.
func (Standard) UpdateByKey(table string) string { return "UPDATE " + table }

// Advance implements Dialect. Counting commits makes every matched row a
// changed one, which is what MySQL reports.
func (s Standard) Advance(a Advance) *Statement {
	var watermarks, ranges, epochs, partitions []any
	for _, p := range a.Positions {
		watermarks = append(watermarks, p.Partition, p.Watermark)
		ranges = append(ranges, p.Partition, p.Ranges)
		epochs = append(epochs, p.Partition, p.Epoch)
		partitions = append(partitions, p.Partition)
	}
	args := append(append(watermarks, ranges...), epochs...)
	args = append(append(args, a.TopicID, a.Topic.Group, a.Topic.Name, a.Token), partitions...)
	choice := "CASE partition_id" + strings.Repeat(" WHEN ? THEN ?", len(partitions)) + " END"
	return &Statement{Args: args, SQL: fmt.Sprintf(`UPDATE pawl_progress
		SET watermark = %[1]s, done = %[1]s, leader_epoch = %[1]s, topic_id = ?, commits = commits + 1, updated_at = %s
		WHERE group_id = ? AND topic = ? AND token = ? AND partition_id IN (%s)`,
		choice, s.Clock, Repeat("?", len(partitions)))}
}

// InsertKeys begins the statement of a Claim.
func (s Standard) InsertKeys(keys [][]byte, token int64, keep time.Duration) *Statement {
	row := fmt.Sprintf("(?,%d,%s+%d)", token, s.Clock, keep.Milliseconds())
	return &Statement{
		SQL:  "INSERT INTO pawl_inbox (id, token, expires_at) VALUES " + Repeat(row, len(keys)),
		Args: ListOf(keys).Each,
	}
}
