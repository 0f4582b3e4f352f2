package stores_test

import (
	"context"
	"errors"
	"net/url"
	"os/exec"
	"strings"
	"sync"
	"testing"

	"github.com/pawl/pawl/internal/store"
	"github.com/pawl/pawl/internal/testkit/rig"
	"github.com/pawl/pawl/internal/testkit/testenv"
)

// recording notes the statements that reach a driver.
type recording struct {
	store.Driver
	sent []string
}

type recordingConn struct {
	store.Conn
	into *recording
}

func (r *recording) Acquire(ctx context.Context) (store.Conn, error) {
	conn, err := r.Driver.Acquire(ctx)
	return recordingConn{conn, r}, err
}

func (c recordingConn) Run(ctx context.Context, statements []*store.Statement, exact bool) (int, error) {
	for _, s := range statements {
		c.into.sent = append(c.into.sent, s.SQL)
	}
	return c.Conn.Run(ctx, statements, exact)
}

func (r *recording) count(text string) int { return strings.Count(strings.Join(r.sent, "\n"), text) }

func instancesMigrateTogether(t *testing.T, e *env) {
	d := e.create(t)
	instances := make([]*recording, 4)
	var starting sync.WaitGroup
	for i := range instances {
		instances[i] = &recording{Driver: e.open(t, d, d.URL, 1).tables.Driver}
		starting.Go(func() {
			if _, err := (&store.Store{Driver: instances[i]}).Open(t.Context(), true); err != nil {
				t.Error(err)
			}
		})
	}
	starting.Wait()
	creators := 0
	for _, instance := range instances {
		creators += instance.count("CREATE TABLE IF NOT EXISTS pawl_progress")
	}
	if creators != 1 {
		t.Errorf("%d instances ran the migration, want 1", creators)
	}

	late := &recording{Driver: instances[0].Driver}
	must((&store.Store{Driver: late}).Open(t.Context(), true))(t)
	if late.count("CREATE")+late.count("ALTER") > 0 {
		t.Errorf("a start on the current schema sent DDL: %q", late.sent)
	}
}

func schemaVersionDecidesWhoMayRun(t *testing.T, e *env) {
	e = e.private(t)
	p := e.pool(t, 4)

	e.Exec(t, "DELETE FROM pawl_migrations")
	skipping := e.insertingJob(t)
	skipping.config.SkipMigrations = true
	_ = rig.WantRunError(t, p.consumer(skipping).Run, "pawl migrate")

	e.Exec(t, "INSERT INTO pawl_migrations (version, oldest_reader) VALUES (1, 1), (999, 1)")
	e.Exec(t, "ALTER TABLE pawl_progress ADD COLUMN later INT")
	skipping.produce(3).start(p).finish()
	e.wantEffects(t, 3)

	e.Exec(t, "INSERT INTO pawl_migrations (version, oldest_reader) VALUES (1000, 1000)")
	if err := rig.WantRunError(t, p.consumer(e.insertingJob(t)).Run, "upgrade"); !errors.Is(err, store.ErrNewerSchema) {
		t.Errorf("got %v", err)
	}
}

func accountThatMayNotMigrateIsTold(t *testing.T, e *env) {
	d := e.create(t)
	d.Exec(t, "CREATE TABLE unrelated (id INT)")
	// MySQL does not tell such an account whether a table exists.
	text := map[string]string{"postgres": "pawl migrate", "mysql": "pawl_migrations"}[d.Kind]
	_ = rig.WantRunError(t, e.open(t, d, d.DMLUser(t), 2).consumer(e.insertingJob(t)).Run, text)
}

func wrongPasswordIsNamed(t *testing.T, e *env) {
	const password = "not-the-password"
	wrong := e.changeURL(t, func(u *url.URL) { u.User = url.UserPassword(u.User.Username(), password) })
	text := map[string]string{"postgres": "authentication failed", "mysql": "Access denied"}[e.Kind]
	j := e.insertingJob(t)
	if err := rig.WantRunError(t, e.open(t, e.Database, wrong, 2).consumer(j).Run, text); strings.Contains(err.Error()+j.Logs.String(), password) {
		t.Errorf("the password shows: %v", err)
	}
}

func unreachableServerIsNamed(t *testing.T, e *env) {
	proxy := testenv.NewProxy(t, e.Addr)
	proxy.Down()
	j := e.insertingJob(t).produce(3).start(e.poolVia(t, proxy.Addr()))
	j.AwaitLog(proxy.Addr())
	proxy.Up()
	j.finish()
	if warned, want := j.Logs.Count("not pipelined"), map[string]int{"mysql-plain": 1}[e.name]; warned != want {
		t.Errorf("the cost of a plain DSN was logged %d times, want %d", warned, want)
	}
}

func TestStoreLinksNoOtherDriver(t *testing.T) {
	t.Parallel()
	drivers := map[string]string{"pgxstore": "github.com/jackc/", "mysqlstore": "github.com/go-sql-driver/", "sqlitestore": "modernc.org/"}
	for _, name := range []string{"", "pgxstore", "mysqlstore", "sqlitestore"} {
		linked := must(exec.CommandContext(t.Context(), "go", "list", "-deps", "../../../"+name).Output())(t)
		for owner, driver := range drivers {
			if got := strings.Contains(string(linked), driver); got != (owner == name) {
				t.Errorf("package %q links %s: %v", name, driver, got)
			}
		}
	}
}
