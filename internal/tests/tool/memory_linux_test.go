package tool

import (
	"bufio"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pawl/pawl/internal/testkit/rig"
	"github.com/pawl/pawl/internal/testkit/testenv"
)

func TestListingStreamsInConstantMemory(t *testing.T) {
	t.Parallel()
	testenv.RealKafka(t)
	binary := filepath.Join(t.TempDir(), "pawl")
	if output, err := exec.CommandContext(t.Context(), "go", "build", "-o", binary, "../../../cmd/pawl").CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	w := newWorld(t, testenv.SQLite(t), 1)
	m := w.start()
	w.AwaitCommitted(w.Topic, 0)
	m.Stop()
	w.Kafka.CreateTopic(t, w.Topic+".DLT", 4)
	// Either way the letters add up to far more than the limit.
	count, padding := rig.Scale(40_000, 1_000_000), make([]byte, rig.Scale(8000, 200))
	for from := 0; from < count; from += 5000 {
		var records []*kgo.Record
		for i := from; i < from+5000; i++ {
			r := w.letter(int64(i), fmt.Sprint(i), "no customer "+testenv.Name(""))
			r.Value, records = padding, append(records, r)
		}
		w.Kafka.Produce(t, records...)
	}

	list := w.command(binary, "dlt", "list")
	out, err := list.StdoutPipe()
	testenv.Check(t, err)
	testenv.Check(t, list.Start())
	// The peak is read from /proc, since rusage would include this process's at the fork.
	listed, peakKB := 0, 0
	for scanner := bufio.NewScanner(out); scanner.Scan(); {
		if !strings.HasPrefix(scanner.Text(), w.Topic) {
			continue
		}
		if listed++; listed%1000 == 0 {
			status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", list.Process.Pid))
			_, peak, _ := strings.Cut(string(status), "VmHWM:")
			_, _ = fmt.Sscan(peak, &peakKB)
		}
		if listed%(count/5) == 0 {
			t.Logf("%d MB at the peak after %d dead letters", peakKB>>10, listed)
		}
	}
	testenv.Check(t, list.Wait())
	testenv.Equal(t, "listed", listed, count)
	if peakKB == 0 || peakKB > 150<<10 {
		t.Errorf("the peak was %d MB", peakKB>>10)
	}
}
