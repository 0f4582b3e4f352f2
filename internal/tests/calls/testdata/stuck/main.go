// Command stuck is a consumer whose calls hang until its input is closed. It
// then consumes the given number of records, and prints its peak memory in kB.
package main

import (
	"context"
	"flag"
	"fmt"
	"io"
	"log"
	"os"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/pawl/pawl"
)

func main() {
	brokers, topic := flag.String("brokers", "", ""), flag.String("topic", "", "")
	records, buffer := flag.Int64("records", 0, ""), flag.Int("buffer", 0, "")
	flag.Parse()
	consumer, err := pawl.New(pawl.NoStore(), pawl.Config{Brokers: strings.Split(*brokers, ","), Group: *topic})
	if err != nil {
		log.Fatal(err)
	}
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	hang := sync.OnceFunc(func() {
		fmt.Println("stuck")
		_, _ = io.Copy(io.Discard, os.Stdin)
	})
	var handled atomic.Int64
	pawl.Call(consumer, *topic, func(context.Context, *pawl.Writes, pawl.Message[[]byte]) error {
		if hang(); handled.Add(1) == *records {
			stop()
		}
		return nil
	}, pawl.Options[[]byte]{BufferBytes: *buffer})
	if err := consumer.Run(ctx); err != nil {
		log.Fatal(err)
	}
	// getrusage would count the parent's memory, from before the exec.
	status, err := os.ReadFile("/proc/self/status")
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("peak %s\n", regexp.MustCompile(`VmHWM:\s*(\d+)`).FindSubmatch(status)[1])
}
