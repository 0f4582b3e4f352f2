package pipeline

import (
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
)

const (
	head   = "brokers: b:9092\ngroup: g\ndatabase: postgres://h/d\n"
	topic  = head + "topics:\n  t:\n    sql: SELECT :key\n"
	secret = "hunter2"
)

func parse(text string) (*File, error) {
	variables := map[string]string{
		"SECRET": secret, "ODD": "a: b # *c\n", "PAWL_BROKERS": "b:9092", "PAWL_DB": "mysql://u@h/d", "SUPPLIER_URL": "http://h/\n", "SUPPLIER_TOKEN": "t\n",
	}
	return Parse(strings.NewReader(text), Environment{Getenv: func(name string) string { return variables[name] }})
}

func example(t testing.TB, name string) string {
	text, err := os.ReadFile("../../../examples/pipelines/" + name)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

// Each file has its mistakes in order, as "line: part of the cause".
var mistaken = map[string][]string{
	"":                                       {"1: empty"},
	"- a":                                    {"1: key: value"},
	"grup: g":                                {`1: unknown key "grup"`, "1: brokers is missing", "1: group is missing", "1: topics is missing"},
	topic + "kafka: {assignor: round-robin}": {"7: range, roundrobin"},
	topic + "kafka: {assignor: range, group_protocol: consumer}": {"7: only for the classic"},
	topic + "group: h":             {"7: given twice"},
	topic + "---\n---\ngroup: h":   {"9: second document"},
	topic + "    timeout: 5000":    {"7: with its unit"},
	topic + "    timeout: 8d":      {"5: Timeout"},
	topic + "    workers: 3":       {"5: only for http"},
	topic + "    inbox: id":        {"7: write value.id"},
	topic + "    inbox: value.a-b": {`7: value["order-id"]`},
	topic + "    inbox:":           {"7: empty"},
	topic + "    publish: t":       {"7: without end"},
	topic + "    publish: a b":     {"7: topic"},
	topic + "    publish: u\n  u:\n    sql: SELECT 1\n    publish: t":                   {"10: without end"},
	topic + "    on_tombstone: ignore":                                                  {"7: must be skip"},
	topic + "    on_tombstone: SELECT :value.id":                                        {"7: no value"},
	topic + "    retry:\n      atempts: 3\n      delay: 0s\n    rate: 0\nadmin: public": {"8: attempts", "9: at least 1ms", "10: positive", "11: PORT"},
	topic + "    http: {method: get}":                                                   {"7: post, put", "7: url is missing"},
	topic + "    http: localhost:8080":                                                  {"7: http://"},
	topic + "  u:\n    sql: SELECT '${ENV}'":                                            {"8: not filled in"},
	topic + "  u:\n    sql:\n      postgres: SELECT 1\n      mysql: SELECT :id":         {"10: write value.id"},
	topic + "  u:\n    sql:\n      mysql: SELECT 1":                                     {"9: no statement for postgres"},
	strings.Replace(topic, "group: g", "group: ${G:x}", 1):                              {"2: ${NAME:-default}"},
	strings.Replace(topic, "group: g", "group: ${G:-}", 1):                              {"2: Group is empty"},
	strings.Replace(topic, "postgres://h/d", "${DB}", 1) + "  u:\n    sql: SELECT :id":  {"3: DB is not set", "8: write value.id"},
	"brokers: b\ngroup: g\nsetup: SELECT 1\ntopics:\n  t:\n    sql: SELECT 1":           {"3: needs a database", "6: needs a database"},

	"```yaml\n" + topic:                                        {"1: remove the ```"},
	topic + "grace:\u00a05s\nadmin: off":                       {"7: no-break space"},
	topic + "\trate: 1\n    order: key":                        {"7: not tabs"},
	topic + "    rate: 1\n   order: key\n    start: latest":    {"8: indent"},
	topic + "    inbox: a: b\n    order: key":                  {"7: quoted"},
	topic + "    inbox: 'key\n    order: key\n":                {"7: end of stream"},
	topic + "    # caf\xe9 au lait\n    order: key":            {"7: save the file as UTF-8"},
	topic + "    http: {url: ${URL}}\n    order: key":          {"7: quote ${NAME}"},
	topic + "kafka:\n  password: *" + secret + "\n  user: u":   {"8: begins with *"},
	topic + "kafka:\n  password: !" + secret + " x\n  user: u": {"8: begins with !"},
	topic + "kafka: {password:" + secret + "}":                 {"7: unknown key"},
	topic + "kafka: {password: " + secret + ", sasl: plain}":   {"7: a user and a password"},
	topic + "grace: ${SECRET}":                                 {"7: ${SECRET}"},
	topic + "    http: http://u:${SECRET}@h:port/":             {"7: http://"},
	topic + "    http:\n      url: http://h\n      headers:\n        A: ${SECRET}${ODD}x\n        Bearer " + secret + ": x": {"10: line break", "11: header's name"},
	strings.Replace(topic, "//h", "//u:${SECRET}@h:port", 1):                                                                {"3: malformed"},
	strings.Replace(topic, "postgres://h", "mysql://u:${SECRET}%zz@h", 1):                                                   {"3: URL"},
	strings.Replace(topic, "postgres://h", "mysql://u:${SECRET}/x@h", 1):                                                    {"3: URL"},
	strings.Replace(topic, "postgres://h", "jdbc:mysql://u:${SECRET}@h", 1):                                                 {"3: must start with"},
}

func TestEachMistakeHasItsLineAndCauseAndNoSecret(t *testing.T) {
	for text, want := range mistaken {
		for _, text := range []string{text, "\ufeff" + strings.ReplaceAll(text, "\n", "\r\n")} {
			_, err := parse(text)
			got, _ := errors.AsType[Mistakes](err)
			right := len(got) == len(want) && !strings.Contains(err.Error(), secret)
			for i := 0; right && i < len(want); i++ {
				line, cause, _ := strings.Cut(want[i], ": ")
				right = fmt.Sprint(got[i].Line) == line && strings.Contains(got[i].Cause, cause)
			}
			if !right {
				t.Errorf("%q\ngave %v\nwant %q", text, err, want)
			}
		}
	}
}

func savedForms(text string) map[string]string {
	windows := strings.ReplaceAll(text, "\n", "\r\n")
	little, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(windows)
	big, _ := unicode.UTF16(unicode.BigEndian, unicode.UseBOM).NewEncoder().String(text)
	return map[string]string{"a BOM": "\ufeff" + text, "CRLF": windows, "both": "\ufeff" + windows, "UTF-16LE": little, "UTF-16BE": big, "blank lines": text + "\n  \n"}
}

func TestFilesReadTheSameHoweverTheyAreSaved(t *testing.T) {
	for _, name := range []string{"orders.yaml", "supplier.yaml"} {
		read := func(text string) *File {
			f, err := parse(text)
			if err != nil {
				t.Fatal(err)
			}
			if endpoint := f.Topics[0].HTTP; endpoint != nil {
				endpoint.client = nil
			}
			return f
		}
		want := read(example(t, name))
		for form, text := range savedForms(example(t, name)) {
			if !reflect.DeepEqual(read(text), want) {
				t.Errorf("%s reads differently with %s", name, form)
			}
		}
		records, _ := want.ReadRecords(strings.NewReader(example(t, "orders.jsonl")))
		for form, text := range savedForms(example(t, "orders.jsonl")) {
			if got, err := want.ReadRecords(strings.NewReader(text)); len(got) != 5 || !reflect.DeepEqual(got, records) {
				t.Errorf("the records read differently with %s: %v", form, err)
			}
		}
	}
}

func TestMistakenRecordsHaveTheirLine(t *testing.T) {
	f, _ := parse(topic)
	for _, line := range []string{`{"id": 1}`, `{"key": "a"}`, `{"value": 1},`, `{"value": 1, "topic": "u"}`, "{\"value\": \"\xe9\"}", strings.Repeat("x", 2*maxLineBytes)} {
		if _, err := f.ReadRecords(strings.NewReader("{\"value\": 1}\n\n" + line)); err == nil || !strings.HasPrefix(err.Error(), "line 3: ") {
			t.Errorf("%.30q gave %v", line, err)
		}
	}
}

func TestBombsAreRefused(t *testing.T) {
	laughs := "x0: &a0 {rate: 1}\n"
	for i := 1; i < 30; i++ {
		laughs += fmt.Sprintf("x%d: &a%[1]d {<<: [%s]}\n", i, strings.Repeat(fmt.Sprintf("*a%d,", i-1), 9))
	}
	for text, want := range map[string]string{
		laughs + topic + "    <<: *a29":                                               "too much",
		head + "topics:\n  t: &t\n    <<: *t":                                         "too much",
		topic + "x: " + strings.Repeat("[", 20_000):                                   "depth",
		head + "topics:\n  t:\n    sql: SELECT " + strings.Repeat("/* :key ", 30_000): "never closed",
		topic + "admin: " + strings.Repeat("${A:-", 20_000):                           "${NAME}",
	} {
		if _, err := parse(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.150q gave %.200v, want %q", text, err, want)
		}
	}
	if _, err := Parse(rand.Reader, Environment{}); err == nil || !strings.Contains(err.Error(), "1 MiB") {
		t.Errorf("a file without end gave %v", err)
	}
}

func TestVariablesAndMergesAreFilledIn(t *testing.T) {
	f, err := parse(head + "kafka:\n  sasl: PLAIN\n  user: 007${NONE:-x}$${y}\n  password: ${ODD}\n" +
		"topics:\n  a: &a {sql: SELECT 1, batch_records: 1_000, transactions: 2}\n  b: {<<: *a, transactions: 3}")
	if err != nil {
		t.Fatal(err)
	}
	if s, b := f.Security, f.Topics[1].options; s.User != "007x${y}" || s.Password != "a: b # *c\n" || b.BatchRecords != 1000 || b.Transactions != 3 {
		t.Errorf("got %+v and %+v", s, b)
	}
}

func TestAdminIsOnLoopbackUnlessAHostIsNamed(t *testing.T) {
	for setting, want := range map[string]string{
		"": "127.0.0.1:9464", "admin: 80": "127.0.0.1:80", "admin: :80": "127.0.0.1:80", "admin: 0.0.0.0:80": "0.0.0.0:80", "admin: off": "",
	} {
		if f, err := parse(topic + setting); err != nil || f.Admin != want {
			t.Errorf("%q gave %q, %v", setting, f.Admin, err)
		}
	}
}

func TestCheckingCreatesNoDatabase(t *testing.T) {
	path := filepath.Join(t.TempDir(), "a.db")
	_, err := parse(strings.Replace(topic, "postgres://h/d", "sqlite:"+path, 1))
	if _, statErr := os.Stat(path); err != nil || statErr == nil {
		t.Errorf("the file exists, or: %v", err)
	}
}

func FuzzParse(f *testing.F) {
	f.Add(example(f, "orders.yaml"))
	f.Add(example(f, "supplier.yaml"))
	for text := range mistaken {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		// With these replaced, no input can name a file to read or a server.
		_, err := Parse(strings.NewReader(text), Environment{Getenv: func(string) string { return "" }, Embedded: true, Database: "sqlite:" + filepath.Join(t.TempDir(), "a.db")})
		if mistakes, _ := errors.AsType[Mistakes](err); err != nil && (len(mistakes) == 0 || mistakes[0].Line < 1) {
			t.Errorf("an error without a line: %v", err)
		}
	})
}
