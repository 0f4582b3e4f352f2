package trial

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strconv"
	"time"

	"github.com/pawl/pawl/lab/bench/contestant"
)

// A process is a running contestant.
type process struct {
	command *exec.Cmd
	stdin   io.Writer
	reports chan report
	// alive ends when the process has, and its cause says how.
	alive context.Context
}

// A report comes with the processor time that its sender had used on arrival.
type report struct {
	contestant.Report
	cpu time.Duration
}

func startProcess(command *exec.Cmd, log io.Writer) (*process, error) {
	command.Stderr = log
	stdin, err := command.StdinPipe()
	if err != nil {
		return nil, err
	}
	stdout, err := command.StdoutPipe()
	if err != nil {
		return nil, err
	}
	if err := command.Start(); err != nil {
		return nil, err
	}
	alive, ended := context.WithCancelCause(context.Background())
	// A job has three reports at most, so sending them never blocks.
	p := &process{command: command, stdin: stdin, reports: make(chan report, 3), alive: alive}
	go func() {
		decoder := json.NewDecoder(stdout)
		for {
			var r contestant.Report
			if decoder.Decode(&r) != nil {
				break
			}
			p.reports <- report{r, p.cpu()}
		}
		_ = command.Wait()
		ended(fmt.Errorf("the contestant ended early (%s)", command.ProcessState))
	}()
	return p, nil
}

func (p *process) begin(job contestant.Job) error {
	// This resets the peak, which a warm JVM would carry over from earlier jobs.
	_ = os.WriteFile(p.procFile("clear_refs"), []byte("5"), 0)
	return json.NewEncoder(p.stdin).Encode(job)
}

func (p *process) stop(ctx context.Context) (report, error) {
	if _, err := fmt.Fprintln(p.stdin); err != nil {
		return report{}, err
	}
	return p.await(ctx, contestant.Stopped)
}

func (p *process) await(ctx context.Context, kind contestant.Kind) (report, error) {
	select {
	case r := <-p.reports:
		if r.Kind != kind {
			return r, fmt.Errorf("the contestant reported %q before %q", r.Kind, kind)
		}
		return r, nil
	case <-ctx.Done():
		return report{}, fmt.Errorf("wait for the report %q: %w", kind, ctx.Err())
	}
}

func (p *process) kill() {
	_ = p.command.Process.Kill()
	<-p.alive.Done()
}

func (p *process) procFile(name string) string {
	return fmt.Sprintf("/proc/%d/%s", p.command.Process.Pid, name)
}

// procField returns the nth number after the last marker in one of Linux's
// files about the process. Elsewhere it is 0, which is reported as not measured.
func (p *process) procField(file, marker string, n int) int64 {
	text, _ := os.ReadFile(p.procFile(file))
	at := bytes.LastIndex(text, []byte(marker))
	if at < 0 {
		return 0
	}
	number, _ := strconv.ParseInt(string(bytes.Fields(text[at+len(marker):])[n]), 10, 64)
	return number
}

func (p *process) cpu() time.Duration {
	const userTicks, systemTicks, tick = 11, 12, 10 * time.Millisecond
	return time.Duration(p.procField("stat", ")", userTicks)+p.procField("stat", ")", systemTicks)) * tick
}

func (p *process) peakBytes() int64 { return p.procField("status", "VmHWM:", 0) << 10 }
