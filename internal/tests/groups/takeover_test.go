package groups

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/pawl/pawl/internal/progress"
	"github.com/pawl/pawl/internal/testkit/rig"
	"github.com/pawl/pawl/internal/testkit/testenv"
)

// consumed returns a world whose group has applied count records and stopped.
func consumed(t *testing.T, count int) (*world, []int) {
	t.Helper()
	w := newWorld(t, kafka(t), 1)
	numbers := w.ProduceNumbered(0, count)
	m := w.join()
	w.expect(numbers)
	m.Stop()
	return w, numbers
}

func TestTheMirrorNeverRunsAheadOfTheDatabase(t *testing.T) {
	t.Parallel()
	w := newWorld(t, kafka(t), 1)
	clock := w.Kafka.Topic(t, 1)
	w.Run(w.applying(w.Config(), w.Topic, clock))
	before := w.ProduceNumbered(0, 5)
	w.expect(before)

	// Handlers still succeed, but their transactions fail at the last statement.
	w.DB.Exec(t, `CREATE TRIGGER refuse BEFORE UPDATE ON pawl_progress WHEN NEW.topic = '`+w.Topic+`' AND NEW.watermark > 5
		BEGIN SELECT RAISE(ABORT, 'not now'); END`)
	after := w.ProduceNumbered(0, 5)
	w.AwaitLog("not now")
	// The other topic's commits show that the mirror has made its rounds.
	for round := range int64(2) {
		w.Kafka.Produce(t, &kgo.Record{Topic: clock, Value: []byte("-1")})
		w.AwaitCommitted(clock, round+1)
	}
	commit := w.Committed()[0]
	testenv.Equal(t, "Kafka's offset", commit.At, 5)
	topics, err := w.Kafka.Admin.ListTopics(t.Context(), w.Topic)
	w.Must(err)
	testenv.Equal(t, "stamp", commit.Metadata, "pawl:1:store:"+progress.TopicID(topics[w.Topic].ID).String())

	w.DB.Exec(t, "DROP TRIGGER refuse")
	w.expect(before, after, []int{-1, -1})
}

func TestAReplacedConsumersOffsetIsTheStart(t *testing.T) {
	t.Parallel()
	w := newWorld(t, kafka(t), 1)
	numbers := w.ProduceNumbered(0, 10)
	w.Commit(4)
	w.options.StartAtEnd = true
	w.join()
	w.expect(numbers[4:])
}

func TestAForeignCommitAheadKeepsTheDoneRangesAboveIt(t *testing.T) {
	t.Parallel()
	w := newWorld(t, kafka(t), 1)
	numbers := w.ProduceNumbered(0, 10)
	m := w.joinCalling(w.Hasty(), holding(2))
	w.AwaitAtLeast("applied", 9)
	m.Stop()
	testenv.Equal(t, "the mirrored watermark", w.Committed()[0].At, 2)
	w.Commit(5)
	w.join()
	w.expect(numbers[:2], numbers[3:], w.ProduceNumbered(0, 1))
	w.AwaitLog("progress jumps", "skipped=1")
}

func TestAForeignCommitBehindIsIgnored(t *testing.T) {
	t.Parallel()
	w, numbers := consumed(t, 10)
	w.Commit(3)
	w.join()
	w.expect(numbers, w.ProduceNumbered(0, 1))
	w.AwaitLog("ignoring a commit", "pawl offsets reset")
}

func TestKafkasResetToolMovesProgressForwardButNotBack(t *testing.T) {
	t.Parallel()
	w := newWorld(t, testenv.RealKafka(t), 2)
	before := append(w.ProduceNumbered(0, 5), w.ProduceNumbered(1, 5)...)
	m := w.join()
	w.expect(before)
	m.Stop()
	ahead, behind := w.ProduceNumbered(0, 5), w.ProduceNumbered(1, 5)

	plan := filepath.Join(t.TempDir(), "offsets.csv")
	w.Must(os.WriteFile(plan, []byte(w.Topic+",0,8\n"+w.Topic+",1,1\n"), 0o600))
	output, err := exec.CommandContext(t.Context(), "../../../scripts/servers", "kafka-tool", "consumer-groups",
		"--bootstrap-server", w.Kafka.Addrs[0], "--group", w.Name, "--reset-offsets", "--from-file", plan, "--execute").CombinedOutput()
	if commits := w.Committed(); err != nil || commits[0].At != 8 || commits[1].At != 1 {
		t.Fatalf("the tool did not move the offsets: %v\n%s", err, output)
	}
	w.join()
	w.expect(before, ahead[3:], behind)
	w.AwaitLog("skipped=3", "ignoring a commit")
}

func TestExpiredGroupOffsetsChangeNothing(t *testing.T) {
	t.Parallel()
	w, numbers := consumed(t, 5)
	deleted, err := w.Kafka.Admin.DeleteOffsets(t.Context(), w.Name, kadm.TopicsSet{w.Topic: {0: {}}})
	w.Must(err, deleted.Error())
	testenv.Equal(t, "commits", len(w.Committed()), 0)
	later := w.ProduceNumbered(0, 5)
	w.options.StartAtEnd = true
	w.join()
	w.expect(numbers, later)
}

func TestARestoredBackupIsAppliedAgainFromItsOwnProgress(t *testing.T) {
	rig.EachProtocol(t, func(t *testing.T, protocol ...kgo.Opt) {
		w := newWorld(t, kafka(t), 1)
		m := w.join(protocol...)
		old := w.ProduceNumbered(0, 5)
		w.expect(old)
		w.DB.Exec(t, "CREATE TABLE backup AS SELECT * FROM pawl_progress")
		recent := w.ProduceNumbered(0, 5)
		w.expect(old, recent)
		restore := func() {
			w.DB.Exec(t, "BEGIN IMMEDIATE; DELETE FROM pawl_progress; INSERT INTO pawl_progress SELECT * FROM backup; DELETE FROM applied WHERE n >= 5; COMMIT")
		}

		// No record comes to show the idle consumer what has happened.
		restore()
		w.expect(old, recent)
		testenv.Equal(t, "fences", m.Counts().Fenced, 1)
		w.AwaitLog("as after a restored backup")

		m.Stop()
		restore()
		w.join(protocol...)
		w.expect(old, recent)
	})
}

func TestAGroupPointedAtTheWrongDatabaseStartsNowhere(t *testing.T) {
	t.Parallel()
	for name, join := range map[string]func(*world) *rig.Member{
		"another database": func(w *world) *rig.Member { return w.join() },
		"no store":         func(w *world) *rig.Member { return w.joinWithoutStore(w.Config(), nil) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w, before := consumed(t, 5)
			right, later := w.DB, w.ProduceNumbered(0, 5)
			w.use(testenv.SQLite(t))
			m := join(w)
			w.AwaitLog("wrong database", "pawl offsets reset")
			m.Stop()
			testenv.Equal(t, "records in the wrong database", len(w.applied()), 0)
			testenv.Equal(t, "Kafka's offset", w.Committed()[0].At, 5)

			w.DB = right
			w.join()
			w.expect(before, later)
		})
	}
}

func TestAGroupMovesFromNoStoreToAStore(t *testing.T) {
	t.Parallel()
	w := newWorld(t, kafka(t), 1)
	numbers := w.ProduceNumbered(0, 10)
	m := w.joinWithoutStore(w.Hasty(), holding(3))
	w.Until("nine records", func() bool { return m.Counts().Handled == 9 })
	m.Stop()
	if commit := w.Committed()[0]; commit.At != 3 || !strings.HasPrefix(commit.Metadata, "pawl:1:nostore:") {
		t.Fatalf("commit: %+v", commit)
	}
	w.join()
	w.expect(numbers)
}

func TestARowAndACommitWithoutAStoreAreUnited(t *testing.T) {
	t.Parallel()
	w := newWorld(t, kafka(t), 1)
	numbers := w.ProduceNumbered(0, 10)
	m := w.joinCalling(w.Hasty(), holding(2))
	w.AwaitAtLeast("applied", 9)
	m.Stop()
	later := w.ProduceNumbered(0, 5)
	// A member without a store has done 12, and knows nothing of 0 to 9.
	topics, err := w.Kafka.Admin.ListTopics(t.Context(), w.Topic)
	w.Must(err)
	stamp := progress.Commit{Progress: progress.At(0).With(progress.NoEpoch, progress.Range{From: 12, To: 13}), TopicID: progress.TopicID(topics[w.Topic].ID)}
	var offsets kadm.Offsets
	offsets.Add(kadm.Offset{Topic: w.Topic, LeaderEpoch: -1, Metadata: stamp.Stamp()})
	w.Must(w.Kafka.Admin.CommitAllOffsets(t.Context(), w.Name, offsets))
	w.join()
	w.expect(numbers, slices.Delete(later, 2, 3))
}

func TestANewTopicWithAForeignCommitStopsAndAsks(t *testing.T) {
	t.Parallel()
	w, before := consumed(t, 5)
	w.recreate(1)
	w.ProduceNumbered(0, 10)
	w.Commit(7)
	m := w.join()
	w.AwaitLog("mirrored cluster")
	m.Stop()
	testenv.Equal(t, "applied records", len(w.applied()), len(before))
}

func TestStartAtEndSkipsOnlyWhatANewGroupFinds(t *testing.T) {
	t.Parallel()
	for name, join := range map[string]func(*world) *rig.Member{
		"store":    func(w *world) *rig.Member { return w.join() },
		"no store": func(w *world) *rig.Member { return w.joinWithoutStore(w.Config(), nil) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := newWorld(t, kafka(t), 2)
			w.options.StartAtEnd = true
			w.ProduceNumbered(0, 5)
			m := join(w)
			w.expect()

			w.grow(3)
			whileRunning := w.ProduceNumbered(2, 3)
			w.expect(whileRunning)

			w.recreate(1)
			recreated := w.ProduceNumbered(0, 3)
			w.expect(whileRunning, recreated)
			m.Stop()

			w.grow(4)
			whileStopped := append(w.ProduceNumbered(0, 3), w.ProduceNumbered(3, 3)...)
			join(w)
			w.expect(whileRunning, recreated, whileStopped)
		})
	}
}

func TestAFailingLeaderHoldsUpOnlyItsOwnPartitions(t *testing.T) {
	t.Parallel()
	for name, fail := range map[string]func(*world, *testenv.Proxy) (heal func()){
		"silent": func(w *world, _ *testenv.Proxy) func() {
			cluster, silence := w.Kafka.Fake, rig.NewGate(w.T)
			leader := cluster.LeaderFor(w.Topic, 0)
			cluster.ControlKey(int16(kmsg.ListOffsets), func(kmsg.Request) (kmsg.Response, error, bool) {
				if cluster.CurrentNode() == leader {
					cluster.SleepControl(silence.Pass)
				}
				return nil, nil, false
			})
			return silence.Open
		},
		"refusing": func(_ *world, proxy *testenv.Proxy) func() { proxy.Down(); return proxy.Up },
		"not the leader": func(w *world, _ *testenv.Proxy) func() {
			return w.Kafka.Fake.Fault(kfake.Fault{
				Keys: []kmsg.Key{kmsg.ListOffsets}, Topic: w.Topic, Partitions: []int32{0}, Err: kerr.NotLeaderForPartition, Count: -1,
			}).Remove
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := newWorld(t, fake(t, kfake.NumBrokers(2), kfake.SleepOutOfOrder()), 2)
			healthy := w.Kafka.Fake.CoordinatorFor(w.Name)
			w.Must(w.Kafka.Fake.MoveTopicPartition(w.Topic, 0, 1-healthy), w.Kafka.Fake.MoveTopicPartition(w.Topic, 1, healthy))
			held, flowing := w.ProduceNumbered(0, 3), w.ProduceNumbered(1, 3)
			proxy, through := rig.BehindProxy(t, w.Kafka.Addrs[1-healthy])
			heal := fail(w, proxy)
			w.join(through)
			w.AwaitAtLeast("applied", int64(len(flowing)))
			w.AwaitLog("partitions cannot be taken over")
			heal()
			w.expect(held, flowing)
		})
	}
}

func TestALeaderlessPartitionIsReportedWhileTheOthersGoOn(t *testing.T) {
	t.Parallel()
	w := newWorld(t, fake(t), 2)
	held, flowing := w.ProduceNumbered(0, 3), w.ProduceNumbered(1, 3)
	request := kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{{Topic: &w.Topic}}}
	metadata, err := request.RequestWith(t.Context(), w.Kafka.Client)
	w.Must(err)
	for i := range metadata.Topics[0].Partitions {
		if p := &metadata.Topics[0].Partitions[i]; p.Partition == 0 {
			p.Leader, p.ErrorCode = -1, kerr.LeaderNotAvailable.Code
		}
	}
	var elected atomic.Bool
	w.Kafka.Fake.ControlKey(int16(kmsg.Metadata), func(kmsg.Request) (kmsg.Response, error, bool) {
		w.Kafka.Fake.KeepControl()
		return metadata, nil, !elected.Load()
	})
	w.join()
	w.AwaitAtLeast("applied", int64(len(flowing)))
	w.AwaitLog("partitions have no leader", "partitions [0]")
	testenv.Equal(t, "applied records", len(w.applied()), len(flowing))
	elected.Store(true)
	w.expect(held, flowing)
}
