package pipeline

import (
	"bytes"
	"cmp"
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"go.opentelemetry.io/otel/propagation"
	"go.yaml.in/yaml/v3"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/tool/connect"
	"github.com/pawl/pawl/status"
)

const setupTime = time.Minute

// Consumer is a pawl.Consumer of any store.
type Consumer interface {
	Run(context.Context) error
	Status() status.Consumer
}

// work is what decoding makes of a record. Binding happens there, so that a
// missing field counts as a malformed value: it is dead-lettered at once, and a
// run of them pauses the topic.
type work struct {
	statements         []bound
	inboxKey, orderKey string
}

type message = pawl.Message[work]

// NewConsumer returns the file's consumer. db is nil if it names no database.
func (f *File) NewConsumer(db *connect.Database, log *slog.Logger) (Consumer, error) {
	options, err := f.Security.Options()
	if err != nil {
		return nil, err
	}
	if f.InstanceID != "" {
		options = append(options, kgo.InstanceID(f.InstanceID))
	}
	if f.ServerSide {
		options = append(options, kgo.ServerSideBalancer())
	}
	if f.Assignor != nil {
		options = append(options, kgo.Balancers(f.Assignor))
	}
	if f.SessionTimeout > 0 {
		options = append(options, kgo.SessionTimeout(f.SessionTimeout), kgo.HeartbeatInterval(min(3*time.Second, f.SessionTimeout/3)))
	}
	config := pawl.Config{Brokers: f.Brokers, Group: f.Group, Kafka: options, Grace: f.Grace, SkipMigrations: f.SkipMigrations, Logger: log}
	if db == nil {
		return build(f, pawl.NoStore(), config)
	}
	return build(f, db.Store, config)
}

func build[T any](f *File, store *pawl.Store[T], config pawl.Config) (Consumer, error) {
	store.MaxPublishBytes = f.MaxPublishBytes
	consumer, err := pawl.New(store, config)
	if err != nil {
		return nil, err
	}
	for _, t := range f.Topics {
		if t.HTTP != nil {
			t.HTTP.connect(t.options.Workers)
			pawl.Call(consumer, t.Name, t.handle, t.allOptions())
		} else {
			pawl.Apply(consumer, t.Name, func(ctx context.Context, tx *pawl.Tx[T], m message) error { return t.handle(ctx, tx.Writes, m) }, t.allOptions())
		}
	}
	return consumer, nil
}

func (t *Topic) allOptions() pawl.Options[work] {
	options := t.options
	readsJSON := t.Inbox.readsJSON() || t.OrderKey.readsJSON() ||
		slices.ContainsFunc(t.SQL, func(s Statement) bool { return slices.ContainsFunc(s.fields, (*Field).readsJSON) })
	options.Decode = func(_ context.Context, r *pawl.Record) (work, error) {
		if readsJSON && !hasFields(r.Raw) {
			return work{}, errors.New("it is not a JSON object or array")
		}
		statements, err := bindAll(t.SQL, r)
		inboxKey, inboxErr := t.Inbox.key(r)
		orderKey, orderErr := t.OrderKey.key(r)
		return work{statements, inboxKey, orderKey}, cmp.Or(err, inboxErr, orderErr)
	}
	if t.Inbox != nil {
		options.InboxKey = func(m message) string { return keyOf(m, t.Inbox, m.Value.inboxKey) }
	}
	if t.OrderKey != nil {
		options.OrderKey = func(m message) string { return keyOf(m, t.OrderKey, m.Value.orderKey) }
	}
	return options
}

// hasFields refuses JSON that was encoded twice, in which every optional field
// would pass for missing.
func hasFields(raw []byte) bool {
	raw = bytes.TrimLeft(raw, " \t\r\n")
	return json.Valid(raw) && (raw[0] == '{' || raw[0] == '[')
}

// keyOf reads what it can from a tombstone, which is not decoded.
func keyOf(m message, field *Field, decoded string) string {
	if m.Tombstone() {
		decoded, _ = field.key(m.Record)
	}
	return decoded
}

func bindAll(statements []Statement, r *pawl.Record) (all []bound, err error) {
	all = make([]bound, len(statements))
	for i := range statements {
		if all[i], err = statements[i].bind(r); err != nil {
			return nil, err
		}
	}
	return all, nil
}

func (t *Topic) handle(ctx context.Context, w *pawl.Writes, m message) error {
	statements, special := m.Value.statements, m.Tombstone() && t.OnTombstone != nil
	if m.Tombstone() {
		sql := t.SQL
		if special {
			sql = t.OnTombstone
		}
		var err error
		if statements, err = bindAll(sql, m.Record); err != nil {
			return pawl.Permanent(fmt.Errorf("a tombstone has no value (see on_tombstone): %w", err))
		}
	}
	if t.HTTP != nil && !special {
		if err := t.HTTP.send(ctx, m); err != nil {
			return err
		}
	}
	for _, s := range statements {
		w.Queue(s.sql, s.args...)
	}
	if skipped := special && len(statements) == 0; t.Publish == "" || skipped {
		return nil
	}
	return w.Publish(t.Publish, m.Key, m.Raw, traceContext(m.Record)...)
}

// traceContext returns the record's W3C trace context, if it has a valid one. A
// pipeline exports no spans, so it passes that on and needs no tracer.
func traceContext(r *pawl.Record) (headers []pawl.Header) {
	parent := r.Header("traceparent")
	if parent == nil {
		return nil
	}
	var w3c propagation.TraceContext
	given, valid := propagation.MapCarrier{"traceparent": string(parent), "tracestate": string(r.Header("tracestate"))}, propagation.MapCarrier{}
	w3c.Inject(w3c.Extract(context.Background(), given), valid)
	for _, name := range w3c.Fields() {
		if value := valid[name]; value != "" {
			headers = append(headers, pawl.Header{Key: name, Value: []byte(value)})
		}
	}
	return headers
}

// SetUp runs the file's setup statements.
func (f *File) SetUp(ctx context.Context, db *sql.DB) error {
	ctx, cancel := context.WithTimeout(ctx, setupTime)
	defer cancel()
	for _, s := range f.Setup {
		_, err := db.ExecContext(ctx, s.SQL)
		if err != nil && ctx.Err() == nil {
			// On PostgreSQL, IF NOT EXISTS fails when another instance wins the race.
			_, err = db.ExecContext(ctx, s.SQL)
		}
		if err != nil {
			return fmt.Errorf("the setup statement on line %d: %w", s.line, err)
		}
	}
	return nil
}

// checkWithLibrary asks the library about whatever else it would refuse. A
// consumer whose context is over checks its settings, and connects to nothing.
func (r *reader) checkWithLibrary(f *File) {
	trial := *f
	trial.Brokers = []string{"localhost"}
	var db *connect.Database
	var err error
	if f.Database != "" {
		if db, err = connect.OpenDatabase(f.Database); err == nil {
			defer db.Close()
		}
	}
	var consumer Consumer
	if err == nil {
		consumer, err = trial.NewConsumer(db, slog.New(slog.DiscardHandler))
	}
	if err == nil {
		ended, cancel := context.WithCancel(context.Background())
		cancel()
		err = consumer.Run(ended)
	}
	if err == nil {
		return
	}
	at := &yaml.Node{Line: 1}
	if i := slices.IndexFunc(f.Topics, func(t *Topic) bool { return strings.Contains(err.Error(), fmt.Sprintf("topic %q", t.Name)) }); i >= 0 {
		at.Line = f.Topics[i].line
	} else if strings.Contains(err.Error(), "Group") {
		at.Line = max(1, f.groupLine)
	}
	r.fail(at, "%s", strings.TrimPrefix(err.Error(), "pawl: "))
}
