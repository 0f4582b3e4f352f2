package pipeline

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"unicode/utf8"

	"github.com/twmb/franz-go/pkg/kgo"
)

// A trial keeps its records in memory.
const maxTrialBytes, maxLineBytes = 256 << 20, 1_000_000

// Embed points the file at an embedded broker, whose records are there already.
func (f *File) Embed(brokers []string) {
	f.Brokers, f.SkipMigrations, f.Grace = brokers, false, 1
	for _, t := range f.Topics {
		t.options.StartAtEnd = false
	}
}

// ReadRecords reads the records of a trial from JSON Lines.
func (f *File) ReadRecords(source io.Reader) ([]*kgo.Record, error) {
	lines := bufio.NewScanner(asUTF8(source))
	lines.Buffer(nil, maxLineBytes)
	var records []*kgo.Record
	number, size := 1, 0
	for ; lines.Scan(); number++ {
		line := bytes.TrimSpace(lines.Bytes())
		if size += len(line); size > maxTrialBytes {
			return nil, errors.New("a trial takes at most 256 MiB of records")
		}
		if len(line) == 0 {
			continue
		}
		r, err := f.readRecord(line)
		if err != nil {
			return nil, fmt.Errorf("line %d: %w", number, err)
		}
		records = append(records, r)
	}
	if err := lines.Err(); errors.Is(err, bufio.ErrTooLong) {
		return nil, fmt.Errorf("line %d: it is longer than 1 MB", number)
	} else if err != nil {
		return nil, fmt.Errorf("line %d: %w", number, err)
	}
	if len(records) == 0 {
		return nil, errors.New("there are no records")
	}
	return records, nil
}

func (f *File) readRecord(line []byte) (*kgo.Record, error) {
	if !utf8.Valid(line) {
		return nil, errors.New("this is not UTF-8; save the file as UTF-8")
	}
	var parsed struct {
		Topic      string
		Key, Value json.RawMessage
		Headers    map[string]json.RawMessage
	}
	decoder := json.NewDecoder(bytes.NewReader(line))
	decoder.DisallowUnknownFields()
	err := decoder.Decode(&parsed)
	if err == nil && (parsed.Value == nil || decoder.InputOffset() < int64(len(line))) {
		err = errors.New("it has no value, or text after its end")
	}
	if err != nil {
		return nil, fmt.Errorf(`each line must be one object, as in {"key": "order-1", "value": {...}}: %w`, err)
	}
	if parsed.Topic == "" && len(f.Topics) == 1 {
		parsed.Topic = f.Topics[0].Name
	}
	if !slices.ContainsFunc(f.Topics, func(t *Topic) bool { return t.Name == parsed.Topic }) {
		return nil, fmt.Errorf("its topic %q is not one of the pipeline's", parsed.Topic)
	}
	r := &kgo.Record{Topic: parsed.Topic, Key: content(parsed.Key), Value: content(parsed.Value)}
	for _, name := range slices.Sorted(maps.Keys(parsed.Headers)) {
		r.Headers = append(r.Headers, kgo.RecordHeader{Key: name, Value: content(parsed.Headers[name])})
	}
	return r, nil
}

// content is a string's text, nil for null, and any other JSON as it stands.
func content(raw json.RawMessage) []byte {
	var text *string
	switch err := json.Unmarshal(raw, &text); {
	case err != nil:
		return raw
	case text == nil:
		return nil
	}
	return []byte(*text)
}
