package commit_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/pawl/pawl/internal/commit"
	"github.com/pawl/pawl/internal/exec"
	"github.com/pawl/pawl/internal/outbox"
	"github.com/pawl/pawl/internal/policy"
	"github.com/pawl/pawl/internal/progress"
	"github.com/pawl/pawl/internal/record"
	"github.com/pawl/pawl/internal/sched"
	"github.com/pawl/pawl/internal/store"
	"github.com/pawl/pawl/internal/testkit/fakedb"
)

var (
	postgres = fakedb.Manner{Pipelined: true}
	mysql    = fakedb.Manner{Pipelined: true, MySQL: true}

	errHandler = errors.New("the handler failed")
)

// handler is what one record does.
type handler func(context.Context, *exec.Writes) error

// script commits plans of one partition to the fake database, on simulated time.
type script struct {
	*testing.T
	db        *fakedb.Direct
	runner    *exec.Runner
	committer *commit.SQL
	handlers  []handler
	// inboxKeys holds those of the first records.
	inboxKeys []string

	report commit.Report
	trips  []string
}

func play(t *testing.T, manner fakedb.Manner, f func(*script)) {
	synctest.Test(t, func(t *testing.T) {
		s := &script{T: t, db: &fakedb.Direct{Server: fakedb.NewServer(manner)}}
		s.runner = &exec.Runner{Store: s.db.Store(), Timeout: 5 * time.Second, CallTimeout: 5 * time.Second, MaxPublishBytes: 1000}
		s.runner.Apply = s.handle
		s.runner.Decode = func(_ context.Context, m *exec.Message) error {
			if i := int(m.Record.Offset); i < len(s.inboxKeys) {
				m.InboxKey = s.inboxKeys[i]
			}
			return nil
		}
		s.committer = &commit.SQL{Runner: s.runner}
		f(s)
	})
}

func (s *script) handle(ctx context.Context, w *exec.Writes, m *exec.Message) error {
	return s.handlers[m.Record.Offset](ctx, w)
}

// useSlices makes the handler an ApplyBatch that loops, and returns the offsets of
// each slice that it gets.
func (s *script) useSlices(namesFailure bool) (got *[]string) {
	got = new([]string)
	s.runner.Apply, s.runner.ApplyBatch = nil, func(ctx context.Context, w *exec.Writes, messages []*exec.Message) error {
		*got = append(*got, fmt.Sprint(messages[0].Record.Offset, "-", messages[len(messages)-1].Record.Offset))
		for i, m := range messages {
			if err := s.handle(ctx, w, m); err != nil && namesFailure {
				return &exec.Named{Index: i, Err: err}
			} else if err != nil {
				return err
			}
		}
		return nil
	}
	return got
}

// plan returns a plan with an unordered record for each handler.
func (s *script) plan(handlers ...handler) *sched.Plan {
	rows, err := s.runner.Store.TakeOver(s.Context(), s.runner.Topic, []int32{0})
	if err != nil {
		s.Fatal(err)
	}
	s.handlers = handlers
	topic := sched.New(sched.Config{Transactions: sched.Transactions{Usual: 1}, BatchRecords: 1, BufferBytes: 1})
	topic.Assign(time.Now(), sched.Tenure{Token: rows[0].Token, Start: progress.At(0)})
	// The items are added by hand, since a scheduler would begin with small batches.
	plan := topic.Next(time.Now()).Plans[0]
	for i := range handlers {
		plan.Items = append(plan.Items, sched.Item{Record: &record.Record{Data: record.Data{Offset: int64(i)}}, Follows: -1})
	}
	return plan
}

// callPlan makes the calls, and returns the plan that saves them.
func (s *script) callPlan(handlers ...handler) *sched.Plan {
	s.runner.Apply, s.runner.Call = nil, s.handle
	plan := s.plan(handlers...)
	for i := range plan.Items {
		item := &plan.Items[i]
		item.Step, item.Call = sched.Save, exec.NewCall(item.Record, 1)
		s.runner.RunCall(s.Context(), item.Call, func(*policy.Failure) {})
	}
	return plan
}

func (s *script) run(handlers ...handler) { s.commit(s.plan(handlers...)) }

func (s *script) commit(plan *sched.Plan) {
	before := len(s.db.Trips())
	s.report = s.committer.Commit(s.Context(), plan)
	s.trips = s.db.Trips()[before:]
	if !s.report.Committed {
		s.Fatalf("no commit: %v, after\n%s", s.report.Err, strings.Join(s.trips, "\n"))
	}
}

// wantTrips leaves out the first trip, which begins, and the last, which commits.
func (s *script) wantTrips(want ...string) {
	s.Helper()
	if got := s.trips[1 : len(s.trips)-1]; !slices.Equal(got, want) {
		s.Errorf("the round trips are\n%s\nwant\n%s", strings.Join(got, "\n"), strings.Join(want, "\n"))
	}
}

func (s *script) wantFates(want string) {
	s.Helper()
	names := map[sched.Fate]string{
		sched.PutOff: "later", sched.Succeeded: "ok", sched.Duplicate: "duplicate", sched.Failed: "failed", sched.Abandoned: "abandoned",
	}
	var fates []string
	for _, outcome := range s.report.Outcomes {
		fates = append(fates, names[outcome.Fate])
	}
	s.want("the fates", strings.Join(fates, " "), want)
}

func (s *script) wantRows(want string) {
	s.Helper()
	s.want("the rows", strings.TrimPrefix(fmt.Sprint(s.db.Server.Tables().Rows), "map"), want)
}

func (s *script) wantPublished(want string) {
	s.Helper()
	var values []string
	for _, body := range s.db.Server.Tables().Outbox {
		records, _ := outbox.Unpack(nil, body)
		for _, r := range records {
			values = append(values, string(r.Value))
		}
	}
	s.want("the published records", strings.Join(values, " "), want)
}

func (s *script) want(what string, got any, want string) {
	s.Helper()
	if fmt.Sprint(got) != want {
		s.Errorf("%s: got %v, want %s", what, got, want)
	}
}

// lockElsewhere has another transaction hold the row from now on.
func (s *script) lockElsewhere(row int) {
	conn, _ := s.runner.Store.Acquire(s.Context())
	opening, _ := s.runner.Store.Opening(nil, store.Limits{})
	if _, err := conn.Run(s.Context(), append(opening, &store.Statement{SQL: fakedb.Lock, Args: []any{row}}), true); err != nil {
		s.Fatal(err)
	}
}

func queue(sql string, args ...any) handler {
	return func(_ context.Context, w *exec.Writes) error {
		w.Queue(sql, args)
		return nil
	}
}

func add(row, n int) handler { return queue(fakedb.Add, row, n) }

// decide locks a row and continues with its value.
func decide(row int, then func(w *exec.Writes, value int64) error) handler {
	return func(_ context.Context, w *exec.Writes) error {
		var value int64
		s := w.Queue(fakedb.Lock, []any{row})
		s.Scan([]any{&value})
		s.Then(func(int64) error { return then(w, value) })
		return nil
	}
}

// increment reads a row and then writes it.
func increment(row int) handler {
	return decide(row, func(w *exec.Writes, value int64) error {
		w.Queue(fakedb.Set, []any{row, value + 1})
		return nil
	})
}

func publish(w *exec.Writes, value any) error {
	return w.Publish(outbox.Record{Topic: "out", Value: fmt.Append(nil, value)})
}

func fail(context.Context, *exec.Writes) error { return errHandler }
