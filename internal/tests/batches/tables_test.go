package batches_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/pawl/pawl/internal/testkit/testenv"
)

// createTables makes the tables of programs, with their first rows.
func createTables(t *testing.T, db *testenv.Database, programs []*program) {
	generated := map[string]string{
		"postgres": "BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY",
		"mysql":    "BIGINT AUTO_INCREMENT PRIMARY KEY",
		"sqlite":   "INTEGER PRIMARY KEY",
	}[db.Kind]
	db.Exec(t, "CREATE TABLE cells (program BIGINT, id BIGINT, amount BIGINT NOT NULL CHECK (amount >= 0), version BIGINT NOT NULL, PRIMARY KEY (program, id))")
	db.Exec(t, "CREATE TABLE notes (id "+generated+", program BIGINT, record BIGINT, amount BIGINT)")
	db.Exec(t, "CREATE TABLE commits (id "+generated+", program BIGINT, record BIGINT)")
	if db.Kind != "mysql" {
		db.Exec(t, "CREATE TABLE parents (program BIGINT, id BIGINT, PRIMARY KEY (program, id))")
		db.Exec(t, `CREATE TABLE children (program BIGINT, parent BIGINT, record BIGINT,
			FOREIGN KEY (program, parent) REFERENCES parents DEFERRABLE INITIALLY DEFERRED)`)
		db.Exec(t, "CREATE INDEX children_by_parent ON children (program, parent)")
	}
	if db.Kind == "postgres" {
		db.Exec(t, `CREATE FUNCTION set_tenant(tenant text) RETURNS void LANGUAGE plpgsql AS
			$$ BEGIN PERFORM set_config('app.tenant', tenant, true); END $$`)
	}

	var cells []string
	for _, p := range programs {
		for id := range p.cells {
			cells = append(cells, fmt.Sprintf("(%d, %d, %d, 0)", p.seed, id, (p.seed+37*id)%100))
		}
	}
	for chunk := range slices.Chunk(cells, 5000) {
		db.Exec(t, "INSERT INTO cells VALUES "+strings.Join(chunk, ", "))
	}
}

// readTables returns the rows of each program as text. Of generated IDs only the
// order shows.
func readTables(t *testing.T, db *testenv.Database) map[int][]string {
	queries := []string{
		"SELECT program, CONCAT('cell ', id, ': amount ', amount, ', version ', version) FROM cells ORDER BY program, id",
		"SELECT program, CONCAT('note of record ', record, ': ', amount) FROM notes ORDER BY id",
	}
	if db.Kind != "mysql" {
		queries = append(queries,
			"SELECT program, CONCAT('parent ', id) FROM parents ORDER BY program, id",
			"SELECT program, CONCAT('child of ', parent, ' from record ', record) FROM children ORDER BY program, parent, record")
	}
	return readByProgram[string](t, db, queries...)
}

// readCommits returns the records of each logged program in the order that they
// took effect.
func readCommits(t *testing.T, db *testenv.Database) map[int][]int {
	return readByProgram[int](t, db, "SELECT program, record FROM commits ORDER BY id")
}

func readByProgram[T any](t *testing.T, db *testenv.Database, queries ...string) map[int][]T {
	values := map[int][]T{}
	for _, query := range queries {
		rows, err := db.DB.QueryContext(t.Context(), query)
		testenv.Check(t, err)
		for rows.Next() {
			var seed int
			var value T
			testenv.Check(t, rows.Scan(&seed, &value))
			values[seed] = append(values[seed], value)
		}
		testenv.Check(t, rows.Err())
	}
	return values
}
