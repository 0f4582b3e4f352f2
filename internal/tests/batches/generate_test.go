package batches_test

import (
	"fmt"
	"hash/crc32"
	"math/rand/v2"
	"slices"
	"strconv"
)

// style is the broad shape of a program.
type style string

const (
	// In the first three, continuations queue nothing.
	readOnly    style = "reads that publish"
	guardOnly   style = "guards that publish"
	publishOnly style = "any statements that publish"
	sparse      style = "rows that rarely collide"
	hot         style = "hot rows"
	mixed       style = "mixed"
)

var styles = []style{sparse, mixed, publishOnly, hot, guardOnly, mixed, sparse, readOnly, hot, mixed}

// styleRun neighbouring seeds share a style, because pawl adapts to what it has
// lately seen, and would otherwise stay in its most careful mode.
const styleRun = 3

// generator makes one program.
type generator struct {
	*rand.Rand
	*program
	kind string
	// Each feature is in only some programs, so that no one of them hides the
	// faults of the others by making pawl careful.
	natives, settings, savepoints, ids bool

	// The record that is being made:
	n                          int
	hasSavepoint, readsSetting bool
}

func generate(seed int, kind string, f form) *program {
	p := &program{seed: seed, style: styles[seed/styleRun%len(styles)]}
	g := &generator{Rand: rand.New(rand.NewPCG(uint64(seed), uint64(crc32.ChecksumIEEE([]byte(f))))), program: p, kind: kind}

	size := 4 + g.IntN(16) + g.IntN(2)*g.IntN(30)
	if seed%100 == 2 {
		size = 200 + g.IntN(200)
	}
	switch p.style {
	case hot:
		p.cells = 1 + g.IntN(2)
	case sparse:
		p.cells = 4 * size
	default:
		p.cells = 3 + g.IntN(6)
	}
	// Long stretches have no failure, since pawl is also more careful after one.
	p.mayFail = seed/13%3 != 1 && g.chance(60)
	// Calls end in any order, even when none fails.
	p.logged = p.mayFail || f == call
	if p.style != readOnly && p.style != guardOnly {
		g.natives = f != call && g.chance(25)
		g.settings = !f.loops() && kind != "sqlite" && g.chance(30)
		p.deferred = !f.loops() && kind != "mysql" && g.chance(25)
		g.savepoints = g.chance(20)
		// SQLite would give the ID of an insert that was undone to another row.
		g.ids = !g.savepoints && g.chance(30)
	}

	keys, hasInbox := 1+g.IntN(size), g.chance(25)
	for g.n = range size {
		r := record{key: fmt.Sprint(seed, "/", g.IntN(keys)), steps: g.handler()}
		if hasInbox && g.chance(70) {
			r.inboxKey = fmt.Sprint(seed, "/", g.IntN(size))
		}
		p.records = append(p.records, r)
	}
	return p
}

func (g *generator) chance(percent int) bool { return g.IntN(100) < percent }

func pick[T any](g *generator, choices ...T) T { return choices[g.IntN(len(choices))] }

func (g *generator) handler() []step {
	g.hasSavepoint, g.readsSetting = false, false
	steps := g.block(0)
	if g.readsSetting && g.kind == "mysql" {
		// A user variable outlives a transaction, so only a record that has set it
		// knows its value.
		steps = slices.Insert(steps, 0, g.setSetting())
	}
	return steps
}

// block makes a handler or, at a depth above 0, a continuation.
func (g *generator) block(depth int) (steps []step) {
	for range 1 + g.IntN(max(1, 3-depth)) {
		steps = append(steps, g.steps(depth)...)
	}
	// In a continuation or after a native read, the failure depends on data.
	if g.mayFail && g.chance(4+12*min(depth, 1)) {
		failure := step{action: pick(g, refuse, refuse, fail, crash), oneIn: 3}
		steps = slices.Insert(steps, g.IntN(len(steps)+1), failure)
	}
	return steps
}

func (g *generator) steps(depth int) []step {
	switch {
	case depth > 0 && slices.Contains([]style{readOnly, guardOnly, publishOnly}, g.style):
		return []step{{action: publish, oneIn: pick[int64](g, 0, 0, 2)}}
	case g.style == readOnly:
		return []step{g.finish(g.read(), depth)}
	case g.style == guardOnly:
		return []step{g.finish(g.guard(), depth)}
	case g.settings && g.chance(30):
		return []step{g.finish(pick(g, g.setSetting, g.readSetting)(), depth)}
	case g.deferred && g.chance(25):
		return g.family(depth)
	case g.savepoints && !g.hasSavepoint && g.chance(25):
		return g.savepoint()
	case g.ids && g.style != publishOnly && g.chance(20):
		return g.generatedID()
	case g.mayFail && g.chance(6):
		return []step{g.finish(g.risk(), depth)}
	case g.chance(12):
		return []step{{action: publish}}
	case g.chance(55 - 25*min(depth, 1)):
		return []step{g.finish(g.read(), depth)}
	}
	s := g.finish(g.write(), depth)
	if depth > 0 && g.chance(20) {
		s.oneIn = 2
	}
	return []step{s}
}

// finish makes a statement native, gives it a continuation, or leaves it as it is.
func (g *generator) finish(s step, depth int) step {
	percent := map[action]int{write: 8, count: 60, scan: 75, scanAll: 75}[s.action]
	switch {
	case g.natives && g.chance(25):
		s.native = true
	case depth < 3 && g.chance(percent):
		s.then = g.block(depth + 1)
	}
	return s
}

func sqlStep(a action, sql string, args ...any) step { return step{action: a, sql: sql, args: args} }

// cell is the ID of a row, which may be missing.
func (g *generator) cell() any {
	if g.chance(15) {
		return computed(g.cells + 1)
	}
	return g.IntN(g.cells + 1)
}

const oneCell = " WHERE program = ? AND id = ?"

func (g *generator) read() step {
	lock := pick(g, "", forUpdate(g.kind))
	switch {
	case g.chance(60):
		return sqlStep(scan, "SELECT amount FROM cells"+oneCell+lock, g.seed, g.cell())
	case g.style == sparse || g.chance(40):
		return sqlStep(scanAll, "SELECT amount FROM cells WHERE program = ? AND id IN (?, ?) ORDER BY id"+lock, g.seed, g.cell(), g.cell())
	case g.chance(40):
		return sqlStep(scan, "SELECT COALESCE(MAX(amount + version), 0) FROM cells WHERE program = ?", g.seed)
	}
	return sqlStep(pick(g, scan, scanAll), "SELECT amount FROM cells WHERE program = ? AND amount > ? ORDER BY id", g.seed, g.IntN(60))
}

func (g *generator) write() step {
	switch g.IntN(10) {
	case 0, 1, 2:
		return sqlStep(write, "UPDATE cells SET amount = ?"+oneCell, computed(100), g.seed, g.cell())
	case 3, 4:
		return sqlStep(write, "UPDATE cells SET amount = (amount * 3 + ?) % 100"+oneCell, g.IntN(100), g.seed, g.cell())
	case 5, 6:
		conflict := "ON CONFLICT (program, id) DO UPDATE SET amount = (cells.amount * 2 + excluded.amount) % 100"
		if g.kind == "mysql" {
			conflict = "ON DUPLICATE KEY UPDATE amount = (amount * 2 + VALUES(amount)) % 100"
		}
		return sqlStep(write, "INSERT INTO cells VALUES (?, ?, ?, 0) "+conflict, g.seed, g.cell(), computed(100))
	case 7:
		return sqlStep(count, "DELETE FROM cells"+oneCell+" AND amount < ?", g.seed, g.cell(), g.IntN(100))
	case 8:
		return g.note()
	}
	return g.guard()
}

// note adds to a table that is compared in the order of its generated IDs.
func (g *generator) note() step {
	return sqlStep(write, "INSERT INTO notes (program, record, amount) VALUES (?, ?, ?)", g.seed, g.n, computed(1000))
}

func (g *generator) guard() step {
	version := g.n + g.IntN(12)
	return sqlStep(count, "UPDATE cells SET version = ?"+oneCell+" AND version < ?", version, g.seed, g.cell(), version)
}

// risk is a statement that fails on some data: by a check, by a unique key, or
// by a NULL that cannot be scanned.
func (g *generator) risk() step {
	switch g.IntN(3) {
	case 0:
		return sqlStep(write, "UPDATE cells SET amount = amount - ?"+oneCell, g.IntN(70), g.seed, g.cell())
	case 1:
		return sqlStep(write, "INSERT INTO cells VALUES (?, ?, ?, 0)", g.seed, g.cells+g.IntN(3), computed(100))
	}
	return sqlStep(pick(g, scan, scanAll), "SELECT NULLIF(amount % 3, 0) FROM cells"+oneCell, g.seed, g.cell())
}

// generatedID changes a new row by its ID. After a rollback the same insert gets
// another ID, and an update by the old one would miss.
func (g *generator) generatedID() []step {
	insert, use := g.note(), sqlStep(write, "UPDATE notes SET amount = amount + 1000 WHERE id = ?", lastID{})
	if g.kind == "mysql" {
		return []step{insert, {action: scanID, sql: "SELECT LAST_INSERT_ID()", then: []step{use}}}
	}
	insert.action, insert.sql, insert.then = scanID, insert.sql+" RETURNING id", []step{use}
	return []step{insert}
}

// savepoint has the same name in every record, as it would in real code.
func (g *generator) savepoint() []step {
	g.hasSavepoint = true
	steps := []step{sqlStep(write, "SAVEPOINT mine"), g.write()}
	undo, release := sqlStep(write, "ROLLBACK TO SAVEPOINT mine"), sqlStep(write, "RELEASE SAVEPOINT mine")
	if g.style == publishOnly || g.chance(50) {
		return append(steps, pick(g, []step{undo}, []step{release}, []step{undo, release})...)
	}
	decide := g.read()
	undo.oneIn = 2
	decide.then = pick(g, []step{undo}, []step{undo, release})
	return append(steps, decide)
}

func (g *generator) setSetting() step {
	value := strconv.Itoa(1 + g.IntN(9))
	if g.kind == "mysql" {
		return sqlStep(write, "SET @tenant = ?", computed(100))
	}
	return pick(g,
		sqlStep(write, "SELECT set_config('app.tenant', ?, true)", value),
		sqlStep(write, "SET LOCAL app.tenant = '"+value+"'"),
		sqlStep(write, "SELECT set_tenant(?)", value))
}

func (g *generator) readSetting() step {
	g.readsSetting = true
	// A setting is NULL on a connection that never had it, and '' afterwards.
	tenant := "COALESCE(NULLIF(current_setting('app.tenant', true), ''), '0')::bigint"
	if g.kind == "mysql" {
		tenant = "@tenant"
	}
	return pick(g,
		sqlStep(scan, "SELECT "+tenant),
		sqlStep(write, "INSERT INTO notes (program, record, amount) VALUES (?, ?, "+tenant+")", g.seed, g.n))
}

// family writes to the tables with a deferred foreign key. Only in a program that
// may fail can a record end with an orphan.
func (g *generator) family(depth int) []step {
	id := g.IntN(4)
	child := sqlStep(write, "INSERT INTO children VALUES (?, ?, ?)", g.seed, id, g.n)
	parent := sqlStep(write, "INSERT INTO parents VALUES (?, ?) ON CONFLICT DO NOTHING", g.seed, id)
	switch {
	case g.mayFail && g.chance(60):
		remove := sqlStep(write, "DELETE FROM parents WHERE program = ? AND id = ?", g.seed, id)
		return []step{g.finish(pick(g, child, child, parent, remove), depth)}
	case g.style != publishOnly && !g.savepoints && g.chance(50):
		// With savepoints, a rollback could undo the parent and keep the child.
		child.then = []step{parent}
		return []step{child}
	}
	return []step{child, parent}
}
