package batches_test

import (
	"context"
	"fmt"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/pawl/pawl/internal/testkit/testenv"
	"github.com/pawl/pawl/pgxstore"
)

// tenantSetters are ways for a record to set app.tenant, which %s stands for. The
// later ones show less and less of that in their text.
var tenantSetters = []string{
	"SELECT set_config('app.tenant', '%s', true)",
	"SET LOCAL app.tenant = '%s'",
	"DO $$ BEGIN PERFORM set_config('app.tenant', '%s', true); END $$",
	"SELECT set_tenant('%s')",
	"SELECT set_any('tenant', '%s')",
	"INSERT INTO logins VALUES ('%s')",
}

// tenantRecords is how many records use one setter before the next takes over.
const tenantRecords = 12

// runTenants has two records in three set a tenant of their own, and all of them
// store the tenant that they see. The others must see fallback.
func runTenants(w *world, fallback string) {
	w.exec(
		"CREATE TABLE visits (record int, late boolean, tenant text DEFAULT COALESCE(current_setting('app.tenant', true), ''))",
		"CREATE TABLE logins (tenant text)",
		`CREATE FUNCTION set_tenant(tenant text) RETURNS void LANGUAGE plpgsql AS
			$$ BEGIN PERFORM set_config('app.tenant', tenant, true); END $$`,
		`CREATE FUNCTION set_any(name text, value text) RETURNS void LANGUAGE plpgsql AS
			$$ BEGIN EXECUTE format('SET LOCAL app.%I = %L', name, value); END $$`,
		"CREATE FUNCTION on_login() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN PERFORM set_tenant(NEW.tenant); RETURN NEW; END $$",
		"CREATE TRIGGER on_login BEFORE INSERT ON logins FOR EACH ROW EXECUTE FUNCTION on_login()")
	tenant := func(n int) string {
		if n%3 == 2 {
			return fallback
		}
		return fmt.Sprint("tenant", n)
	}
	w.run(tenantRecords*len(tenantSetters), func(tx transaction, n int) error {
		if tenant(n) != fallback {
			tx.Queue(fmt.Sprintf(tenantSetters[n/tenantRecords], tenant(n)))
		}
		tx.Queue("INSERT INTO visits (record, late) VALUES (?, false)", n).Then(func(int64) error {
			tx.Queue("INSERT INTO visits (record, late) VALUES (?, true)", n)
			return nil
		})
		return nil
	})
	w.wantDead()
	w.wantEach("SELECT tenant FROM visits WHERE NOT late ORDER BY record", tenant)
	w.wantEach("SELECT tenant FROM visits WHERE late ORDER BY record", tenant)
}

func TestSettingEndsWithItsRecord(t *testing.T) {
	each(t, []driver{postgres, postgresSQL}, perRecord, func(_ *testing.T, w *world) { runTenants(w, "") })
}

// RESET would end a record's settings, but the pool's own as well.
func TestSessionSettingsOfThePoolSurvive(t *testing.T) {
	each(t, []driver{postgres}, perRecord, func(t *testing.T, w *world) {
		pool := connectWithSession(w, "SET search_path = public, shop; SET app.tenant = 'house'")
		runTenants(w, "house")
		wantSession(t, pool, "current_setting('app.tenant')", "house")
	})
}

func TestSessionSearchPathOfThePoolSurvives(t *testing.T) {
	each(t, []driver{postgres}, perRecord, func(t *testing.T, w *world) {
		pool := connectWithSession(w, "SET search_path = shop")
		runSchemas(w, "shop")
		wantSession(t, pool, "current_setting('search_path')", "shop")
	})
}

// connectWithSession gives w a pool that runs setUp on each new connection. There
// is a schema shop for it to use.
func connectWithSession(w *world, setUp string) *pgxpool.Pool {
	w.exec("CREATE SCHEMA shop")
	config, err := pgxpool.ParseConfig(w.db.URL)
	testenv.Check(w.t, err)
	config.AfterConnect = func(ctx context.Context, conn *pgx.Conn) error {
		_, err := conn.Exec(ctx, setUp)
		return err
	}
	pool, err := pgxpool.NewWithConfig(context.Background(), config)
	testenv.Check(w.t, err)
	w.t.Cleanup(pool.Close)
	w.driver.connect = func(w *world, h handler) consumer { return newConsumer(w, pgxstore.New(pool), onPgx, h) }
	return pool
}

func wantSession(t *testing.T, pool *pgxpool.Pool, expression, want string) {
	for _, conn := range pool.AcquireAllIdle(t.Context()) {
		var got string
		if err := conn.QueryRow(t.Context(), "SELECT "+expression).Scan(&got); err != nil || got != want {
			t.Errorf("on a connection of the pool, %s is %q (%v), want %q", expression, got, err, want)
		}
		conn.Release()
	}
}

// runSchemas has two records in three choose a tenant's schema, in which pawl's
// tables are not found. The others must write to the schema home.
func runSchemas(w *world, home string) {
	schemas := []string{"red", "blue", home}
	w.exec("CREATE SCHEMA red", "CREATE SCHEMA blue")
	for _, schema := range schemas {
		w.exec(fmt.Sprintf("CREATE TABLE %s.orders (record int, place text DEFAULT '%[1]s')", schema))
	}
	// A statement on these cannot even be prepared before the path is set.
	w.exec("CREATE TABLE red.invoices (record int)", "CREATE TABLE blue.invoices (record int)")

	w.run(30, func(tx transaction, n int) error {
		schema := schemas[n%3]
		if schema != home {
			tx.Queue("SET LOCAL search_path = " + schema)
		}
		if schema != home && n >= 15 {
			tx.Queue("INSERT INTO invoices VALUES (?)", n)
		}
		tx.Queue("SELECT COUNT(*) FROM orders").Scan(new(int)).Then(func(int64) error {
			tx.Queue("INSERT INTO orders (record) VALUES (?)", n)
			return tx.Publish(schema, "ordered")
		})
		return nil
	})
	// wantDead would look for the outbox in the schema public.
	if dead := w.counts().DeadLetters; dead > 0 {
		w.t.Errorf("%d dead letters, want none", dead)
	}
	w.wantEach("SELECT place FROM (TABLE red.orders UNION ALL TABLE blue.orders UNION ALL TABLE "+home+".orders) o ORDER BY record",
		func(n int) string { return schemas[n%3] })
	w.wantInt("SELECT COUNT(*) FROM red.invoices WHERE record % 3 = 0", 5)
	w.wantInt("SELECT COUNT(*) FROM blue.invoices WHERE record % 3 = 1", 5)
	w.group.Kafka.AwaitRecords(w.t, outputTopic, w.produced-int(w.counts().DeadLetters))
}

func TestSearchPathChoosesASchemaForOneRecord(t *testing.T) {
	each(t, []driver{postgres, postgresSQL}, perRecord, func(_ *testing.T, w *world) { runSchemas(w, "public") })
}

func TestRoleEndsWithItsRecord(t *testing.T) {
	each(t, []driver{postgres}, perRecord, func(t *testing.T, w *world) {
		// Every server has this role, and it may not touch pawl's tables.
		const role = "pg_read_all_settings"
		own := w.db.Strings(t, "SELECT current_user")[0]
		w.exec("CREATE TABLE visits (record int, visitor text DEFAULT current_user)", "GRANT INSERT ON visits TO "+role)
		visitor := func(n int) string { return []string{role, own, role}[n%3] }
		w.run(30, func(tx transaction, n int) error {
			if visitor(n) == role {
				tx.Queue("SET LOCAL ROLE " + role)
			}
			tx.Queue("INSERT INTO visits (record) VALUES (?)", n)
			return tx.Publish("visit", visitor(n))
		})
		w.wantDead()
		w.wantEach("SELECT visitor FROM visits ORDER BY record", visitor)
		testenv.Equal(t, "published records", len(w.sent(outputTopic)), w.produced)
	})
}
