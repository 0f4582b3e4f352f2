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
	w := rig.NewWorld[int](t, testenv.RealKafka(t), nil, 8)
	// The test binary itself may carry the race detector's shadow memory.
	program := filepath.Join(t.TempDir(), "stuck")
	if out, err := exec.Command("go", "build", "-o", program, "./testdata/stuck").CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	producer, random := w.Kafka.NewClient(t, kgo.ProducerBatchCompression(kgo.NoCompression())), rand.NewChaCha8([32]byte{})
	noise := make([]byte, chunk*valueBytes)
	_, _ = random.Read(noise)
	for range backlog / len(noise) {
		records := rig.Series(w.Topic, 1, rig.Names("k", chunk)...)
		for i, r := range records {
			r.Value = noise[i*valueBytes:][:valueBytes]
		}
		w.Must(producer.ProduceSync(t.Context(), records...).FirstErr())
	}

	child := exec.CommandContext(t.Context(), program, "-brokers", strings.Join(w.Kafka.Addrs, ","), "-topic", w.Topic,
		"-records", strconv.Itoa(backlog/valueBytes), "-buffer", strconv.Itoa(buffer))
	child.Stdout, child.Stderr = w.Logs, w.Logs
	input, err := child.StdinPipe()
	w.Must(err)
	w.Must(child.Start())
	w.AwaitLog("stuck\n")
	fetched := settled(func() (megabytes int64) {
		counters, _ := os.ReadFile(fmt.Sprintf("/proc/%d/io", child.Process.Pid))
		_, _ = fmt.Sscanf(string(counters), "rchar: %d", &megabytes)
		return megabytes >> 20
	})
	_ = input.Close()
	w.Must(child.Wait())
	var peak int
	_, report, _ := strings.Cut(w.Logs.String(), "peak ")
	if _, err := fmt.Sscan(report, &peak); err != nil || peak<<10 > bound {
		t.Errorf("the peak is above %d MiB (%v)", bound>>20, err)
	}
	t.Logf("backlog %d MiB, fetched while stuck %d MiB, peak RSS %d MiB", backlog>>20, fetched, peak>>10)
}
