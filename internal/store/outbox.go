package store

import (
	"context"
	"slices"
	"time"
)

const (
	rowsPerRead = 1000
	// HeldRetry is how long a refused record waits for its next try.
	HeldRetry = 3 * time.Second
)

// Bundle is a row of the outbox: records that one transaction published.
type Bundle struct {
	ID      int64
	Records int
	// Size is that of the records once the body is unpacked.
	Size int
	Body []byte
}

// Enqueue returns the statement that adds a bundle to the outbox.
func (s *Store) Enqueue(bundle Bundle) *Statement {
	return &Statement{
		SQL:  s.Bind("INSERT INTO pawl_outbox (records, size, created_at, body) VALUES (?, ?, " + s.Now() + ", ?)"),
		Args: []any{bundle.Records, bundle.Size, bundle.Body},
	}
}

// firstIDs runs a query for (id, size) and returns the ids that fit the budget,
// and at least one.
func (s *Store) firstIDs(ctx context.Context, statement *Statement, budget int) ([]int64, error) {
	var ids []int64
	statement.Each = func(row Row) error {
		var id int64
		var size int
		err := row.Scan(&id, &size)
		if budget > 0 {
			ids, budget = append(ids, id), budget-size
		}
		return err
	}
	err := s.run(ctx, statement)
	return ids, err
}

// Bundles returns the oldest bundles, of about budget bytes. It always reads
// from the start: a cursor would miss a row that commits late.
func (s *Store) Bundles(ctx context.Context, budget int) ([]Bundle, error) {
	ids, err := s.firstIDs(ctx, s.statement("SELECT id, size FROM pawl_outbox ORDER BY id LIMIT ?", rowsPerRead), budget)
	if err != nil || len(ids) == 0 {
		return nil, err
	}
	return query(ctx, s, s.whereIn("SELECT id, records, body FROM pawl_outbox WHERE", "id", ListOf(ids), "ORDER BY id"),
		func(b *Bundle) []any { return []any{&b.ID, &b.Records, &b.Body} })
}

// DeleteBundles removes bundles whose records are all sent or held.
func (s *Store) DeleteBundles(ctx context.Context, ids []int64) error {
	return s.deleteIDs(ctx, "pawl_outbox", ids)
}

// DeleteHeld removes held records.
func (s *Store) DeleteHeld(ctx context.Context, ids []int64) error {
	return s.deleteIDs(ctx, "pawl_outbox_held", ids)
}

func (s *Store) deleteIDs(ctx context.Context, table string, ids []int64) error {
	if len(ids) == 0 {
		return nil
	}
	return s.run(ctx, s.whereIn(s.DeleteByKey(table)+" WHERE", "id", ListOf(ids), ""))
}

// Held is a record that Kafka has refused, or that waits behind one.
type Held struct {
	ID int64
	// RecordID is the record's own, globally unique ID.
	RecordID string
	// Lane is the same for records that must stay in order.
	Lane  []byte
	Topic string
	// Refusal is empty for a record that only waits.
	Refusal string
	Body    []byte
}

// Hold keeps records in order. One that is already held is left as it is.
func (s *Store) Hold(ctx context.Context, records []Held) error {
	for len(records) > 0 {
		var args []any
		n := 0
		for size := 0; n < min(len(records), rowsPerRead) && size < 1<<20; n++ {
			r, wait := records[n], HeldRetry
			if r.Refusal == "" {
				wait = 0
			}
			args = append(args, r.RecordID, r.Lane, r.Topic, r.Refusal, len(r.Body), r.Body, wait.Milliseconds())
			size += len(r.Body)
		}
		err := s.run(ctx, s.statement("INSERT INTO pawl_outbox_held (record_id, lane, topic, refusal, size, body, created_at, retry_at) VALUES "+
			Repeat("(?,?,?,?,?,?,"+s.Now()+","+s.Now()+"+?)", n)+s.OnConflict("record_id", ""), args...))
		if err != nil {
			return err
		}
		records = records[n:]
	}
	return nil
}

// AnyHeld reports whether any record is held.
func (s *Store) AnyHeld(ctx context.Context) (bool, error) {
	ids, err := query(ctx, s, s.statement("SELECT id FROM pawl_outbox_held LIMIT 1"), only[int64])
	return len(ids) > 0, err
}

// HeldLanes returns those of the lanes that hold a record.
func (s *Store) HeldLanes(ctx context.Context, lanes [][]byte) ([][]byte, error) {
	var held [][]byte
	var statements []*Statement
	for chunk := range slices.Chunk(lanes, keysPerStatement) {
		statements = append(statements, collect(s.whereIn("SELECT DISTINCT lane FROM pawl_outbox_held WHERE", "lane", ListOf(chunk), ""), &held, only[[]byte]))
	}
	err := s.run(ctx, statements...)
	return held, err
}

// DueHeld returns the first records, in order, of lanes that are due for a try.
func (s *Store) DueHeld(ctx context.Context, budget int) ([]Held, error) {
	lanes, err := query(ctx, s, s.statement("SELECT lane FROM pawl_outbox_held WHERE retry_at <= "+s.Now()+" ORDER BY retry_at LIMIT ?", rowsPerRead), only[[]byte])
	if err != nil || len(lanes) == 0 {
		return nil, err
	}
	ids, err := s.firstIDs(ctx, s.whereIn("SELECT id, size FROM pawl_outbox_held WHERE", "lane", ListOf(lanes), "ORDER BY id LIMIT 1000"), budget)
	if err != nil || len(ids) == 0 {
		return nil, err
	}
	return query(ctx, s, s.whereIn("SELECT id, record_id, lane, topic, refusal, body FROM pawl_outbox_held WHERE", "id", ListOf(ids), "ORDER BY id"),
		func(h *Held) []any { return []any{&h.ID, &h.RecordID, &h.Lane, &h.Topic, &h.Refusal, &h.Body} })
}

// Refused notes why the records were refused again, and puts their lanes off.
func (s *Store) Refused(ctx context.Context, records []Held) error {
	if len(records) == 0 {
		return nil
	}
	var lanes [][]byte
	byRefusal := map[string][]int64{}
	for _, r := range records {
		lanes = append(lanes, r.Lane)
		byRefusal[r.Refusal] = append(byRefusal[r.Refusal], r.ID)
	}
	for refusal, ids := range byRefusal {
		if err := s.run(ctx, s.whereIn("UPDATE pawl_outbox_held SET refusal = ? WHERE", "id", ListOf(ids), "", refusal)); err != nil {
			return err
		}
	}
	return s.run(ctx, s.whereIn("UPDATE pawl_outbox_held SET retry_at = "+s.Now()+" + ? WHERE", "lane", ListOf(lanes),
		"AND retry_at <= "+s.Now(), HeldRetry.Milliseconds()))
}

// Backlog is what the outbox holds.
type Backlog struct {
	// Waiting and Held count records; Age is that of the oldest of either.
	Waiting, Held int64
	Age           time.Duration
}

// Backlog measures the outbox.
func (s *Store) Backlog(ctx context.Context) (Backlog, error) {
	var backlog Backlog
	measure := func(count, table string, into *int64) *Statement {
		statement := s.statement("SELECT COALESCE(" + count + ", 0), COALESCE(" + s.Now() + " - MIN(created_at), 0) FROM " + table)
		statement.Each = func(row Row) error {
			var age int64
			err := row.Scan(into, &age)
			backlog.Age = max(backlog.Age, time.Duration(age)*time.Millisecond)
			return err
		}
		return statement
	}
	err := s.run(ctx, measure("SUM(records)", "pawl_outbox", &backlog.Waiting), measure("COUNT(*)", "pawl_outbox_held", &backlog.Held))
	return backlog, err
}
