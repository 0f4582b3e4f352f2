package tool

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/testkit/rig"
	"github.com/pawl/pawl/internal/testkit/testenv"
	"github.com/pawl/pawl/internal/tool/loadtest"
)

func (w *world) findings(flags string) (names []string) {
	w.T.Helper()
	r := w.pawl("doctor --json " + flags)
	w.T.Log(r)
	for _, f := range lines[struct{ Finding string }](w.T, r) {
		names = append(names, f.Finding)
	}
	r.want(w.T, min(len(names), 1))
	return names
}

// wantLoaded leaves the verdict alone, which depends on the machine's speed.
func (r result) wantLoaded(t *testing.T, records int64) {
	t.Helper()
	reports := lines[loadtest.Report](t, r)
	if len(reports) != 1 || reports[0].Produced != records || reports[0].FinalLag != 0 || reports[0].Rebalances != 0 || reports[0].Passed != (r.code == 0) {
		t.Fatalf("want %d records done without a rebalance, got %s", records, r)
	}
}

func (m member) get(t *testing.T, path string) string {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, m.admin+path, nil)
	testenv.Check(t, err)
	response, err := http.DefaultClient.Do(request)
	testenv.Check(t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	testenv.Check(t, err)
	return string(body)
}

func TestAHealthyGroupGetsNoFindingUnderALoadTestOrIdle(t *testing.T) {
	onEveryStore(t, 3, func(t *testing.T, w *world) {
		admin := " --admin " + w.start().admin
		w.AwaitCommitted(w.Topic, 0)
		// On a machine that other tests starve, a faster group's lag does grow.
		rate, load := rig.Scale[int64](10, 500), make(chan result, 1)
		go func() {
			load <- w.pawl("loadtest --json --yes --duration 8s --drain 1m --template {{.Seq}} --topic "+w.Topic+admin, fmt.Sprint("--rate=", rate))
		}()
		w.Until("the load", func() bool { return w.Rows("applied") > 0 })
		busy := w.findings("--watch 6s" + admin)
		(<-load).wantLoaded(t, 8*rate)
		testenv.Equal(t, "findings while busy", busy, nil)
		testenv.Equal(t, "distinct rows", w.DB.Int(t, "SELECT COUNT(DISTINCT v) FROM applied"), 8*rate)
		w.ok("doctor --watch 1s"+admin, "1 member, 3 partitions, lag 0", "No findings")
	})
}

func TestDoctorComparesKafkaWithTheStore(t *testing.T) {
	t.Parallel()
	w := newWorld(t, testenv.SQLite(t), 1)
	m := w.start()
	w.produce("good", 5)
	w.AwaitCommitted(w.Topic, 5)
	m.Stop()
	w.produce("good", 1)
	w.DB.Exec(t, "UPDATE pawl_progress SET watermark = 2")
	w.pawl("doctor --watch 1s").want(t, 1, "Kafka has 5, from pawl, and the database 2", "nothing consumes them")
	testenv.Equal(t, "the row afterwards", w.DB.Int(t, "SELECT watermark FROM pawl_progress"), 2)
	w.env["PAWL_DB"] = testenv.SQLite(t).URL
	testenv.Equal(t, "findings", w.findings("--watch 1s"), []string{"schema_behind", "no_members"})
	w.ok("migrate --yes")
	testenv.Equal(t, "findings", w.findings("--watch 1s"), []string{"wrong_database", "no_members"})
	w.pawl("doctor --group "+testenv.Name("unknown")).want(t, 4, "knows no group")
}

func TestDoctorAndLoadTestNameAStuckHandler(t *testing.T) {
	t.Parallel()
	w := newWorld(t, nil, 1)
	m := w.call(w.Hasty(), func(context.Context, *pawl.Writes, pawl.Message[[]byte]) error {
		<-t.Context().Done()
		return nil
	}, pawl.Options[[]byte]{Timeout: 100 * time.Millisecond})
	w.Kafka.Produce(t, w.Record("order-7", "v"))
	w.Until("the handler to be stuck", func() bool { return m.Status().Topic(w.Topic).Counts.Stuck > 0 })
	w.pawl("doctor --watch 1s --admin "+m.admin).want(t, 1, "is stuck", "0:0 (key order-7)")
	w.pawl("loadtest --yes --rate 5 --duration 1s --drain 0s --template x --topic "+w.Topic+" --admin "+m.admin).want(t, 1, "still not done", "stuck")
}

func TestTheToolWorksOnAGroupThatDoesNotUsePawl(t *testing.T) {
	rig.EachProtocol(t, func(t *testing.T, protocol ...kgo.Opt) {
		if protocol != nil {
			testenv.RealKafka(t) // The fake describes such a group's assignments without topic names.
		}
		w := newWorld(t, nil, 2)
		load := "loadtest --json --yes --rate 50 --duration 2s --drain 1m --template x --topic " + w.Topic
		w.pawl(load).want(t, 4, "start the group first")
		client := w.Kafka.NewClient(t, slices.Concat(protocol,
			[]kgo.Opt{kgo.ConsumerGroup(w.Name), kgo.ConsumeTopics(w.Topic), kgo.DisableAutoCommit(), kgo.FetchMaxWait(100 * time.Millisecond)})...)
		polled := make(chan struct{})
		go func() {
			defer close(polled)
			for !client.PollFetches(context.Background()).IsClientClosed() {
				_ = client.CommitUncommittedOffsets(t.Context())
			}
		}()
		w.produce("good", 20)
		w.AwaitCommitted(w.Topic, 20)
		w.pawl(load).wantLoaded(t, 100)
		w.ok("doctor --watch 1s", "1 member, 2 partitions", "No findings")
		w.pawl("dlt replay --yes").want(t, 4, "only a pawl consumer")
		client.Close()
		<-polled
		w.ok("offsets reset --yes --to earliest --topic " + w.Topic)
		for _, commit := range w.Committed() {
			testenv.Equal(t, "the commit", []any{commit.At, commit.Metadata}, []any{int64(0), ""})
		}
	})
}
