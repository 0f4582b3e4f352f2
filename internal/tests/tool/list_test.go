package tool

import (
	"strings"
	"testing"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pawl/pawl/internal/testkit/testenv"
)

func TestFiltersChooseAmongBothOfSpringsTopicsAndHeaderFamilies(t *testing.T) {
	t.Parallel()
	w := newWorld(t, nil, 1)
	w.Kafka.CreateTopic(t, w.Topic+".DLT", 1)
	w.Kafka.CreateTopic(t, w.Topic+"-dlt", 1)
	old, retried := w.letter(1, "a", "Timeout after 5000 ms"), w.letter(3, "c", "no such customer")
	old.Timestamp, retried.Topic = time.Now().Add(-48*time.Hour), w.Topic+"-dlt"
	for i, h := range retried.Headers {
		retried.Headers[i].Key = strings.Replace(h.Key, "kafka_dlt-", "kafka_", 1)
	}
	w.Kafka.Produce(t, old, w.letter(2, "b", "Timeout after 6000 ms"), retried)
	for flags, want := range map[string]int64{
		"": 1 + 2 + 3, "--since 1d": 2 + 3, "--until 24h": 1, "--key b": 2, "--key=": 0,
		"--error timeout": 1 + 2, "--error CUSTOMER": 3, "--offset 0:1-9": 2, "--group other": 0,
	} {
		var sum int64
		for _, l := range lines[struct{ Origin struct{ Offset int64 } }](t, w.ok("dlt list --json --topic "+w.Topic+" "+flags)) {
			sum += l.Origin.Offset
		}
		testenv.Equal(t, "the sum of the offsets for "+flags, sum, want)
	}
	w.ok("dlt list --topic "+w.Topic, "3 dead letters", "Timeout after # ms")
	w.ok("dlt list --dlt-topic "+w.Topic+"-dlt", "1 dead letter")
	w.pawl("doctor --watch 1s --topic "+w.Topic+" --dlt-topic "+w.Topic+"-dlt").want(t, 1, "-dlt has 1 open")
	w.pawl("dlt show 0:9 --topic "+w.Topic).want(t, 4, "no dead letter at 0:9")
	w.pawl("dlt list --topic "+w.Topic+"-typo").want(t, 4, "does not exist")
}

func TestRecordsCannotDisturbTheTerminal(t *testing.T) {
	t.Parallel()
	const controls = "a\x1b[2J\a\r\b\x00\x7f\u009b\u202e\u2066\u061c\tz"
	w := newWorld(t, nil, 1)
	w.Kafka.CreateTopic(t, w.Topic+".DLT", 1)
	r := w.letter(0, controls, controls)
	r.Value = []byte(controls + "\xff\n")
	for i, h := range r.Headers {
		if strings.Contains(h.Key, "exception") {
			r.Headers[i].Value = r.Value
		}
	}
	r.Headers = append(r.Headers, kgo.RecordHeader{Key: controls, Value: r.Value})
	w.Kafka.Produce(t, r)
	for _, line := range []string{"dlt list", "dlt list --summary", "dlt show 0:0", "dlt export", "doctor --watch 1s"} {
		for _, format := range []string{"", " --json"} {
			r := w.pawl(line + format + " --topic " + w.Topic)
			text := r.out + r.err
			if !strings.Contains(text, "[2J") || !utf8.ValidString(text) || strings.ContainsFunc(text, func(r rune) bool { return r != '\n' && !unicode.IsGraphic(r) }) {
				t.Errorf("%s%s printed %q", line, format, text)
			}
		}
	}
	exported := lines[struct {
		Key   struct{ Text string }
		Value struct{ Base64 []byte }
	}](t, w.ok("dlt export --topic "+w.Topic))[0]
	testenv.Equal(t, "the exported key", exported.Key.Text, controls)
	testenv.Equal(t, "the exported value", exported.Value.Base64, r.Value)
}
