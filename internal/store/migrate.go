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
// statement records it in pawl_migrations, so the SQL is whole as it stands. The
// first statement of the first migration creates that table.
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

func (s *Store) readVersion(version, oldestReader *int) *Statement {
	read := s.statement("SELECT COALESCE(MAX(version), 0), COALESCE(MAX(oldest_reader), 0) FROM pawl_migrations")
	read.Each = func(row Row) error { return row.Scan(version, oldestReader) }
	return read
}

// Pending returns the migrations that the database lacks. It issues no DDL.
func (s *Store) Pending(ctx context.Context) ([]Migration, error) {
	migrations, err := MigrationsOf(s)
	if err != nil {
		return nil, err
	}
	var version, oldestReader int
	if err := s.run(ctx, s.readVersion(&version, &oldestReader)); err != nil && s.Classify(err) != MissingTable {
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

	run := func(statements ...*Statement) {
		for _, statement := range statements {
			if err == nil {
				_, err = conn.Run(ctx, []*Statement{statement}, true)
			}
		}
	}

	lock, unlock := s.MigrationLock()
	run(Plain(lock...)...)
	statements := migration.statements()
	if migration.Version == 1 {
		run(statements[0])
		statements = statements[1:]
	}
	// An instance that got there first is consuming by now, and even DDL that
	// changes nothing would lock its tables.
	var version, oldestReader int
	if run(s.readVersion(&version, &oldestReader)); version < migration.Version {
		// Every statement can run twice, since MySQL cannot roll DDL back.
		run(statements...)
	}
	if run(Plain(unlock...)...); err != nil {
		conn.Discard()
		return err
	}
	conn.Release()
	return nil
}
