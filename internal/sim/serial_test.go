package sim

import (
	"maps"
	"slices"

	"github.com/pawl/pawl/internal/outbox"
	"github.com/pawl/pawl/internal/sched"
	"github.com/pawl/pawl/internal/testkit/fakedb"
)

const maxSubtransactions = 64

// serial is what the committed records leave if they run one after another, each in
// a transaction of its own. It shares no code with the committer or the database.
type serial struct {
	rows  map[int64]int64
	inbox map[string]bool
	// stamps holds the record that has written each time for its key.
	stamps map[stamp]*entry
	// changes counts the commits that have written rows.
	changes int
}

type stamp struct {
	key  string
	time int64
}

func newSerial() serial {
	return serial{rows: map[int64]int64{}, inbox: map[string]bool{}, stamps: map[stamp]*entry{}}
}

// expected is what a committed batch must report.
type expected struct {
	// fates is PutOff for any item that is not done.
	fates   []sched.Fate
	applied []*entry
	// fails says which of those would fail at their places in the order.
	fails []bool
	// overlapped says that another commit changed rows while the batch ran.
	overlapped bool
}

// checkSerial is G9, for a transaction that has just committed.
func (j *job) checkSerial(tx *fakedb.Transaction, isDone func(*entry) bool) {
	w, n := j.w, len(j.entries)
	x := &expected{fates: make([]sched.Fate, n), fails: make([]bool, n), overlapped: w.changes != j.changesBefore}
	j.expected = x
	statements := j.checkSharing(tx)
	published, letters := w.publishedBy(tx)
	var dead []*entry
	m := model{rows: w.rows, locked: map[int64]bool{}, actual: statements}
	for i, e := range j.entries {
		key := inboxScope.Key(e.inboxKey)
		switch {
		case !isDone(e):
			x.fails[i] = !(&model{rows: maps.Clone(w.rows), locked: map[int64]bool{}}).run(e)
		case j.plan.Items[i].Step == sched.DeadLetter:
			x.fates[i], dead = sched.Succeeded, append(dead, e)
		case w.inbox[key]:
			w.note("duplicate", "%v", e)
			w.ledger.Excused(e.id)
			x.fates[i] = sched.Duplicate
		default:
			x.fates[i], x.applied = sched.Succeeded, append(x.applied, e)
			if e.inboxKey != "" {
				w.inbox[key] = true
			}
			if e.fixed && slices.Contains(published, e.fixedMessage()) {
				m.published = append(m.published, e.fixedMessage())
			} else {
				w.require(m.run(e), "G9: job %d commits %v, which fails at its place", j.number, e)
			}
		}
	}
	if len(tx.Rows) > 0 {
		w.changes++
	}
	same := slices.EqualFunc(statements, m.statements, func(got fakedb.Logged, want fakedb.Request) bool {
		return got.SQL == want.SQL && slices.Equal(got.Args, want.Args)
	})
	w.require(same, "G9: job %d commits the statements\n%v, and not\n%v", j.number, statements, m.statements)
	w.require(slices.Equal(published, m.published), "G9: job %d publishes\n%q, and not\n%q", j.number, published, m.published)
	w.require(slices.Equal(letters, dead), "G9: job %d writes the dead letters of %v, and not %v", j.number, letters, dead)
	tables := w.server.Tables()
	w.require(maps.Equal(tables.Rows, w.rows), "G9: job %d leaves the rows %v, and not %v", j.number, tables.Rows, w.rows)
	w.require(maps.Equal(tables.Inbox, w.inbox), "G9: job %d leaves other inbox keys than those of the records that took effect", j.number)
}

// checkSharing looks for ways in which a record could tell that it had company, and
// returns the handlers' statements.
func (j *job) checkSharing(tx *fakedb.Transaction) (statements []fakedb.Logged) {
	w := j.w
	w.require(tx.Subtransactions <= maxSubtransactions, "job %d has %d subtransactions", j.number, tx.Subtransactions)
	w.require(tx.Log[len(tx.Log)-1].Setting == 0, "G9: job %d writes its progress under a record's setting", j.number)
	for _, s := range tx.Log {
		if !s.IsHandlers() {
			continue
		}
		statements = append(statements, s)
		e := labelOf(s.Request).entry
		w.require(s.Setting == 0 || s.Setting == e.setting(), "G9: %v runs under the setting of record %d", s, s.Setting-1)
		isFirst := e == labelOf(statements[0].Request).entry
		w.require(s.Hurried || isFirst || w.inSlices || w.manner.MySQL, "G9: %v may wait long for a lock behind other records", s)
		if at := (stamp{e.ledgerKey, s.Value}); s.SQL == fakedb.Stamp && e.key != "" {
			w.require(w.stamps[at] == nil || w.stamps[at] == e, "G9: %v has the same stamp as %v", e, w.stamps[at])
			w.stamps[at] = e
		}
	}
	return statements
}

func (w *world) publishedBy(tx *fakedb.Transaction) (messages []string, letters []*entry) {
	for _, body := range tx.Outbox {
		records, err := outbox.Unpack(nil, body)
		w.require(err == nil, "reading the outbox: %v", err)
		for _, r := range records {
			if r.DeadLetterOf != "" {
				letters = append(letters, w.entryOf(r.Value))
			} else {
				messages = append(messages, string(r.Value))
			}
		}
	}
	return messages, letters
}

// model runs the programs of one transaction's records.
type model struct {
	rows   map[int64]int64
	locked map[int64]bool
	// actual is what the transaction has run. It tells the value of a row that was
	// read without a lock, which others may have changed since.
	actual []fakedb.Logged

	statements []fakedb.Request
	published  []string

	// These end with the record.
	entry         *entry
	setting       int64
	deferred      []int64
	continuations []func() bool
}

// run reports whether the record succeeds. Continuations take their turns after the
// code that has queued them.
func (m *model) run(e *entry) bool {
	m.entry, m.setting, m.deferred, m.continuations = e, 0, nil, nil
	ok := m.do(e.program, 0)
	for i := 0; ok && i < len(m.continuations); i++ {
		ok = m.continuations[i]()
	}
	return ok && !slices.ContainsFunc(m.deferred, func(row int64) bool { return m.rows[row]%fakedb.Unlucky == 0 })
}

func (m *model) do(block []op, value int64) bool {
	for _, o := range block {
		switch {
		case o.skips(value):
		case o.verb == publish:
			m.published = append(m.published, o.message(m.entry, value))
		case o.verb == failIf:
			if value%o.number == 0 {
				return false
			}
		default:
			result, ok := m.execute(o, o.args(m.entry, value))
			if !ok || o.native && !m.do(o.then, result) {
				return false
			}
			if !o.native {
				m.continuations = append(m.continuations, func() bool { return m.do(o.then, result) })
			}
		}
	}
	return true
}

func (m *model) execute(o op, args []any) (result int64, ok bool) {
	position, number := len(m.statements), args[1].(int64)
	m.statements = append(m.statements, fakedb.Request{SQL: o.verb, Args: args})
	switch o.verb {
	case fakedb.Refuse, fakedb.Garbled:
		return 0, false
	case fakedb.Stamp:
		return 1, true
	case fakedb.Show:
		return m.setting, true
	case fakedb.Configure, fakedb.Opaque:
		m.setting = m.entry.setting()
		return 1, true
	case fakedb.Read:
		if !m.locked[o.row] && position < len(m.actual) {
			return m.actual[position].Value, true
		}
		return m.rows[o.row], true
	}
	m.locked[o.row] = true
	switch o.verb {
	case fakedb.Lock:
		return m.rows[o.row], true
	case fakedb.CheckLater:
		m.deferred = append(m.deferred, o.row)
	case fakedb.Add:
		m.rows[o.row] += number
	case fakedb.Set:
		m.rows[o.row] = number
	case fakedb.Raise:
		if m.rows[o.row] >= number {
			return 0, true
		}
		m.rows[o.row] = number
	}
	return 1, m.rows[o.row] >= 0
}
