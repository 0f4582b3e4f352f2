// Package registry shows decoders for Avro and Protobuf values in the framing of
// a schema registry. Pass one as Options.Decode.
package registry

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/hamba/avro/v2"
	"github.com/twmb/franz-go/pkg/sr"
	"google.golang.org/protobuf/proto"

	"github.com/pawl/pawl"
)

// schemas keeps what parse makes of each schema, since an ID never changes its
// meaning. A decoder runs for every attempt, on many goroutines.
type schemas[S any] struct {
	client *sr.Client
	kind   sr.SchemaType
	parse  func(text string) (S, error)
	known  sync.Map
}

// unframe returns the writer's schema and what follows its ID.
func (s *schemas[S]) unframe(ctx context.Context, value []byte) (schema S, rest []byte, err error) {
	id, rest, err := new(sr.ConfluentHeader).DecodeID(value)
	if err != nil {
		return schema, nil, err
	}
	if known, ok := s.known.Load(id); ok {
		return known.(S), rest, nil
	}
	found, err := s.client.SchemaByID(ctx, id)
	if err != nil {
		return schema, nil, blame(fmt.Errorf("fetching schema %d: %w", id, err))
	}
	if found.Type != s.kind {
		return schema, nil, fmt.Errorf("schema %d is %s, not %s", id, found.Type, s.kind)
	}
	if schema, err = s.parse(found.Schema); err != nil {
		return schema, nil, fmt.Errorf("schema %d: %w", id, err)
	}
	s.known.Store(id, schema)
	return schema, rest, nil
}

// blame leaves an error to the record only if the registry itself says that it
// has no such schema. A 5xx, refused credentials and a proxy's 404 say nothing
// about the record.
func blame(err error) error {
	const schemaNotFound = 40403
	if answer, ok := errors.AsType[*sr.ResponseError](err); ok && answer.ErrorCode == schemaNotFound {
		return err
	}
	return pawl.Unavailable(err)
}

// Avro returns a decoder that reads each value with the schema that wrote it.
// Fields that V lacks are skipped.
func Avro[V any](client *sr.Client) func(context.Context, *pawl.Record) (V, error) {
	writers := &schemas[avro.Schema]{client: client, kind: sr.TypeAvro, parse: func(text string) (avro.Schema, error) {
		// Versions share their names, so each needs a cache of its own.
		return avro.ParseWithCache(text, "", new(avro.SchemaCache))
	}}
	return func(ctx context.Context, r *pawl.Record) (value V, err error) {
		schema, body, err := writers.unframe(ctx, r.Raw)
		if err != nil {
			return value, err
		}
		// avro.Unmarshal would take a value that is cut short for a whole one.
		reader := avro.NewReader(nil, 0).Reset(body)
		reader.ReadVal(schema, &value)
		return value, reader.Error
	}
}

// Protobuf returns a decoder for a generated message type. index is the message's
// path in its .proto file: 0 for the first message, 1, 0 for the first one nested
// in the second.
//
// The generated code does the reading. The registry only confirms that the value
// is Protobuf, since other bytes often parse as a message with unknown fields.
func Protobuf[V any, M interface {
	*V
	proto.Message
}](client *sr.Client, index ...int) func(context.Context, *pawl.Record) (M, error) {
	writers := &schemas[string]{client: client, kind: sr.TypeProtobuf, parse: func(text string) (string, error) { return text, nil }}
	return func(ctx context.Context, r *pawl.Record) (M, error) {
		_, rest, err := writers.unframe(ctx, r.Raw)
		if err != nil {
			return nil, err
		}
		written, body, err := new(sr.ConfluentHeader).DecodeIndex(rest, len(index))
		if err != nil {
			return nil, err
		}
		if !slices.Equal(written, index) {
			return nil, fmt.Errorf("the value is message %v of its schema, not %v", written, index)
		}
		message := M(new(V))
		return message, proto.Unmarshal(body, message)
	}
}
