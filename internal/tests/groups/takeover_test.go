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
	"github.com/pawl/pawl/internal/testkit/testenv"
)

// consumed returns a world whose group has applied count records and stopped.
func consumed(t *testing.T, count int) (*world, []int) {
	t.Helper()
	w := newWorld(t, kafka(t), 1)
	numbers := w.produce(0, count)
	m := w.join()
	w.expect(numbers)
	m.stop()
	return w, numbers
}

func TestTheMirrorNeverRunsAheadOfTheDatabase(t *testing.T) {
	t.Parallel()
	w := newWorld(t, kafka(t), 1)
	clock := w.Kafka.Topic(t, 1)
	start(w, w.apply(w.apply(w.consumer(w.Config()), w.Topic), clock))
	before := w.produce(0, 5)
	w.expect(before)

	// Handlers still succeed, but their transactions fail at the last statement.
	w.db.Exec(t, `CREATE TRIGGER refuse BEFORE UPDATE ON pawl_progress WHEN NEW.topic = '`+w.Topic+`' AND NEW.watermark > 5
		BEGIN SELECT RAISE(ABORT, 'not now'); END`)
	after := w.produce(0, 5)
	w.awaitLog("not now")
	// The other topic's commits show that the mirror has made its rounds.
	for round := range int64(2) {
		w.Kafka.Produce(t, &kgo.Record{Topic: clock, Value: []byte("-1")})
		w.awaitCommit(clock, 0, round+1)
	}
	commit := w.Kafka.Committed(t, w.Name, w.Topic)[0]
	testenv.Equal(t, "Kafka's offset", commit.At, 5)
	topics, err := w.Kafka.Admin.ListTopics(t.Context(), w.Topic)
	w.must(err)
	testenv.Equal(t, "stamp", commit.Metadata, "pawl:1:store:"+progress.TopicID(topics[w.Topic].ID).String())

	w.db.Exec(t, "DROP TRIGGER refuse")
	w.expect(before, after, []int{-1, -1})
}

func TestAReplacedConsumersOffsetIsTheStart(t *testing.T) {
	t.Parallel()
	w := newWorld(t, kafka(t), 1)
	numbers := w.produce(0, 10)
	w.commit(4)
	w.options.StartAtEnd = true
	w.join()
	w.expect(numbers[4:])
}

func TestAForeignCommitAheadKeepsTheDoneRangesAboveIt(t *testing.T) {
	t.Parallel()
	w := newWorld(t, kafka(t), 1)
	numbers := w.produce(0, 10)
	m := w.joinCalling(w.hasty(), holding(2))
	w.awaitApplied(9)
	m.stop()
	testenv.Equal(t, "the mirrored watermark", w.Kafka.Committed(t, w.Name, w.Topic)[0].At, 2)
	w.commit(5)
	w.join()
	w.expect(numbers[:2], numbers[3:], w.produce(0, 1))
	w.awaitLog("progress jumps", "skipped=1")
}

func TestAForeignCommitBehindIsIgnored(t *testing.T) {
	t.Parallel()
	w, numbers := consumed(t, 10)
	w.commit(3)
	w.join()
	w.expect(numbers, w.produce(0, 1))
	w.awaitLog("ignoring a commit", "pawl offsets reset")
}

func TestKafkasResetToolMovesProgressForwardButNotBack(t *testing.T) {
	t.Parallel()
	w := newWorld(t, testenv.RealKafka(t), 2)
	before := append(w.produce(0, 5), w.produce(1, 5)...)
	m := w.join()
	w.expect(before)
	m.stop()
	ahead, behind := w.produce(0, 5), w.produce(1, 5)

	plan := filepath.Join(t.TempDir(), "offsets.csv")
	w.must(os.WriteFile(plan, []byte(w.Topic+",0,8\n"+w.Topic+",1,1\n"), 0o600))
	output, err := exec.CommandContext(t.Context(), "../../../scripts/servers", "kafka-tool", "consumer-groups",
		"--bootstrap-server", w.Kafka.Addrs[0], "--group", w.Name, "--reset-offsets", "--from-file", plan, "--execute").CombinedOutput()
	if commits := w.Kafka.Committed(t, w.Name, w.Topic); err != nil || commits[0].At != 8 || commits[1].At != 1 {
		t.Fatalf("the tool did not move the offsets: %v\n%s", err, output)
	}
	w.join()
	w.expect(before, ahead[3:], behind)
	w.awaitLog("skipped=3", "ignoring a commit")
}

func TestExpiredGroupOffsetsChangeNothing(t *testing.T) {
	t.Parallel()
	w, numbers := consumed(t, 5)
	deleted, err := w.Kafka.Admin.DeleteOffsets(t.Context(), w.Name, kadm.TopicsSet{w.Topic: {0: {}}})
	w.must(err, deleted.Error())
	testenv.Equal(t, "commits", len(w.Kafka.Committed(t, w.Name, w.Topic)), 0)
	later := w.produce(0, 5)
	w.options.StartAtEnd = true
	w.join()
	w.expect(numbers, later)
}

func TestARestoredBackupIsAppliedAgainFromItsOwnProgress(t *testing.T) {
	eachProtocol(t, func(t *testing.T, protocol ...kgo.Opt) {
		w := newWorld(t, kafka(t), 1)
		m := w.join(protocol...)
		old := w.produce(0, 5)
		w.expect(old)
		w.db.Exec(t, "CREATE TABLE backup AS SELECT * FROM pawl_progress")
		recent := w.produce(0, 5)
		w.expect(old, recent)
		restore := func() {
			w.db.Exec(t, "BEGIN IMMEDIATE; DELETE FROM pawl_progress; INSERT INTO pawl_progress SELECT * FROM backup; DELETE FROM applied WHERE n >= 5; COMMIT")
		}

		// No record comes to show the idle consumer what has happened.
		restore()
		w.expect(old, recent)
		testenv.Equal(t, "fences", m.counts().Fenced, 1)
		w.awaitLog("as after a restored backup")

		m.stop()
		restore()
		w.join(protocol...)
		w.expect(old, recent)
	})
}

func TestAGroupPointedAtTheWrongDatabaseStartsNowhere(t *testing.T) {
	t.Parallel()
	for name, join := range map[string]func(*world) member{
		"another database": func(w *world) member { return w.join() },
		"no store":         func(w *world) member { return w.joinWithoutStore(w.Config(), nil) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w, before := consumed(t, 5)
			right, later := w.db, w.produce(0, 5)
			w.use(testenv.SQLite(t))
			m := join(w)
			w.awaitLog("wrong database", "pawl offsets reset")
			m.stop()
			testenv.Equal(t, "records in the wrong database", len(w.applied()), 0)
			testenv.Equal(t, "Kafka's offset", w.Kafka.Committed(t, w.Name, w.Topic)[0].At, 5)

			w.db = right
			w.join()
			w.expect(before, later)
		})
	}
}

func TestAGroupMovesFromNoStoreToAStore(t *testing.T) {
	t.Parallel()
	w := newWorld(t, kafka(t), 1)
	numbers := w.produce(0, 10)
	m := w.joinWithoutStore(w.hasty(), holding(3))
	testenv.Eventually(t, "nine records", func() bool { return m.counts().Handled == 9 })
	m.stop()
	if commit := w.Kafka.Committed(t, w.Name, w.Topic)[0]; commit.At != 3 || !strings.HasPrefix(commit.Metadata, "pawl:1:nostore:") {
		t.Fatalf("commit: %+v", commit)
	}
	w.join()
	w.expect(numbers)
}

func TestARowAndACommitWithoutAStoreAreUnited(t *testing.T) {
	t.Parallel()
	w := newWorld(t, kafka(t), 1)
	numbers := w.produce(0, 10)
	m := w.joinCalling(w.hasty(), holding(2))
	w.awaitApplied(9)
	m.stop()
	later := w.produce(0, 5)
	// A member without a store has done 12, and knows nothing of 0 to 9.
	topics, err := w.Kafka.Admin.ListTopics(t.Context(), w.Topic)
	w.must(err)
	stamp := progress.Commit{Progress: progress.At(0).With(progress.NoEpoch, progress.Range{From: 12, To: 13}), TopicID: progress.TopicID(topics[w.Topic].ID)}
	var offsets kadm.Offsets
	offsets.Add(kadm.Offset{Topic: w.Topic, LeaderEpoch: -1, Metadata: stamp.Stamp()})
	w.must(w.Kafka.Admin.CommitAllOffsets(t.Context(), w.Name, offsets))
	w.join()
	w.expect(numbers, slices.Delete(later, 2, 3))
}

func TestANewTopicWithAForeignCommitStopsAndAsks(t *testing.T) {
	t.Parallel()
	w, before := consumed(t, 5)
	w.recreate(1)
	w.produce(0, 10)
	w.commit(7)
	m := w.join()
	w.awaitLog("mirrored cluster")
	m.stop()
	testenv.Equal(t, "applied records", len(w.applied()), len(before))
}

func TestStartAtEndSkipsOnlyWhatANewGroupFinds(t *testing.T) {
	t.Parallel()
	for name, join := range map[string]func(*world) member{
		"store":    func(w *world) member { return w.join() },
		"no store": func(w *world) member { return w.joinWithoutStore(w.Config(), nil) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := newWorld(t, kafka(t), 2)
			w.options.StartAtEnd = true
			w.produce(0, 5)
			m := join(w)
			w.expect()

			w.grow(3)
			whileRunning := w.produce(2, 3)
			w.expect(whileRunning)

			w.recreate(1)
			recreated := w.produce(0, 3)
			w.expect(whileRunning, recreated)
			m.stop()

			w.grow(4)
			whileStopped := append(w.produce(0, 3), w.produce(3, 3)...)
			join(w)
			w.expect(whileRunning, recreated, whileStopped)
		})
	}
}

func TestAFailingLeaderHoldsUpOnlyItsOwnPartitions(t *testing.T) {
	t.Parallel()
	for name, fail := range map[string]func(*world, *testenv.Proxy) (heal func()){
		"silent": func(w *world, _ *testenv.Proxy) func() {
			cluster, silence := w.Kafka.Fake, newGate(w.t)
			leader := cluster.LeaderFor(w.Topic, 0)
			cluster.ControlKey(int16(kmsg.ListOffsets), func(kmsg.Request) (kmsg.Response, error, bool) {
				if cluster.CurrentNode() == leader {
					cluster.SleepControl(silence.pass)
				}
				return nil, nil, false
			})
			return silence.open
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
			w.must(w.Kafka.Fake.MoveTopicPartition(w.Topic, 0, 1-healthy), w.Kafka.Fake.MoveTopicPartition(w.Topic, 1, healthy))
			held, flowing := w.produce(0, 3), w.produce(1, 3)
			proxy, through := behindProxy(t, w.Kafka.Addrs[1-healthy])
			heal := fail(w, proxy)
			w.join(through)
			w.awaitApplied(len(flowing))
			w.awaitLog("partitions cannot be taken over")
			heal()
			w.expect(held, flowing)
		})
	}
}

func TestALeaderlessPartitionIsReportedWhileTheOthersGoOn(t *testing.T) {
	t.Parallel()
	w := newWorld(t, fake(t), 2)
	held, flowing := w.produce(0, 3), w.produce(1, 3)
	request := kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{{Topic: &w.Topic}}}
	metadata, err := request.RequestWith(t.Context(), w.Kafka.Client)
	w.must(err)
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
	w.awaitApplied(len(flowing))
	w.awaitLog("partitions have no leader", "partitions [0]")
	testenv.Equal(t, "applied records", len(w.applied()), len(flowing))
	elected.Store(true)
	w.expect(held, flowing)
}
