package pipelines

import (
	"fmt"
	"testing"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/testkit/rig"
	"github.com/pawl/pawl/internal/testkit/testenv"
)

func TestNumbersArriveExactlyAlsoInArithmetic(t *testing.T) {
	t.Parallel()
	test := func(t *testing.T, d *testenv.Database) {
		t.Parallel()
		d.Exec(t, "CREATE TABLE n (id varchar(60), plain decimal(60,20), added decimal(60,20), whole bigint, digits varchar(60))")
		w := newWorld(t, d)
		var want []string
		for number, exact := range map[string][2]string{
			"9007199254740993":               {"9007199254740993", "00000000000000000000"},
			"18446744073709551617":           {"18446744073709551617", "00000000000000000000"},
			"-9223372036854775809":           {"-9223372036854775809", "00000000000000000000"},
			"0.10":                           {"0", "10000000000000000000"},
			"12345678901234567890.123456789": {"12345678901234567890", "12345678900000000000"},
			"1.2345678901234567891E+19":      {"12345678901234567891", "00000000000000000000"},
			"-1e-20":                         {"-0", "00000000000000000001"},
		} {
			w.send(number, `{"n": `+number+`, "whole": 9223372036854775806}`)
			want = append(want, fmt.Sprintf("%s %s.%s %[2]s.%[3]s 9223372036854775807 9223372036854775806", number, exact[0], exact[1]))
		}
		w.send("huge", `{"n": 1e999999999, "whole": 1}`)
		w.run("sql:",
			"  - INSERT INTO n VALUES (:key, :value.n, 0, 1, :value.whole)",
			"  - UPDATE n SET added = added + :value.n, whole = whole + :value.whole WHERE id = :key")
		holds(t, w.finish("huge"), "out of range")
		same(t, d.Strings(t, "SELECT concat(id, ' ', plain, ' ', added, ' ', whole, ' ', digits) FROM n"), want...)
	}
	testenv.EachServerDatabase(t, test)
	t.Run("pgbouncer", func(t *testing.T) { test(t, testenv.PgBouncer(t)) })
}

func TestEachKindOfFieldArrivesAsItIs(t *testing.T) {
	rig.EachDatabase(t, func(t *testing.T, d *testenv.Database) {
		types := map[string][3]string{"postgres": {"bytea", "jsonb"}, "mysql": {"blob", "json", "CHARSET utf8mb4"}, "sqlite": {"blob", "text"}}[d.Kind]
		d.Exec(t, fmt.Sprintf("CREATE TABLE f (k %s, yes boolean, nay boolean, nil text, doc %s, whole %[2]s, s text, h text, place bigint, ms bigint) %s", types[0], types[1], types[2]))
		w := newWorld(t, d)
		keys := []string{"\xff\x00'", "\x00\x00\x00\x01", `\x41`, "é"}
		for _, key := range keys {
			w.send(key, `{"a": {"yes": true, "no": false}, "nil": null, "l": [0, {"n": 9007199254740993, "q": "\""}], "x.y*": "'); \\ ? $1 \u00e9😀"}`,
				pawl.Header{Key: "x-id", Value: []byte("7")})
		}
		w.run(`sql: INSERT INTO f VALUES (:key, :value.a.yes, :value.a.no, :value.nil, :value.l[1], :value, :value["x.y*"], :headers["x-id"], :offset, :timestamp)`)
		w.finish()
		same(t, d.Strings(t, "SELECT k FROM f WHERE yes AND NOT nay AND nil IS NULL AND ms > 1500000000000 AND whole IS NOT NULL"), keys...)
		path := map[bool]string{true: "n", false: "$.n"}[d.Kind == "postgres"]
		same(t, d.Strings(t, "SELECT concat(s, ' ', h, ' ', doc->>'"+path+"') FROM f WHERE place = 3"), `'); \ ? $1 é😀 7 9007199254740993`)
	})
}

func TestMissingFieldIsAnErrorUnlessOptional(t *testing.T) {
	t.Parallel()
	d := testenv.SQLite(t)
	d.Exec(t, "CREATE TABLE f (k, a, b)")
	w := newWorld(t, d)
	w.send("both", `{"id": 1, "a": 9007199254740993, "b": 0.10}`)
	w.send("optional", `{"id": 2, "a": null}`)
	w.send("repeat", `{"id": 2, "a": 1}`)
	w.send("missing", `{"id": 3, "b": "`+secret+`"}`)
	w.send("no id", `{"id": "", "a": 1}`)
	w.send("cut", `{"id": 4, "a": 1`)
	w.send("twice", `"{\"id\": 5, \"a\": 1}"`)
	w.sendTombstone("tombstone")
	w.run("inbox: value.id", "sql: INSERT INTO f VALUES (:key, :value.a, :value.b?)")
	holds(t, w.finish("missing", "no id", "cut", "twice", "tombstone"), "no value.a; write value.a?", "value.id is null or empty", "not a JSON object", "on_tombstone")
	same(t, d.Strings(t, "SELECT concat(k, ' ', quote(a), ' ', quote(b)) FROM f"), "both 9007199254740993 '0.10'", "optional NULL NULL")
}

func TestTombstoneRunsItsOwnStatementsAndIsPublished(t *testing.T) {
	t.Parallel()
	d := testenv.SQLite(t)
	d.Exec(t, "CREATE TABLE f (k)")
	w := newWorld(t, d)
	w.send("gone", `{"id": "gone"}`, pawl.Header{Key: "traceparent", Value: []byte(traceparent)})
	w.send("kept", `{"id": "kept"}`)
	w.sendTombstone("gone")
	w.run("sql: INSERT INTO f VALUES (:value.id)", "on_tombstone: DELETE FROM f WHERE k = :key", "publish: ${OUTPUT}")
	w.finish()
	same(t, d.Strings(t, "SELECT k FROM f"), "kept")
	var published []string
	for _, r := range w.Kafka.AwaitRecords(t, w.output, 3) {
		published = append(published, fmt.Sprintf("%s %t %s", r.Key, r.Value == nil, rig.Header(r, "traceparent")))
	}
	same(t, published, "gone false "+traceparent, "kept false ", "gone true ")
}

func TestOrdersExampleAppliesEachEventOnce(t *testing.T) {
	rig.EachDatabase(t, func(t *testing.T, d *testenv.Database) {
		w := newWorld(t, d)
		const paid = `{"order_id": "A", "status": "paid", "version": 2, "amount_cents": 9007199254740993, "event_id": "e"}`
		w.send("A", paid)
		w.send("A", paid)
		w.send("A", `{"order_id": "A", "status": "late", "version": 1, "amount_cents": 2}`)
		w.send("a", `{"order_id": "a", "status": "new", "version": 1, "amount_cents": 5}`)
		w.send("bad", "not JSON")
		w.sendTombstone("A")
		w.runExample("orders.yaml")
		w.finish("bad")
		same(t, d.Strings(t, "SELECT concat(order_id, ' ', status, ' ', version, ' ', total_cents, ' ', events) FROM orders"), "A paid 2 9007199254740995 2", "a new 1 5 1")
		w.AwaitRows("pawl_outbox", 0)
		if got := len(w.Kafka.ReadAll(t, w.output)); got != 3 {
			t.Errorf("%d records were published, want 3", got)
		}
	})
}
