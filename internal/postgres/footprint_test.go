package postgres_test

import (
	_ "embed"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/pawl/pawl/internal/store"
	"github.com/pawl/pawl/internal/testkit/storetest"
	"github.com/pawl/pawl/internal/testkit/testenv"
	"github.com/pawl/pawl/pgxstore"
)

//go:embed testdata/schema.sql
var schema string

func open(t testing.TB, url string, change ...func(*pgxpool.Config)) *store.Store {
	t.Helper()
	config, err := pgxpool.ParseConfig(url)
	testenv.Check(t, err)
	for _, f := range change {
		f(config)
	}
	pool, err := pgxpool.NewWithConfig(t.Context(), config)
	testenv.Check(t, err)
	t.Cleanup(pool.Close)
	return store.Of(pgxstore.New(pool))
}

var footprints = map[store.Trait][]string{
	0: {
		"", "SELECT 1;", "(SELECT 1) UNION VALUES (2)", "SHOW role", "NOTIFY a",
		"INSERT INTO plain (temp, value) VALUES ($1, $2) ON CONFLICT (id) DO UPDATE SET value = excluded.value RETURNING id, (xmax = 0)",
		"UPDATE plain SET temp = 1, value = coalesce(lower($1), 'buy now') WHERE temp > 0 -- now()",
		"SELECT temp, value, recent FROM plain p WHERE p.temp = ANY($1) ORDER BY temp",
		"SELECT count(*), max(id), nextval('s'), random(), gen_random_uuid(), clock_timestamp(), pg_sleep(0), CURRENT_DATE FROM stamped",
		"UPDATE stamped SET n = n + 1", "DELETE FROM stamped", "UPDATE stamped_view SET n = 1", "UPDATE parted SET n = 1",
		"SELECT id, at FROM stamped WHERE id IN ($1, $2) ORDER BY id FOR UPDATE",
		"SELECT * FROM stamped s, plain p ORDER BY s.id FOR NO KEY UPDATE OF s",
		"SELECT row_number() OVER (ORDER BY id), at FROM stamped",
		"INSERT INTO plain (value) SELECT n FROM stamped",
		"SELECT * FROM touched, child, checked, ruled, history, frozen", "INSERT INTO touched VALUES (1)", "DELETE FROM checked",
		"UPDATE owner SET id = 1", "UPDATE with_domain SET at = $1", "INSERT INTO switched_off VALUES (1)",
		"SELECT harmless(1), countdown(3)", `SELECT * FROM "Stamped"`, `INSERT INTO "Stamped" DEFAULT VALUES`,
		"UPDATE history SET n = 1", "INSERT INTO history VALUES (1, $1)", "SELECT * FROM information_schema.columns",
	},
	store.StampsTime: {
		"SELECT NOW()", "SELECT pg_catalog.statement_timestamp()", "SELECT localtimestamp(3)", "SELECT current_time", "SELECT timestamptz ' Now'",
		"INSERT INTO stamped (n) VALUES (1)", `INSERT INTO public."stamped" AS s (n) VALUES (1)`, "UPDATE ONLY stamped SET at = DEFAULT",
		`COPY "public"."stamped" FROM STDIN`, "MERGE INTO stamped USING plain ON true WHEN NOT MATCHED THEN DO NOTHING",
		"WITH w AS (INSERT INTO stamped DEFAULT VALUES RETURNING id) SELECT * FROM w",
		"INSERT INTO elsewhere DEFAULT VALUES", "INSERT INTO old_style DEFAULT VALUES", "INSERT INTO with_domain DEFAULT VALUES",
		"UPDATE touched SET id = 1", "INSERT INTO touched VALUES (1) ON CONFLICT (id) DO UPDATE SET id = 2", "UPDATE checked SET at = $1",
		"SELECT * FROM plain, recent", "SELECT * FROM (plain JOIN recent USING (id))", "TABLE recent", "SELECT * FROM guarded",
		"INSERT INTO stamped_view (n) VALUES (1)", "DELETE FROM ruled", "DELETE FROM owner", "UPDATE base SET id = 1", "DELETE FROM parted",
		"INSERT INTO readings (n, at) VALUES (1, $1) ON CONFLICT DO NOTHING",
		"SELECT outer_call()", "CALL add_stamped()", "SELECT with_default()", "SELECT p.age_of FROM plain p", "SELECT 1 <+> 2", "SELECT $1::past",
	},
	store.OrdersByTime: {
		"SELECT n FROM stamped ORDER BY at DESC LIMIT 1", "SELECT max(s.at) FROM stamped s", "SELECT at AS t FROM stamped ORDER BY t",
		"SELECT at t FROM stamped ORDER BY t", "SELECT id, at FROM stamped ORDER BY 2", "SELECT * FROM stamped ORDER BY 3",
		"UPDATE stamped SET n = 1 WHERE id = (SELECT id FROM stamped ORDER BY coalesce(at, $1), id LIMIT 1)",
		"SELECT * FROM with_domain ORDER BY at", "SELECT * FROM latest", "SELECT * FROM newest", "SELECT latest_n()",
	},
	store.StampsTime | store.UniqueByTime: {"INSERT INTO history VALUES (1, now())", "INSERT INTO versions (n) VALUES (1)"},
	store.StampsTime | store.OrdersByTime: {
		"INSERT INTO history VALUES (1, current_timestamp) ON CONFLICT DO NOTHING", "INSERT INTO versions (n) VALUES (1) ON CONFLICT DO NOTHING",
	},
	store.DefersChecks: {"INSERT INTO child VALUES (1)", "DELETE FROM parent", "UPDATE balanced SET id = 1"},
	store.ChecksAtOnce: {"UPDATE ranked SET place = place + 1"},
	store.TakesSlot:    {"SELECT pg_advisory_xact_lock(1)", "SELECT pg_try_advisory_xact_lock_shared(1, 2)", "SELECT catches()"},
	store.Lasts: {
		"SELECT * FROM temp", "SELECT * FROM pg_temp.other", "SELECT pg_advisory_lock(1)", "SELECT txid_current()", "SELECT xmin FROM plain",
		"DECLARE c CURSOR FOR SELECT 1", "SELECT opens()", "LOCK plain", "SET CONSTRAINTS ALL DEFERRED", "SET TRANSACTION READ ONLY",
		"RESET work_mem", "SET LOCAL session_replication_role = replica", "SET LOCAL transaction_read_only = on", "SET seed = 1",
	},
	store.Lasts | store.ChangesNames: {
		"CREATE TEMP TABLE a (n int)", "SELECT 1 INTO TEMP a", "SELECT creates()", "SELECT set_config($1, $2, true)",
		"SELECT set_config('app.' || $1, $2, true)", "DISCARD TEMP", "RESET ALL", "SET SESSION AUTHORIZATION DEFAULT",
	},
	store.Opaque: {
		"DO $$ BEGIN END $$", "EXECUTE p", "a_prepared_name", "TRUNCATE plain", "SELECT dynamic()", "SELECT lo_create(0)",
		"SELECT in_c()", "SELECT 'a", "SELECT \xff()", "UPDATE pg_settings SET setting = '1'",
	},
}

var settings = map[string][]string{
	"SET LOCAL app.tenant = 'a'":                                    {"app.tenant"},
	`SET "App".Tenant TO 'a'`:                                       {"app.tenant"},
	"SELECT set_config('app.a', f($1, 2), true), enter_tenant('a')": {"app.a", "app.tenant"},
	"SET LOCAL TIME ZONE 'UTC'":                                     {"timezone"},
	"SET SESSION work_mem = '1MB'; SET LOCAL ROLE NONE":             {"role", "work_mem"},
	"SET LOCAL SCHEMA 'a'":                                          {"search_path"},
}

func TestFootprints(t *testing.T) {
	t.Parallel()
	d := testenv.Postgres(t)
	d.Exec(t, schema)
	// The table lasts as long as the pool keeps this idle connection.
	d.Exec(t, "CREATE TEMP TABLE temp (n int)")
	atomicBodies := d.Int(t, "SHOW server_version_num") >= 140000
	if atomicBodies {
		d.Exec(t, "CREATE FUNCTION atomic() RETURNS void BEGIN ATOMIC INSERT INTO stamped_view (n) VALUES (1); END")
	}
	testenv.Check(t, open(t, d.URL).Migrate(t.Context()))
	url := d.DMLUser(t)

	for _, mode := range []string{"cache_statement", "cache_describe", "describe_exec", "exec", "simple_protocol"} {
		t.Run(mode, func(t *testing.T) {
			tables := open(t, url+"&default_query_exec_mode="+mode)
			tx := storetest.Begin(t, tables)
			tx.Do(storetest.Statements("SET LOCAL search_path = ''")...)
			for want, statements := range footprints {
				for _, sql := range statements {
					if got := tx.Footprint(sql).Traits; got != want {
						t.Errorf("%s: traits %010b, want %010b", sql, got, want)
					}
				}
			}
			testenv.Equal(t, "an atomic body stamps", tx.Footprint("SELECT atomic()").Has(store.StampsTime), atomicBodies)
			for sql := range settings {
				tx.Footprint(sql)
			}
			tx.Rollback()

			tx = storetest.Begin(t, tables)
			for sql, want := range settings {
				got := tx.Footprint(sql)
				testenv.Equal(t, sql, slices.Sorted(slices.Values(got.Settings)), want)
				testenv.Equal(t, sql+" changes names", got.Traits == store.ChangesNames, want[0] == "role" || want[0] == "search_path")
				testenv.Equal(t, sql+" lasts", got.Has(store.Lasts), false)
			}
			tx.Rollback()
		})
	}
}

func TestFootprintsDoNotWaitForLockedTables(t *testing.T) {
	t.Parallel()
	d := testenv.Postgres(t)
	d.Exec(t, schema)
	holder, err := d.DB.Begin()
	testenv.Check(t, err)
	defer func() { _ = holder.Rollback() }()
	_, err = holder.Exec("LOCK stamped, recent, guarded, checked")
	testenv.Check(t, err)
	tx := storetest.Begin(t, open(t, d.URL))
	for _, sql := range footprints[store.StampsTime] {
		tx.Footprint(sql)
	}
}

func TestAChangeOfTheSchemaIsNoticed(t *testing.T) {
	t.Parallel()
	d := testenv.PgBouncer(t)
	d.Exec(t, "CREATE TABLE t (at timestamptz)")
	tables := open(t, d.URL)
	stamps := func() bool {
		tx := storetest.Begin(t, tables)
		defer tx.Rollback()
		return tx.Footprint("INSERT INTO t DEFAULT VALUES").Has(store.StampsTime)
	}
	testenv.Equal(t, "before", stamps(), false)
	d.Exec(t, "ALTER TABLE t ALTER at SET DEFAULT now()")
	// This is the time that is promised.
	time.Sleep(time.Second)
	testenv.Equal(t, "a second later", stamps(), true)
}

func BenchmarkFootprint(b *testing.B) {
	d := testenv.Postgres(b)
	d.Exec(b, schema)
	tx := storetest.Begin(b, open(b, d.URL))
	b.Run("repeated", func(b *testing.B) {
		for b.Loop() {
			_, _ = tx.Sharing.Footprint(b.Context(), tx.Conn, "INSERT INTO stamped (n) VALUES ($1)")
		}
	})
	b.Run("with literals", func(b *testing.B) {
		for i := 0; b.Loop(); i++ {
			_, _ = tx.Sharing.Footprint(b.Context(), tx.Conn, fmt.Sprintf("INSERT INTO stamped (n) VALUES (%d)", i))
		}
	})
}
