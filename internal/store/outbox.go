package store

import (
	"context"
	"slices"
	"strconv"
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

	createdAt int64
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
	return query(ctx, s, s.whereIn("SELECT id, records, created_at, body FROM pawl_outbox WHERE", "id", ListOf(ids), "ORDER BY id"),
		func(b *Bundle) []any { return []any{&b.ID, &b.Records, &b.createdAt, &b.Body} })
}

// DeleteBundles removes bundles whose records are all sent or held.
func (s *Store) DeleteBundles(ctx context.Context, bundles []Bundle) error {
	return deleteRead(ctx, s, "pawl_outbox", bundles, func(b Bundle) (int64, int64) { return b.ID, b.createdAt })
}

// DeleteHeld removes held records.
func (s *Store) DeleteHeld(ctx context.Context, held []Held) error {
	return deleteRead(ctx, s, "pawl_outbox_held", held, func(h Held) (int64, int64) { return h.ID, h.createdAt })
}

// deleteRead deletes rows that were read earlier. A database that has failed
// over since may have given one of their IDs to a newer row, which must stay.
func deleteRead[T any](ctx context.Context, s *Store, table string, rows []T, identify func(T) (id, createdAt int64)) error {
	if len(rows) == 0 {
		return nil
	}
	var ids []int64
	var newest int64
	for _, row := range rows {
		id, createdAt := identify(row)
		ids, newest = append(ids, id), max(newest, createdAt)
	}
	return s.run(ctx, s.whereIn(s.DeleteByKey(table)+" WHERE created_at <= ? AND", "id", ListOf(ids), "", newest))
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

	createdAt int64
}

// Hold keeps records in order. One that is already held is left as it is.
func (s *Store) Hold(ctx context.Context, records []Held) error {
	for len(records) > 0 {
		n := 0
		for size := 0; n < min(len(records), rowsPerRead) && size < 1<<20; n++ {
			size += len(records[n].Body)
		}
		if err := s.holdNew(ctx, records[:n]); err != nil {
			return err
		}
		records = records[n:]
	}
	return nil
}

// holdNew fails if another relay holds one of the records at the same moment.
// Passing over that row would be wrong: MySQL reserves a statement's IDs when it
// starts, so the later records could get lower IDs than the other relay's.
func (s *Store) holdNew(ctx context.Context, records []Held) error {
	var ids, args []any
	for _, r := range records {
		ids = append(ids, r.RecordID)
	}
	known, err := query(ctx, s, s.statement("SELECT record_id FROM pawl_outbox_held WHERE record_id IN ("+Repeat("?", len(ids))+")", ids...), only[string])
	if err != nil {
		return err
	}
	n := 0
	for _, r := range records {
		if slices.Contains(known, r.RecordID) {
			continue
		}
		wait := HeldRetry
		if r.Refusal == "" {
			wait = 0
		}
		args = append(args, r.RecordID, r.Lane, r.Topic, r.Refusal, len(r.Body), r.Body, wait.Milliseconds())
		known, n = append(known, r.RecordID), n+1
	}
	if n == 0 {
		return nil
	}
	return s.run(ctx, s.statement("INSERT INTO pawl_outbox_held (record_id, lane, topic, refusal, size, body, created_at, retry_at) VALUES "+
		Repeat("(?,?,?,?,?,?,"+s.Now()+","+s.Now()+"+?)", n), args...))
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

// HeldPage is a step of a walk through the lanes that hold records.
type HeldPage struct {
	Lanes int
	// Due holds the first record of each lane that is due for a try.
	Due []Held
	// Next leads to the next page, and is nil on the last.
	Next []byte
}

// HeldPage returns the page at cursor, of about budget bytes. The first is at nil.
func (s *Store) HeldPage(ctx context.Context, cursor []byte, budget int) (HeldPage, error) {
	type head struct {
		id, size, wait int64
		lane           []byte
	}
	if cursor == nil {
		cursor = []byte{0}
	}
	heads, err := query(ctx, s, s.statement("SELECT h.id, h.size, h.retry_at - "+s.Now()+`, h.lane FROM pawl_outbox_held h
		JOIN (SELECT MIN(id) AS id FROM pawl_outbox_held WHERE lane > ? GROUP BY lane ORDER BY lane LIMIT ?) oldest ON oldest.id = h.id
		ORDER BY h.lane`, cursor, rowsPerRead), func(h *head) []any { return []any{&h.id, &h.size, &h.wait, &h.lane} })
	if err != nil {
		return HeldPage{}, err
	}
	var page HeldPage
	var ids []int64
	for _, h := range heads {
		if h.wait <= 0 {
			ids, budget = append(ids, h.id), budget-int(h.size)
		}
		if page.Lanes++; budget <= 0 || page.Lanes == rowsPerRead {
			page.Next = h.lane
			break
		}
	}
	page.Due, err = s.heldByID(ctx, ids)
	return page, err
}

// HeldIn returns the oldest records of the lanes, of about budget bytes.
func (s *Store) HeldIn(ctx context.Context, lanes [][]byte, budget int) ([]Held, error) {
	statement := s.whereIn("SELECT id, size FROM pawl_outbox_held WHERE", "lane", ListOf(lanes), "ORDER BY id LIMIT "+strconv.Itoa(rowsPerRead))
	ids, err := s.firstIDs(ctx, statement, budget)
	if err != nil {
		return nil, err
	}
	return s.heldByID(ctx, ids)
}

func (s *Store) heldByID(ctx context.Context, ids []int64) ([]Held, error) {
	if len(ids) == 0 {
		return nil, nil
	}
	return query(ctx, s, s.whereIn("SELECT id, record_id, lane, topic, refusal, created_at, body FROM pawl_outbox_held WHERE", "id", ListOf(ids), "ORDER BY id"),
		func(h *Held) []any {
			return []any{&h.ID, &h.RecordID, &h.Lane, &h.Topic, &h.Refusal, &h.createdAt, &h.Body}
		})
}

// Refused notes why the records were refused again, and puts their next try off.
func (s *Store) Refused(ctx context.Context, records []Held) error {
	byRefusal := map[string][]int64{}
	for _, r := range records {
		byRefusal[r.Refusal] = append(byRefusal[r.Refusal], r.ID)
	}
	for refusal, ids := range byRefusal {
		err := s.run(ctx, s.whereIn("UPDATE pawl_outbox_held SET refusal = ?, retry_at = "+s.Now()+" + ? WHERE", "id", ListOf(ids), "",
			refusal, HeldRetry.Milliseconds()))
		if err != nil {
			return err
		}
	}
	return nil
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
