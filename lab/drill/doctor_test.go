package main

import (
	"strings"
	"testing"

	"github.com/pawl/pawl/internal/tool/cli"
	"github.com/pawl/pawl/lab/drill/incident"
)

func TestDoctorNamesSpringsRedeliveryLoop(t *testing.T) {
	t.Parallel()
	loop := incident.StartSpringLoop(t)
	var out strings.Builder
	code := cli.Run(t.Context(), []string{"doctor", "--brokers", strings.Join(loop.Kafka.Addrs, ","), "--group", loop.Name},
		cli.Terminal{Out: &out, Err: &out, Getenv: func(string) string { return "" }})
	t.Log(&out)
	for _, want := range []string{"1. Redelivery loop", "max.poll.interval.ms", loop.Topic + "/0 at offset"} {
		if code != 1 || !strings.Contains(out.String(), want) {
			t.Errorf("exit code %d, want 1 and %q", code, want)
		}
	}
}
