package outbox

import (
	"reflect"
	"slices"
	"testing"

	"github.com/klauspost/compress/snappy"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pawl/pawl/internal/store"
)

var samples = []Record{
	{Topic: "nulls", Headers: []kgo.RecordHeader{{Key: "h"}}},
	{ID: [16]byte{1}, Topic: "t.DLT", DeadLetterOf: "t", Partition: 3, Key: []byte("k"), Value: []byte("\x00\xff")},
	{Topic: "empties", Key: []byte{}, Value: []byte{}, Headers: []kgo.RecordHeader{{Value: []byte{}}}},
}

func pack(records []Record) []store.Bundle {
	encoder := Encoder{Expected: 2}
	var encoded [][]byte
	for _, r := range records {
		encoded = append(encoded, encoder.Encode(r))
	}
	return Bundles(encoded...)
}

func unpackAll(t *testing.T, bundles []store.Bundle) (records []Record) {
	t.Helper()
	for _, bundle := range bundles {
		before := len(records)
		var err error
		if records, err = Unpack(records, bundle.Body); err != nil || len(records)-before != bundle.Records {
			t.Fatalf("%d of %d records: %v", len(records)-before, bundle.Records, err)
		}
	}
	return records
}

func TestBundlesKeepEveryRecordInOrder(t *testing.T) {
	want := slices.Repeat(append(samples, Record{Topic: "large", Value: make([]byte, bundleBytes/2)}), 3)
	bundles := pack(want)
	if got := unpackAll(t, bundles); len(bundles) != 2 || !reflect.DeepEqual(got, want) {
		t.Errorf("%d records in %d bundles differ from those added", len(got), len(bundles))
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
		f.Add(new(Encoder).Encode(r))
		f.Add(Pack(r))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		// Few random bytes are valid Snappy, so the records are also fuzzed inside it.
		for _, body := range [][]byte{data, append([]byte{format}, snappy.Encode(nil, data)...)} {
			records, err := Unpack(nil, body)
			if err != nil {
				continue
			}
			if again := unpackAll(t, pack(records)); !reflect.DeepEqual(again, records) {
				t.Errorf("%+v became %+v", records, again)
			}
		}
	})
}
