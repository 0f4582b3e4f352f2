package outbox

import (
	"reflect"
	"testing"

	"github.com/klauspost/compress/snappy"
	"github.com/twmb/franz-go/pkg/kgo"
)

var samples = []Record{
	{Topic: "nulls", Headers: []kgo.RecordHeader{{Key: "h"}}},
	{ID: [16]byte{1}, Topic: "t.DLT", DeadLetterOf: "t", Partition: 3, Key: []byte("k"), Value: []byte("\x00\xff")},
	{Topic: "empties", Key: []byte{}, Value: []byte{}, Headers: []kgo.RecordHeader{{Value: []byte{}}}},
}

func unpackAll(t *testing.T, b *Buffer) (records []Record) {
	t.Helper()
	for _, bundle := range b.Bundles() {
		before := len(records)
		var err error
		if records, err = Unpack(records, bundle.Body); err != nil || len(records)-before != bundle.Records {
			t.Fatalf("%d of %d records: %v", len(records)-before, bundle.Records, err)
		}
	}
	return records
}

func TestBundlesKeepEveryRecordInOrder(t *testing.T) {
	var b, other Buffer
	var want []Record
	for range 3 {
		for _, r := range append(samples, Record{Topic: "large", Value: make([]byte, bundleBytes/2)}) {
			other.Add(r)
			want = append(want, r)
		}
	}
	b.Add(samples[0])
	b.Add(samples[1])
	b.Truncate(1)
	b.AddAll(&other)
	if got := unpackAll(t, &b); len(b.Bundles()) != 2 || !reflect.DeepEqual(got, append(samples[:1:1], want...)) {
		t.Errorf("%d records in %d bundles differ from those added", len(got), len(b.Bundles()))
	}
}

func TestTheStoredFormatDoesNotChange(t *testing.T) {
	data := "\x01" + string(make([]byte, 15)) + "\x0at.DLT\x02t\x06\x02k\x04\x00\xff\x00"
	got, err := UnpackOne(append([]byte{1}, snappy.Encode(nil, []byte(data))...))
	if err != nil || !reflect.DeepEqual(got, samples[1]) {
		t.Errorf("got %+v, %v", got, err)
	}
}

func FuzzUnpack(f *testing.F) {
	for _, r := range samples {
		var b Buffer
		b.Add(r)
		f.Add(b.data)
		f.Add(Pack(r))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		// Few random bytes are valid Snappy, so the records are also fuzzed inside it.
		for _, body := range [][]byte{data, append([]byte{format}, snappy.Encode(nil, data)...)} {
			records, err := Unpack(nil, body)
			if err != nil {
				continue
			}
			var b Buffer
			for _, r := range records {
				b.Add(r)
			}
			if again := unpackAll(t, &b); !reflect.DeepEqual(again, records) {
				t.Errorf("%+v became %+v", records, again)
			}
		}
	})
}
