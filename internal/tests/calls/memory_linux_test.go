package calls_test

import (
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pawl/pawl/internal/testkit/rig"
	"github.com/pawl/pawl/internal/testkit/testenv"
)

func TestMemoryStaysBoundedWithAStuckHandlerAndABacklog(t *testing.T) {
	t.Parallel()
	const valueBytes, chunk = 8 << 10, 1024
	// The quick backlog is above its bound too. The full size uses the default buffer.
	backlog, buffer, bound := rig.Scale(96<<20, 3<<30), rig.Scale(4<<20, 0), rig.Scale(64<<20, 256<<20)
	g := rig.NewGroup(t, testenv.RealKafka(t), 8)
	// The test binary itself may carry the race detector's shadow memory.
	program := filepath.Join(t.TempDir(), "stuck")
	if out, err := exec.Command("go", "build", "-o", program, "./testdata/stuck").CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	producer, random := g.Kafka.NewClient(t, kgo.ProducerBatchCompression(kgo.NoCompression())), rand.NewChaCha8([32]byte{})
	noise := make([]byte, chunk*valueBytes)
	_, _ = random.Read(noise)
	for range backlog / len(noise) {
		records := series(g.Topic, 1, named("k", chunk)...)
		for i, r := range records {
			r.Value = noise[i*valueBytes:][:valueBytes]
		}
		if err := producer.ProduceSync(t.Context(), records...).FirstErr(); err != nil {
			t.Fatal(err)
		}
	}

	child := exec.CommandContext(t.Context(), program, "-brokers", strings.Join(g.Kafka.Addrs, ","), "-topic", g.Topic,
		"-records", strconv.Itoa(backlog/valueBytes), "-buffer", strconv.Itoa(buffer))
	child.Stdout, child.Stderr = g.Logs, g.Logs
	input, err := child.StdinPipe()
	if err != nil {
		t.Fatal(err)
	}
	if err := child.Start(); err != nil {
		t.Fatal(err)
	}
	testenv.Eventually(t, "the stuck call", func() bool { return g.Logs.Contains("stuck\n") })
	fetched := settled(func() (megabytes int64) {
		counters, _ := os.ReadFile(fmt.Sprintf("/proc/%d/io", child.Process.Pid))
		_, _ = fmt.Sscanf(string(counters), "rchar: %d", &megabytes)
		return megabytes >> 20
	})
	_ = input.Close()
	if err := child.Wait(); err != nil {
		t.Fatal(err)
	}
	var peak int
	_, report, _ := strings.Cut(g.Logs.String(), "peak ")
	if _, err := fmt.Sscan(report, &peak); err != nil || peak<<10 > bound {
		t.Errorf("the peak is above %d MiB (%v)", bound>>20, err)
	}
	t.Logf("backlog %d MiB, fetched while stuck %d MiB, peak RSS %d MiB", backlog>>20, fetched, peak>>10)
}
