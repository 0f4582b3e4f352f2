package deadletter

import (
	"reflect"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/twmb/franz-go/pkg/kgo"
)

// headersOf takes names and values in turn, separated by '|'.
func headersOf(text string) (headers []kgo.RecordHeader) {
	for parts := strings.Split(text, "|"); len(parts) >= 2; parts = parts[2:] {
		headers = append(headers, kgo.RecordHeader{Key: parts[0], Value: []byte(parts[1])})
	}
	return headers
}

func springRound(prefix, topic, text string) string {
	return strings.ReplaceAll("@original-topic|"+topic+"|@original-partition|\x00\x00\x00\x02|@original-offset|\x00\x00\x00\x00\x00\x00\x01\x00|"+
		"@original-timestamp|\x00\x00\x00\x00\x00\x00\x00\x09|@exception-message|"+text+"|", "@", prefix)
}

func size(headers []kgo.RecordHeader) (n int) {
	for _, h := range headers {
		n += len(h.Key) + len(h.Value)
	}
	return n
}

func TestParseReadsTheFirstOriginAndTheLatestErrorOfBothSpringFamilies(t *testing.T) {
	want := Origin{Topic: "first", Partition: 2, Offset: 256, Timestamp: time.UnixMilli(9), Error: "new"}
	for _, prefix := range []string{"kafka_dlt-", "kafka_"} {
		got, ok := Parse(headersOf(springRound(prefix, "first", "old") + springRound(prefix, "second", "new")))
		if !ok || got != want {
			t.Errorf("%s: %+v", prefix, got)
		}
	}
}

func TestARetryableTopicsOriginMovesToTheNamesOfADeadLetter(t *testing.T) {
	headers := Headers(headersOf(springRound("kafka_", "first", "old")), Origin{Topic: "second"}, false)
	if h := headers[0]; h.Key != "kafka_dlt-original-topic" || string(h.Value) != "first" {
		t.Errorf("the first header is %s: %s", h.Key, h.Value)
	}
}

func TestTheLargestHeadersFitTheRoomThatATopicIsGiven(t *testing.T) {
	long := strings.Repeat("\u20ac", 100_000)
	headers := Headers(nil, Origin{Group: long[:255], Topic: long[:249], TopicID: long[:36], ErrorType: long, CauseType: long, Error: long, Stack: long}, true)
	if size(headers) > MaxHeaderBytes-1000 {
		t.Errorf("the headers take %d bytes", size(headers))
	}
	if o, _ := Parse(headers); !utf8.ValidString(o.Error + o.Stack) {
		t.Error("a character was cut in half")
	}
}

func TestNoTwoGroupsShareAReplayTopic(t *testing.T) {
	if name := ReplayTopic("b.c", "a"); name == ReplayTopic("c", "a.b") {
		t.Errorf("both are %s", name)
	}
}

func FuzzParse(f *testing.F) {
	f.Add(springRound("kafka_dlt-", "t", "e")+"own|header", "error")
	f.Add(springRound("kafka_", "t", "e"), "\xff")
	f.Add("kafka_dlt-original-topic|t|kafka_dlt-original-partition|2|pawl-dlt-attempts|x", "")
	f.Fuzz(func(t *testing.T, text, cause string) {
		existing := headersOf(text)
		failure := Origin{Topic: "here", Partition: 1, Offset: 5, Error: cause, Attempts: 3}
		want, hadOrigin := Parse(existing)
		if !hadOrigin {
			want = failure
		}
		once := Headers(existing, failure, false)
		got, ok := Parse(once)
		if !ok || got.Topic != want.Topic || got.Partition != want.Partition || got.Offset != want.Offset ||
			got.Attempts != 3 || got.Error != string(cut(cause, maxErrorBytes)) {
			t.Errorf("got %+v, want %+v", got, want)
		}
		if twice := Headers(once, failure, false); size(twice) != size(once) {
			t.Errorf("the headers went from %d bytes to %d", size(once), size(twice))
		}
		if own := Strip(existing); len(own) > 0 && !reflect.DeepEqual(Strip(once), own) {
			t.Error("the record's own headers changed")
		}
	})
}
