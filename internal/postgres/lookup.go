package postgres

import (
	"context"
	"fmt"

	"github.com/pawl/pawl/internal/store"
)

// The lookups read only tables that every account may read, by their indexes, and
// call nothing that locks a user's table. Each takes the names or the IDs of one
// kind, and returns facts about them:
//
//	owner  the name or ID that the fact is about
//	uses   the uses of the owner for which it holds: 1 any, 2 inserts, 4 updates, 8 deletes, 16 defaults
//	what   see fact.effects
//	id     an object that it refers to
//	text   the rest
var lookups = [kinds]string{
	relationName: byName(`SELECT 'relation', oid FROM pg_class
		WHERE relname = wanted::name AND oid >= 16384 AND relkind IN ('r', 'p', 'v', 'm', 'f')`),
	functionName: byName(`SELECT 'function', oid FROM pg_proc WHERE proname = wanted::name`),
	fieldName: byName(`SELECT 'function', oid FROM pg_proc
		WHERE proname = wanted::name AND oid >= 16384 AND pronargs >= 1 AND pronargs - pronargdefaults <= 1
			AND (SELECT typtype IN ('c', 'p') FROM pg_type t WHERE t.oid = proargtypes[0])`),
	domainName: byName(`SELECT 'type', oid FROM pg_type WHERE typname = wanted::name AND oid >= 16384 AND typtype = 'd'`),
	operatorName: byName(`SELECT 'function', oprcode::oid FROM pg_operator
		WHERE oprname = wanted::name AND CASE WHEN oid >= 16384 THEN (SELECT provolatile <> 'i' FROM pg_proc p WHERE p.oid = oprcode) END`),

	// A setting can be restored if anyone may set it at any time. Reading it here
	// shows that an Opening can.
	settingName: `SELECT wanted, 1, 'restorable', 0::bigint, coalesce(current_setting(wanted, true), '')
		FROM unnest($1::text[]) wanted
		WHERE coalesce((SELECT context = 'user' FROM pg_settings WHERE lower(name) = wanted), strpos(wanted, '.') > 0)
			AND wanted NOT IN ('transaction_isolation', 'transaction_read_only', 'transaction_deferrable', 'temp_buffers')`,

	// In tgtype, 4 is INSERT, 8 DELETE and 16 UPDATE. An UPDATE that moves a row to
	// another partition also deletes and inserts it. Every deferrable constraint
	// and every foreign key has triggers, through which pg_constraint is found.
	relationID: byID("pg_class", `
		SELECT 1, 'temporary', 0::oid, '' WHERE o.relpersistence = 't'
		UNION ALL SELECT 1, 'opaque', 0, '' WHERE o.relkind = 'f'
		UNION ALL SELECT 1, 'relation', inhrelid, '' FROM pg_inherits WHERE o.relhassubclass AND inhparent = o.oid
		UNION ALL SELECT 1, 'time column', 0, attname::text FROM pg_attribute
			WHERE attrelid = o.oid AND attnum > 0 AND `+holdsTime+`
		UNION ALL SELECT 22, 'type', atttypid, '' FROM pg_attribute WHERE attrelid = o.oid AND atttypid >= 16384
		UNION ALL SELECT (SELECT CASE attgenerated WHEN '' THEN 16 ELSE 6 END FROM pg_attribute WHERE attrelid = adrelid AND attnum = adnum),
			'tree', 0, adbin::text FROM pg_attrdef WHERE adrelid = o.oid
		UNION ALL SELECT 6, 'tree', 0, conbin::text FROM pg_constraint WHERE o.relchecks > 0 AND conrelid = o.oid AND contype = 'c'
		UNION ALL SELECT 16, 'unique time', 0, (SELECT coalesce(bool_or(atthasdef), true) FROM pg_attribute
				WHERE attrelid = indrelid AND attnum = ANY (indkey) AND `+holdsTime+`)::text
			FROM pg_index WHERE indrelid = o.oid AND (indisunique OR indisexclusion)
				AND (SELECT bool_or(`+holdsTime+`) FROM pg_attribute WHERE attrelid = indexrelid AND attnum <= indnkeyatts)
		UNION ALL SELECT CASE polcmd WHEN 'a' THEN 2 WHEN 'd' THEN 8 ELSE 1 END, 'tree', 0, concat(polqual, ' ', polwithcheck)
			FROM pg_policy WHERE o.relrowsecurity AND polrelid = o.oid
		UNION ALL SELECT CASE ev_type WHEN '2' THEN 4 WHEN '3' THEN 2 WHEN '4' THEN 8 ELSE 1 END,
			CASE ev_type WHEN '1' THEN 'view' ELSE 'tree' END, 0, concat(ev_qual, ' ', ev_action)
			FROM pg_rewrite WHERE o.relhasrules AND o.relkind <> 'm' AND ev_class = o.oid
		UNION ALL SELECT (tgtype & 4) / 2 + (tgtype & 8) + CASE WHEN tgtype & 16 > 0 OR o.relispartition THEN 4 ELSE 0 END, f.what, f.id, f.text
			FROM pg_trigger, LATERAL (
				SELECT 'function', tgfoid, '' WHERE tgfoid >= 16384 OR tgconstraint = 0
				UNION ALL SELECT 'tree', 0, tgqual::text WHERE tgqual IS NOT NULL
				UNION ALL SELECT CASE WHEN tginitdeferred THEN 'deferred' ELSE 'deferrable' END, 0, '' WHERE tgdeferrable
				UNION ALL SELECT CASE WHEN action = 'd' THEN 'sets default' WHEN action = 'c' AND tgtype & 8 > 0 THEN 'deletes' ELSE 'updates' END, conrelid, ''
					FROM pg_constraint c, LATERAL (SELECT CASE WHEN tgtype & 8 > 0 THEN confdeltype ELSE confupdtype END) a (action)
					WHERE c.oid = tgconstraint AND confrelid = tgrelid AND tgtype & 4 = 0 AND action IN ('c', 'n', 'd')
			) f (what, id, text)
			WHERE o.relhastriggers AND tgrelid = o.oid AND tgenabled <> 'D'`),

	// Before PostgreSQL 14 there is no column prosqlbody, so it is not named as one.
	functionID: byID("pg_proc", `
		SELECT 1, CASE
				WHEN o.oid < 16384 OR lanname IN ('c', 'internal') THEN CASE o.provolatile WHEN 'v' THEN 'volatile' ELSE 'compiled' END
				WHEN lanname = 'sql' AND o.prosrc = '' THEN 'tree'
				WHEN lanname IN ('sql', 'plpgsql') THEN lanname::text
				WHEN o.provolatile = 'i' THEN 'compiled'
				ELSE 'opaque' END,
			0::oid, CASE
				WHEN o.oid < 16384 OR lanname NOT IN ('sql', 'plpgsql') THEN o.proname::text
				WHEN o.prosrc = '' THEN coalesce(to_jsonb(o) ->> 'prosqlbody', '')
				ELSE o.prosrc END
			FROM pg_language l WHERE l.oid = o.prolang
		UNION ALL SELECT 1, 'tree', 0, o.proargdefaults::text WHERE o.proargdefaults IS NOT NULL
		UNION ALL SELECT 1, 'checked type', id, '' FROM unnest(o.proargtypes::oid[] || o.prorettype) id WHERE o.oid >= 16384 AND id >= 16384
		UNION ALL SELECT 1, 'function', id, '' FROM pg_aggregate, unnest(ARRAY[aggtransfn::oid, aggfinalfn::oid]) id
			WHERE o.oid >= 16384 AND aggfnoid = o.oid AND id <> 0`),

	typeID: byID("pg_type", `
		SELECT 16, 'tree', 0::oid, o.typdefaultbin::text WHERE o.typdefaultbin IS NOT NULL
		UNION ALL SELECT 6, 'tree', 0, conbin::text FROM pg_constraint WHERE contypid = o.oid AND contype = 'c'
		UNION ALL SELECT 1, 'type', id, '' FROM unnest(ARRAY[o.typbasetype, o.typelem]) id WHERE id >= 16384
		UNION ALL SELECT 1, 'type', atttypid, '' FROM pg_attribute WHERE attrelid = o.typrelid AND atttypid >= 16384`),
}

// holdsTime is true of a pg_attribute that is a time, a timestamp, a domain over
// one of them or a range of timestamps. 1082 is date.
const holdsTime = `(atttypid IN (1083, 1114, 1184, 1266, 3908, 3910) OR atttypid >= 16384
	AND (SELECT typcategory = 'D' AND typbasetype <> 1082 FROM pg_type t WHERE t.oid = atttypid))`

// OFFSET 0 keeps the planner from a join that would read a whole catalog. The
// SELECT around $1 hides its length, which could make a plan look costly enough
// for the server to spend a second compiling it.
func byName(objects string) string {
	return `SELECT wanted, 1, what::text, id::bigint, ''::text FROM unnest((SELECT $1::text[])) wanted, LATERAL (` + objects + ` OFFSET 0) f (what, id)`
}

func byID(catalog, facts string) string {
	return `SELECT wanted, uses, what, id::bigint, text FROM unnest((SELECT $1::bigint[])) wanted,
		LATERAL (SELECT * FROM ` + catalog + ` WHERE oid = wanted::oid OFFSET 0) o, LATERAL (` + facts + `) f (uses, what, id, text)`
}

// fact is a row of a lookup.
type fact struct {
	uses int32
	what string
	id   int64
	text string
}

var traitOfFact = map[string]store.Trait{
	"temporary":  store.Lasts,
	"opaque":     store.Opaque,
	"deferred":   store.DefersChecks,
	"deferrable": store.ChecksAtOnce,
}

func (f fact) effects() *effects {
	e := &effects{}
	switch f.what {
	case "tree", "view":
		return scanTree(f.text, f.what == "view")
	case "sql", "plpgsql":
		return scan(f.text, f.what == "plpgsql")
	case "compiled", "volatile":
		e.Traits = compiledTraits(f.text, f.what == "volatile")
	case "unique time":
		e.keyHasTime, e.keyHasDefaultTime = true, f.text == "true"
	case "time column":
		e.timeColumns = []string{f.text}
	case "relation":
		e.references = []reference{{key: key{kind: relationID, id: f.id}, passes: true}}
	case "type":
		e.references = []reference{{key: key{kind: typeID, id: f.id}, passes: true}}
	case "checked type":
		e.refer(key{kind: typeID, id: f.id}, inserts)
	case "function":
		e.refer(key{kind: functionID, id: f.id}, reads)
	case "deletes":
		e.refer(key{kind: relationID, id: f.id}, deletes)
	case "updates":
		e.refer(key{kind: relationID, id: f.id}, updates)
	case "sets default":
		e.refer(key{kind: relationID, id: f.id}, updates|defaults)
	default:
		e.Traits = traitOfFact[f.what]
	}
	return e
}

// part is what an object does under some of its uses.
type part struct {
	uses use
	*effects
}

// lookUp reads the keys' parts in one round trip. A key that names nothing has none.
func lookUp(ctx context.Context, conn store.Conn, keys []key) (map[key][]part, error) {
	var names [kinds][]string
	var ids [kinds][]int64
	for _, k := range keys {
		names[k.kind], ids[k.kind] = append(names[k.kind], k.name), append(ids[k.kind], k.id)
	}
	parts := make(map[key][]part, len(keys))
	// The partitions of one table have most of their facts in common.
	known := map[fact]*effects{}
	var statements []*store.Statement
	for kind := range kinds {
		if len(names[kind]) == 0 {
			continue
		}
		owner := key{kind: kind}
		var wanted, into any = names[kind], &owner.name
		if kind >= relationID {
			wanted, into = ids[kind], &owner.id
		}
		statements = append(statements, &store.Statement{SQL: lookups[kind], Args: []any{wanted}, Each: func(row store.Row) error {
			var f fact
			if err := row.Scan(into, &f.uses, &f.what, &f.id, &f.text); err != nil {
				return err
			}
			if known[f] == nil {
				known[f] = f.effects()
			}
			parts[owner] = append(parts[owner], part{use(f.uses), known[f]})
			return nil
		}})
	}
	if _, err := conn.Run(ctx, statements, false); err != nil {
		return nil, fmt.Errorf("looking up what a statement refers to: %w", err)
	}
	return parts, nil
}
