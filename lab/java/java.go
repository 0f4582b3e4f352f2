// Package java builds the Maven project beside it and runs its programs.
//
// The project is one jar. Its first argument is a mode, which pawl.lab.Main
// hands to the Java package of the same name.
package java

import (
	"archive/zip"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"time"
)

// A Jar is the path of the built project.
type Jar string

// Build returns the jar, running Maven first if any source is newer than it.
func Build(ctx context.Context) (Jar, error) {
	_, source, _, _ := runtime.Caller(0)
	dir := filepath.Dir(source)
	jar := filepath.Join(dir, "target", "lab.jar")

	// Tests of several packages run at once, and Maven takes no lock of its own.
	pom, err := os.Open(filepath.Join(dir, "pom.xml"))
	if err != nil {
		return "", fmt.Errorf("find the Java project (run from a clone, without -trimpath): %w", err)
	}
	defer pom.Close()
	if err := syscall.Flock(int(pom.Fd()), syscall.LOCK_EX); err != nil {
		return "", fmt.Errorf("lock the Java project: %w", err)
	}

	changed, err := lastChange(pom.Name(), filepath.Join(dir, "src"))
	if err != nil {
		return "", err
	}
	if built, err := os.Stat(jar); err == nil && built.ModTime().After(changed) {
		return Jar(jar), nil
	}
	maven := exec.CommandContext(ctx, "mvn", "--batch-mode", "--quiet", "package")
	maven.Dir = dir
	if output, err := maven.CombinedOutput(); err != nil {
		// A jar from halfway through the build would pass for a current one.
		_ = os.Remove(jar)
		return "", fmt.Errorf("build the Java project (needs Maven and Java 17): %w\n%s", err, output)
	}
	return Jar(jar), nil
}

func lastChange(roots ...string) (time.Time, error) {
	var last time.Time
	var errs error
	for _, root := range roots {
		errs = errors.Join(errs, filepath.Walk(root, func(_ string, info fs.FileInfo, err error) error {
			if err == nil && info.ModTime().After(last) {
				last = info.ModTime()
			}
			return err
		}))
	}
	return last, errs
}

// Bench returns the command, not yet started, that serves the benchmark's jobs.
func (j Jar) Bench() *exec.Cmd {
	// The throughput collector suits few cores. Without a limit the heap would
	// grow with the machine, and peak memory would say nothing of the program.
	return exec.Command("java", "-XX:+UseParallelGC", "-Xmx512m", "-jar", string(j), "bench")
}

// Libraries returns the version of each library in the jar, by name.
func (j Jar) Libraries() (map[string]string, error) {
	archive, err := zip.OpenReader(string(j))
	if err != nil {
		return nil, err
	}
	defer archive.Close()
	versions := map[string]string{}
	for _, file := range archive.File {
		name, isJar := strings.CutSuffix(path.Base(file.Name), ".jar")
		if dash := strings.LastIndex(name, "-"); isJar && dash > 0 {
			versions[name[:dash]] = name[dash+1:]
		}
	}
	return versions, nil
}
