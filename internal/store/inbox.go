package store

import (
	"bytes"
	"context"
	"crypto/sha256"
	"fmt"
	"slices"
	"time"
)

const (
	scopeBytes = 12
	// Longer keys are hashed. Shorter ones stay as they are, so that keys that
	// grow with time land side by side in the index.
	maxPlainKey = 64
	// keysPerStatement stays below every database's limit on placeholders.
	keysPerStatement = 5000
)

// Scope is the space within which inbox keys are compared.
type Scope [scopeBytes]byte

// NewScope returns the scope with the given name, which may have several parts.
func NewScope(name ...string) Scope {
	sum := sha256.Sum256(fmt.Appendf(nil, "%q", name))
	return Scope(sum[:scopeBytes])
}

// Key returns the stored form of a business key.
func (s Scope) Key(key string) string {
	if len(key) > maxPlainKey {
		sum := sha256.Sum256([]byte(key))
		return string(s[:]) + "#" + string(sum[:])
	}
	return string(s[:]) + "=" + key
}

// Keys is a set of inbox keys in their stored form.
type Keys map[string]bool

// sorted gives every transaction the same order of locks, so none deadlocks.
func (k Keys) sorted() [][]byte {
	keys := make([][]byte, 0, len(k))
	for key := range k {
		keys = append(keys, []byte(key))
	}
	slices.SortFunc(keys, bytes.Compare)
	return keys
}

func (k Keys) addFrom(row Row) error {
	var key []byte
	err := row.Scan(&key)
	k[string(key)] = true
	return err
}

// Claim inserts the keys and returns those that were not there. It waits for
// any other transaction that is claiming one of them.
func (tx *Tx) Claim(ctx context.Context, keys Keys, keep time.Duration) (Keys, error) {
	fresh := make(Keys, len(keys))
	for chunk := range slices.Chunk(keys.sorted(), keysPerStatement) {
		insert, listFresh := tx.store.Claim(chunk, tx.Token, keep)
		if insert.Counted = true; listFresh == nil {
			insert.Each = fresh.addFrom
		}
		if err := runOwn(ctx, tx.Conn, insert); err != nil {
			return nil, err
		}
		if insert.Count == int64(len(chunk)) && listFresh != nil {
			for _, key := range chunk {
				fresh[string(key)] = true
			}
		} else if listFresh != nil {
			listFresh.Each = fresh.addFrom
			if err := runOwn(ctx, tx.Conn, listFresh); err != nil {
				return nil, err
			}
		}
	}
	return fresh, nil
}

// Unclaim returns the statements that give back keys which Claim returned.
func (tx *Tx) Unclaim(keys Keys) []*Statement {
	var statements []*Statement
	for chunk := range slices.Chunk(keys.sorted(), keysPerStatement) {
		statements = append(statements, tx.store.whereIn(tx.store.DeleteByKey("pawl_inbox")+" WHERE", "id", ListOf(chunk), ""))
	}
	return statements
}

// Seen returns those of the keys that are in the inbox.
func (s *Store) Seen(ctx context.Context, keys Keys) (Keys, error) {
	seen := Keys{}
	var statements []*Statement
	for chunk := range slices.Chunk(keys.sorted(), keysPerStatement) {
		statement := s.whereIn("SELECT id FROM pawl_inbox WHERE", "id", ListOf(chunk), "")
		statement.Each = seen.addFrom
		statements = append(statements, statement)
	}
	return seen, s.run(ctx, statements...)
}

// Sweep deletes up to limit expired keys, and returns how many it found.
func (s *Store) Sweep(ctx context.Context, limit int) (int, error) {
	expired := "expires_at < " + s.Now()
	keys, err := query(ctx, s, s.statement("SELECT id FROM pawl_inbox WHERE "+expired+" ORDER BY expires_at LIMIT ?", limit), only[[]byte])
	if err != nil || len(keys) == 0 {
		return 0, err
	}
	// A key that was swept and claimed anew since the read must stay.
	return len(keys), s.run(ctx, s.whereIn(s.DeleteByKey("pawl_inbox")+" WHERE", "id", ListOf(keys), "AND "+expired))
}
