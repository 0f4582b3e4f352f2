// Package process builds programs of this repository, and runs and signals them.
package process

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os/exec"
	"path/filepath"
	"runtime"
	"syscall"
	"time"
)

// Patience bounds every wait. Only a failure spends it.
const Patience = 90 * time.Second

// InClone returns where a file of the repository is.
func InClone(name string) string {
	_, source, _, _ := runtime.Caller(0)
	return filepath.Join(filepath.Dir(source), "..", "..", "..", name)
}

// Build compiles a main package of the published module, such as
// examples/orders, into dir, and returns the program's path.
func Build(ctx context.Context, dir, name string) (string, error) {
	program := filepath.Join(dir, filepath.Base(name))
	output, err := exec.CommandContext(ctx, "go", "build", "-C", InClone("."), "-o", program, "./"+name).CombinedOutput()
	if err != nil {
		return "", fmt.Errorf("build %s (run from a clone, without -trimpath): %w\n%s", name, err, output)
	}
	return program, nil
}

// A Process is a running child.
type Process struct {
	command *exec.Cmd
	exited  chan struct{}
	err     error
}

// Start starts the command with its output going to log.
func Start(command *exec.Cmd, log io.Writer) (*Process, error) {
	command.Stdout, command.Stderr = log, log
	if err := command.Start(); err != nil {
		return nil, err
	}
	p := &Process{command: command, exited: make(chan struct{})}
	go func() {
		p.err = command.Wait()
		close(p.exited)
	}()
	return p, nil
}

// ID returns the process ID.
func (p *Process) ID() int { return p.command.Process.Pid }

// signal fails only if the process has exited, which Alive reports.
func (p *Process) signal(s syscall.Signal) { _ = p.command.Process.Signal(s) }

// Freeze sends SIGSTOP.
func (p *Process) Freeze() { p.signal(syscall.SIGSTOP) }

// Wake sends SIGCONT.
func (p *Process) Wake() { p.signal(syscall.SIGCONT) }

// Kill sends SIGKILL and waits for the end.
func (p *Process) Kill() {
	p.signal(syscall.SIGKILL)
	<-p.exited
}

// Dump ends a Go program with SIGQUIT, which writes its goroutines to its log.
func (p *Process) Dump() {
	p.signal(syscall.SIGQUIT)
	p.Wake()
	<-p.exited
}

// Stop sends SIGTERM, and fails unless the process then exits with 0.
func (p *Process) Stop() error {
	if err := p.Alive(); err != nil {
		return err
	}
	p.signal(syscall.SIGTERM)
	select {
	case <-p.exited:
	case <-time.After(Patience):
		p.Dump()
		return fmt.Errorf("process %d still ran %v after SIGTERM", p.ID(), Patience)
	}
	if p.err != nil {
		return fmt.Errorf("process %d, after SIGTERM: %w", p.ID(), p.err)
	}
	return nil
}

// Alive fails if the process has exited.
func (p *Process) Alive() error {
	select {
	case <-p.exited:
		return fmt.Errorf("process %d has ended by itself: %v", p.ID(), p.command.ProcessState)
	default:
		return nil
	}
}

// Sleep reports whether d has passed before ctx ended.
func Sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

// Retry calls try until it succeeds. After Patience it returns the last error.
func Retry(ctx context.Context, try func() error) error {
	deadline := time.Now().Add(Patience)
	for pause := 2 * time.Millisecond; ; pause = min(2*pause, 100*time.Millisecond) {
		err := try()
		if err == nil {
			return nil
		}
		if time.Now().After(deadline) {
			return fmt.Errorf("after %v: %w", Patience, err)
		}
		if !Sleep(ctx, pause) {
			return errors.Join(context.Cause(ctx), err)
		}
	}
}
