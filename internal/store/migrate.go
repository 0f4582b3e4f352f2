package store

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"strings"
	"time"
)

const migrationTime = 10 * time.Minute

// ErrNewerSchema says that this binary must not run on the database.
var ErrNewerSchema = errors.New("a newer pawl has changed the schema in a way that this version cannot use: upgrade this program")

// Migration is one numbered, forward-only change of the schema. Its last
// statement records it in pawl_migrations, so the SQL is whole as it stands.
type Migration struct {
	Version int
	Name    string
	SQL     string
}

// MigrationsOf returns all of a dialect's migrations in order.
func MigrationsOf(dialect Dialect) ([]Migration, error) {
	files := dialect.Migrations()
	names, err := fs.Glob(files, "migrations/*.sql")
	if err != nil {
		return nil, err
	}
	var migrations []Migration
	for i, name := range names {
		text, err := fs.ReadFile(files, name)
		if err != nil {
			return nil, err
		}
		migrations = append(migrations, Migration{Version: i + 1, Name: strings.TrimPrefix(name, "migrations/"), SQL: string(text)})
	}
	return migrations, nil
}

// statements relies on the files ending each statement with ";" and a blank line.
func (m Migration) statements() []*Statement {
	text := strings.TrimSuffix(strings.TrimSpace(strings.ReplaceAll(m.SQL, "\r\n", "\n")), ";")
	return Plain(strings.Split(text, ";\n\n")...)
}

// Pending returns the migrations that the database lacks. It issues no DDL.
func (s *Store) Pending(ctx context.Context) ([]Migration, error) {
	migrations, err := MigrationsOf(s)
	if err != nil {
		return nil, err
	}
	var version, oldestReader int
	read := s.statement("SELECT COALESCE(MAX(version), 0), COALESCE(MAX(oldest_reader), 0) FROM pawl_migrations")
	read.Each = func(row Row) error { return row.Scan(&version, &oldestReader) }
	if err := s.run(ctx, read); err != nil && s.Classify(err) != MissingTable {
		return nil, fmt.Errorf("reading the schema's version: %w", err)
	}
	if oldestReader > len(migrations) {
		return nil, ErrNewerSchema
	}
	return migrations[min(version, len(migrations)):], nil
}

// Migrate brings the schema up to date. Instances may call it together.
func (s *Store) Migrate(ctx context.Context) error {
	pending, err := s.Pending(ctx)
	if err != nil {
		return err
	}
	for _, migration := range pending {
		if err := s.apply(ctx, migration); err != nil {
			return fmt.Errorf("applying migration %s (if this account may not create tables, run `pawl migrate` with one that may): %w", migration.Name, err)
		}
	}
	return nil
}

func (s *Store) apply(ctx context.Context, migration Migration) error {
	conn, err := s.acquire(ctx)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, migrationTime)
	defer cancel()

	// Every statement of a migration can run twice: another instance may have
	// got there first, and MySQL cannot roll DDL back.
	lock, unlock := s.MigrationLock()
	for _, statement := range append(append(Plain(lock...), migration.statements()...), Plain(unlock...)...) {
		if _, err := conn.Run(ctx, []*Statement{statement}, true); err != nil {
			conn.Discard()
			return err
		}
	}
	conn.Release()
	return nil
}
