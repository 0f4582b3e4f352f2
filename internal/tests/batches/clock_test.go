package batches_test

import (
	"fmt"
	"testing"
)

// stamp is a way to fill the column created_at with the time of the transaction.
type stamp struct {
	name string
	// definition ends that of the column, and value is what an insert gives it.
	definition, value string
	trigger           bool
}

var stamps = []stamp{
	{name: "by_default", definition: "DEFAULT now()", value: "DEFAULT"},
	{name: "by_text", value: "CURRENT_TIMESTAMP"},
	{name: "by_trigger", value: "NULL", trigger: true},
}

const credits = 10

// runStamps makes a table for each stamp, and then gives each table ten records.
// They come one table at a time, so that no stamp profits from pawl's care for another.
func runStamps(w *world, credit func(tx transaction, s stamp, n int)) {
	w.exec("CREATE FUNCTION stamp() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN NEW.created_at = now(); RETURN NEW; END $$")
	for _, s := range stamps {
		w.exec(fmt.Sprintf("CREATE TABLE %s (balance int, created_at timestamptz NOT NULL %s)", s.name, s.definition))
		if s.trigger {
			w.exec(fmt.Sprintf("CREATE TRIGGER stamp BEFORE INSERT ON %s FOR EACH ROW EXECUTE FUNCTION stamp()", s.name))
		}
	}
	w.start(func(tx transaction, n int) error {
		credit(tx, stamps[n/credits], n%credits)
		return nil
	})
	for range stamps {
		w.produceTogether(credits)
		w.awaitDone(w.produced)
	}
	w.wantDead()
}

func (s stamp) insert(balance string) string {
	return fmt.Sprintf("INSERT INTO %s VALUES (%s, %s)", s.name, balance, s.value)
}

func (s stamp) latest() string {
	return fmt.Sprintf("SELECT balance FROM %s ORDER BY created_at DESC LIMIT 1", s.name)
}

func (w *world) wantCredited() {
	w.t.Helper()
	for _, s := range stamps {
		w.wantInt(s.latest(), 100*credits)
	}
}

func oneKey(int) string { return "account" }

func creditInContinuation(tx transaction, s stamp, _ int) {
	var balance int
	tx.Queue(s.latest()).Scan(&balance).Then(func(int64) error {
		tx.Queue(s.insert("?"), balance+100)
		return nil
	})
}

func TestCreditsOfOneKeyEachFindTheLatestRow(t *testing.T) {
	each(t, []driver{postgres}, everyForm, func(_ *testing.T, w *world) {
		w.key = oneKey
		runStamps(w, creditInContinuation)
		w.wantCredited()
	})
}

func TestCreditsOfDifferentKeysEachFindTheLatestRow(t *testing.T) {
	each(t, []driver{postgres}, everyForm, func(_ *testing.T, w *world) {
		runStamps(w, creditInContinuation)
		w.wantCredited()
	})
}

func TestCreditsInOneStatementEachFindTheLatestRow(t *testing.T) {
	each(t, []driver{postgres}, everyForm, func(_ *testing.T, w *world) {
		runStamps(w, func(tx transaction, s stamp, _ int) {
			tx.Queue(s.insert("COALESCE((" + s.latest() + "), 0) + 100"))
		})
		w.wantCredited()
	})
}

// No record reads the table here, but whoever reads it later goes by the stamps.
func TestRecordsOfOneKeyStampTheirRowsInOrder(t *testing.T) {
	each(t, []driver{postgres}, everyForm, func(_ *testing.T, w *world) {
		w.key = oneKey
		runStamps(w, func(tx transaction, s stamp, n int) { tx.Queue(s.insert("?"), n) })
		for _, s := range stamps {
			w.wantInt(fmt.Sprintf("SELECT COUNT(*) FROM %s a, %[1]s b WHERE a.balance < b.balance AND a.created_at >= b.created_at", s.name), 0)
		}
	})
}

func stampKeys(t *testing.T, insert string) {
	each(t, []driver{postgres}, everyForm, func(_ *testing.T, w *world) {
		w.exec("CREATE TABLE versions (account int, at timestamptz DEFAULT now(), PRIMARY KEY (account, at))")
		w.run(30, func(tx transaction, n int) error {
			tx.Queue(insert, n%3)
			return nil
		})
		w.wantDead()
		w.wantInt("SELECT COUNT(*) FROM versions", 30)
	})
}

func TestRecordsOfDifferentKeysDoNotCollideOnAStampedKey(t *testing.T) {
	stampKeys(t, "INSERT INTO versions (account) VALUES (?)")
}

func TestRecordsOfDifferentKeysDoNotVanishOnAStampedKey(t *testing.T) {
	stampKeys(t, "INSERT INTO versions (account) VALUES (?) ON CONFLICT DO NOTHING")
}
