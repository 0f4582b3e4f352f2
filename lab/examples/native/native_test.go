package native_test

import (
	"context"
	"errors"
	"fmt"
	"testing"

	"github.com/jmoiron/sqlx"
	"gorm.io/driver/mysql"
	"gorm.io/driver/postgres"
	"gorm.io/gorm"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/testkit/rig"
	"github.com/pawl/pawl/internal/testkit/testenv"
	"github.com/pawl/pawl/lab/examples/native"
)

func TestMain(m *testing.M) { rig.Main(m) }

// requireAtomic fails a record after handler has written. A write that escaped
// the transaction would stay, and so would the repeats that the rollback causes.
func requireAtomic[T any](t *testing.T, d *testenv.Database, store *pawl.Store[T], handler func(context.Context, *pawl.Tx[T], pawl.Message[native.Payment]) error) {
	d.Exec(t, "CREATE TABLE orders (id VARCHAR(64) PRIMARY KEY, paid_cents BIGINT NOT NULL)")
	d.Exec(t, "INSERT INTO orders VALUES ('a', 0), ('b', 0)")
	g := rig.NewGroup(t, testenv.Kafka(t), 1)
	for _, cents := range []int{1, 10, 100, 1000} {
		g.Kafka.Produce(t, g.Record("a", fmt.Sprintf(`{"order_id": "a", "cents": %d}`, cents)))
	}
	consumer := rig.New(t, store, g.Config())
	pawl.Apply(consumer, g.Topic, func(ctx context.Context, tx *pawl.Tx[T], m pawl.Message[native.Payment]) error {
		if err := handler(ctx, tx, m); err != nil || m.Value.Cents != 100 {
			return err
		}
		return pawl.Permanent(errors.New("declined"))
	})
	rig.Start(t, consumer.Run)
	testenv.Eventually(t, "four records to be done", func() bool {
		counts := consumer.Counts(g.Topic)
		return counts.Handled+counts.DeadLetters == 4
	})
	if paid := d.Int(t, "SELECT SUM(paid_cents) FROM orders"); paid != 1011 {
		t.Errorf("paid %d cents, want 1011", paid)
	}
}

func TestSqlcWritesInTheHandlersTransaction(t *testing.T) {
	t.Parallel()
	d := testenv.Postgres(t)
	store, _ := rig.PgxStore(t, d.URL)
	requireAtomic(t, d, store, native.WithSqlc)
}

func TestGORMWritesInTheHandlersTransaction(t *testing.T) {
	t.Parallel()
	testenv.EachServerDatabase(t, func(t *testing.T, d *testenv.Database) {
		t.Parallel()
		store, pool := rig.SQLStore(t, d, d.URL)
		db, err := gorm.Open(map[string]gorm.Dialector{
			"postgres": postgres.New(postgres.Config{Conn: pool}), "mysql": mysql.New(mysql.Config{Conn: pool}),
		}[d.Kind])
		if err != nil {
			t.Fatal(err)
		}
		requireAtomic(t, d, store, native.WithGORM(db))
		if err := db.First(&native.Order{}).Error; err != nil {
			t.Errorf("outside a handler: %v", err)
		}
	})
}

func TestSqlxWritesInTheHandlersTransaction(t *testing.T) {
	t.Parallel()
	testenv.EachServerDatabase(t, func(t *testing.T, d *testenv.Database) {
		t.Parallel()
		store, pool := rig.SQLStore(t, d, d.URL)
		requireAtomic(t, d, store, native.WithSqlx(sqlx.NewDb(pool, d.Kind)))
	})
}
