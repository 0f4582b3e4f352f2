package batches_test

import "testing"

// The first three tests use statements whose neighbouring copies cannot be merged.

func TestMySQLUpsertsEachReadTheClock(t *testing.T) {
	each(t, []driver{mysql}, everyForm, func(_ *testing.T, w *world) {
		w.exec("CREATE TABLE ticks (at DATETIME(6) PRIMARY KEY, n INT)")
		w.run(20, func(tx transaction, _ int) error {
			tx.Queue("INSERT INTO ticks (at, n) VALUES (NOW(6), ?) ON DUPLICATE KEY UPDATE n = n + 1", 1)
			return nil
		})
		w.wantDead()
		w.wantInt("SELECT COUNT(*) FROM ticks", 20)
	})
}

func TestMySQLUpdatesFollowAGeneratedKey(t *testing.T) {
	// Each update finds the row only after the one before it, so calls cannot do this.
	each(t, []driver{mysql}, []form{apply, loop, native}, func(_ *testing.T, w *world) {
		w.exec("CREATE TABLE levels (id INT PRIMARY KEY, points INT, level INT AS (points DIV 10) STORED, KEY (level))",
			"INSERT INTO levels (id, points) VALUES (1, 0)")
		w.run(20, func(tx transaction, n int) error {
			tx.Queue("UPDATE levels SET points = points + ? WHERE level = ?", 10, n)
			return nil
		})
		w.wantDead()
		w.wantInt("SELECT points FROM levels", 200)
	})
}

func TestMySQLUpdatesAJoinView(t *testing.T) {
	each(t, []driver{mysql}, everyForm, func(_ *testing.T, w *world) {
		w.createAccounts(40, 100)
		w.exec("CREATE TABLE owners (account INT PRIMARY KEY)", "INSERT INTO owners SELECT id FROM accounts",
			"CREATE VIEW owned AS SELECT id, balance FROM accounts JOIN owners ON account = id")
		w.run(40, func(tx transaction, n int) error {
			tx.Queue("UPDATE owned SET balance = balance + ? WHERE id = ?", 5, n)
			return nil
		})
		w.wantDead()
		w.wantBalances(105)
	})
}

// The error comes after the result that Scan reads, where it is easily missed.
func TestMySQLProcedureThatFailsAfterItsResultFailsItsRecord(t *testing.T) {
	each(t, []driver{mysql, mysqlPlain}, []form{apply, loop, call}, func(_ *testing.T, w *world) {
		w.createAccounts(9, 100)
		w.exec("CREATE TABLE payouts (account INT, CHECK (account % 3 <> 1))",
			`CREATE PROCEDURE pay(payer INT) BEGIN
				UPDATE accounts SET balance = balance - 10 WHERE id = payer;
				SELECT balance FROM accounts WHERE id = payer;
				INSERT INTO payouts VALUES (payer);
			END`)
		w.run(9, func(tx transaction, n int) error {
			tx.Queue("CALL pay(?)", n).Scan(new(int))
			return nil
		})
		w.wantDead(1, 4, 7)
		w.wantBalances(90, 100, 90)
		w.wantInt("SELECT COUNT(*) FROM payouts", 6)
	})
}

// No rollback drops a temporary table, so a second CREATE would fail.
func TestMySQLTemporaryTableIsCreatedOnce(t *testing.T) {
	each(t, []driver{mysql}, everyForm, func(_ *testing.T, w *world) {
		w.createAccounts(1, 100)
		w.run(20, func(tx transaction, _ int) error {
			var balance int
			tx.Queue("CREATE TEMPORARY TABLE scratch SELECT balance FROM accounts")
			tx.Queue("SELECT balance FROM scratch").Scan(&balance).Then(func(int64) error {
				tx.Queue("UPDATE accounts SET balance = ?", balance+1)
				tx.Queue("DROP TEMPORARY TABLE scratch")
				return nil
			})
			return nil
		})
		w.wantDead()
		w.wantBalances(120)
	})
}
