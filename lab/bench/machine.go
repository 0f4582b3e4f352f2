package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"runtime"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"

	"github.com/pawl/pawl/lab/bench/report"
	"github.com/pawl/pawl/lab/java"
)

// The libraries whose versions bear on the results.
var (
	goModules = []string{
		"github.com/twmb/franz-go", "github.com/jackc/pgx/v5", "github.com/go-sql-driver/mysql",
		"github.com/ThreeDotsLabs/watermill", "github.com/ThreeDotsLabs/watermill-kafka/v3", "github.com/IBM/sarama",
	}
	javaLibraries = []string{
		"spring-boot", "spring-kafka", "kafka-clients", "HikariCP", "postgresql", "mysql-connector-j", "parallel-consumer-core",
	}
)

func hardware() report.Hardware {
	kilobytes, _ := strconv.ParseInt(find("/proc/meminfo", `MemTotal:\s*(\d+)`), 10, 64)
	return report.Hardware{
		System:      runtime.GOOS + "/" + runtime.GOARCH,
		Processor:   find("/proc/cpuinfo", `model name\s*: (.*)`),
		Cores:       runtime.NumCPU(),
		MemoryBytes: kilobytes << 10,
	}
}

// find returns the pattern's group in a file, or "" where there is none.
func find(file, pattern string) string {
	text, _ := os.ReadFile(file)
	if match := regexp.MustCompile(pattern).FindSubmatch(text); match != nil {
		return string(match[1])
	}
	return ""
}

func goVersions(ctx context.Context) map[string]string {
	versions := map[string]string{"go": runtime.Version()}
	// go run does not stamp the binary with its commit.
	if commit, err := exec.CommandContext(ctx, "git", "describe", "--always", "--dirty").Output(); err == nil {
		versions["pawl"] = strings.TrimSpace(string(commit))
	}
	if build, ok := debug.ReadBuildInfo(); ok {
		for _, module := range build.Deps {
			if slices.Contains(goModules, module.Path) {
				versions[module.Path] = module.Version
			}
		}
	}
	return versions
}

// addJavaVersions builds the Java project too, so that no trial waits for that.
func addJavaVersions(ctx context.Context, versions map[string]string) error {
	jar, err := java.Build(ctx)
	if err != nil {
		return fmt.Errorf("%w\nTo go without the Java peers, name the others in -contestants", err)
	}
	libraries, err := jar.Libraries()
	if err != nil {
		return err
	}
	for _, name := range javaLibraries {
		versions["java/"+name] = libraries[name]
	}
	banner, err := exec.CommandContext(ctx, "java", "--version").Output()
	versions["java"], _, _ = strings.Cut(string(banner), "\n")
	return err
}
