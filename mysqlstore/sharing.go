package mysqlstore

import (
	"context"
	"strings"

	"github.com/pawl/pawl/internal/sqltext"
	"github.com/pawl/pawl/internal/store"
)

// sharing has little to do. MySQL's clock moves with each statement, it defers no
// check, and its variables would outlive a record's own transaction too.
type sharing struct{}

func (sharing) Footprint(_ context.Context, _ store.Conn, sql string) (store.Footprint, error) {
	var f store.Footprint
	text := sqltext.Uncomment(sql)
	if strings.Contains(text, "@") {
		f.Traits |= store.SurvivesRollback
	}
	for lexer := range sqltext.MySQL.Statements(text) {
		verb := lexer.NextInStatement()
		if common := store.VerbTraits(verb); common != 0 {
			f.Traits |= common
		} else if !verb.Is("SELECT", "INSERT", "UPDATE", "DELETE", "REPLACE", "WITH", "(") {
			f.Traits |= store.SurvivesRollback
		}
	}
	return f, nil
}

func (sharing) EndRecord(store.Footprint) []*store.Statement { return nil }

// Hurry can do nothing: the server's least wait is a second, which is in force.
func (sharing) Hurry() []*store.Statement { return nil }

func (sharing) Reclaim(store.Footprint) (check, restore []*store.Statement) { return nil, nil }
