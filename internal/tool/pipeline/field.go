package pipeline

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/tidwall/gjson"
	"go.yaml.in/yaml/v3"

	"github.com/pawl/pawl"
)

// Field names a part of a record: value.order.id, value.lines[0], key,
// headers["x-id"], topic, partition, offset or timestamp. A ? after it makes it
// optional.
type Field struct {
	text   string
	source string
	// path is in gjson's syntax for a value, and the name for a header.
	path     string
	optional bool
}

const stepSyntax = `\.([\pL\pN_]+)|\[(\d+)\]|\["([^"]+)"\]`

var (
	fieldStep   = regexp.MustCompile(stepSyntax)
	fieldSyntax = regexp.MustCompile(`^([\pL_][\pL\pN_]*)((?:` + stepSyntax + `)*)\??`)
)

// parseField reads the field that text begins with.
func parseField(text string) (*Field, error) {
	parts := fieldSyntax.FindStringSubmatch(text)
	if parts == nil {
		return nil, fmt.Errorf("%.40q is not a field, such as value.order_id, key or headers.id", text)
	}
	f := &Field{text: parts[0], source: parts[1], optional: strings.HasSuffix(parts[0], "?")}
	var steps []string
	for _, step := range fieldStep.FindAllStringSubmatch(parts[2], -1) {
		f.path = step[1] + step[2] + step[3]
		steps = append(steps, gjson.Escape(f.path))
	}
	switch f.source {
	case "value":
		f.path = strings.Join(steps, ".")
	case "headers":
		if len(steps) != 1 {
			return nil, fmt.Errorf(`%s must name one header, as in headers.id or headers["x-id"]`, f.text)
		}
	case "key", "topic", "partition", "offset", "timestamp":
		if len(steps) > 0 {
			return nil, fmt.Errorf("%s has no fields", f.source)
		}
	default:
		return nil, fmt.Errorf("%[1]s is not a part of a record; for a field of the value, write value.%[1]s", f.text)
	}
	return f, nil
}

func (r *reader) field(n *yaml.Node) *Field {
	text := strings.TrimPrefix(strings.TrimSpace(r.literal(n)), ":")
	f, err := parseField(text)
	if err == nil && f.text != text {
		err = fmt.Errorf(`%.40q is not a field; write a name with other characters as in value["order-id"]`, text)
	}
	if err != nil && !r.failedAt(n) {
		r.fail(n, "%v", err)
	}
	return f
}

func (f *Field) readsJSON() bool { return f != nil && f.source == "value" && f.path != "" }

// kind is what a field holds.
type kind uint8

const (
	null kind = iota
	text
	binary
	number
	boolean
)

// datum is a field's content. A number keeps the digits that it was written with.
type datum struct {
	kind kind
	text string
}

func fromBytes(b []byte) (datum, bool) {
	if !utf8.Valid(b) {
		return datum{binary, string(b)}, true
	}
	return datum{text, string(b)}, b != nil
}

// read takes the field from a record whose value, if it is needed, is valid JSON.
func (f *Field) read(r *pawl.Record) (datum, error) {
	var d datum
	found := true
	switch f.source {
	case "key":
		d, found = fromBytes(r.Key)
	case "headers":
		d, found = fromBytes(r.Header(f.path))
	case "topic":
		d = datum{text, r.Topic}
	case "partition":
		d = datum{number, strconv.Itoa(int(r.Partition))}
	case "offset":
		d = datum{number, strconv.FormatInt(r.Offset, 10)}
	case "timestamp":
		d = datum{number, strconv.FormatInt(r.Timestamp.UnixMilli(), 10)}
	default:
		d, found = f.readValue(r.Raw)
	}
	switch {
	case found:
		return d, nil
	case f.optional:
		return datum{}, nil
	}
	return datum{}, fmt.Errorf("the record has no %[1]s; write %[1]s? if it is optional", f.text)
}

func (f *Field) readValue(raw []byte) (datum, bool) {
	if f.path == "" {
		return fromBytes(raw)
	}
	switch result := gjson.GetBytes(raw, f.path); result.Type {
	case gjson.Null:
		return datum{}, result.Exists()
	case gjson.Number:
		return datum{number, result.Raw}, true
	case gjson.True, gjson.False:
		return datum{boolean, result.Raw}, true
	case gjson.String:
		return datum{text, result.Str}, true
	default:
		return datum{text, result.Raw}, true
	}
}

// key reads the field as an inbox or order key. One that is required must not
// be null or empty, which would silently turn it off.
func (f *Field) key(r *pawl.Record) (string, error) {
	if f == nil {
		return "", nil
	}
	d, err := f.read(r)
	if err == nil && d.text == "" && !f.optional {
		err = fmt.Errorf("%[1]s is null or empty; write %[1]s? if it is optional", f.text)
	}
	return d.text, err
}
