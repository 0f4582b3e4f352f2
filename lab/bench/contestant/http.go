package contestant

import (
	"bytes"
	"context"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/errgroup"
)

// supplierCall returns the handler of the slow workload, for all Go contestants.
func supplierCall(job Job, meter *Meter) func(ctx context.Context, value []byte) error {
	client := &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: job.Workers}}
	return func(ctx context.Context, value []byte) error {
		meter.Begin()
		request, err := http.NewRequestWithContext(ctx, http.MethodPost, job.Supplier, bytes.NewReader(value))
		if err != nil {
			return err
		}
		response, err := client.Do(request)
		if err != nil {
			return err
		}
		defer response.Body.Close()
		if response.StatusCode != http.StatusNoContent {
			return fmt.Errorf("the supplier answered %s", response.Status)
		}
		return nil
	}
}

// runHTTPLoop is the ceiling of the slow workload. It reads and sorts the whole
// input before the clock starts, and then does nothing but call.
func runHTTPLoop(ctx context.Context, job Job, meter *Meter) error {
	keys, err := readByKey(ctx, job)
	if err != nil {
		return err
	}
	// Busy keys go first, or they would be left to finish alone.
	slices.SortFunc(keys, func(a, b [][]byte) int { return len(b) - len(a) })

	call := supplierCall(job, meter)
	var taken atomic.Int64
	var group errgroup.Group
	for range job.Workers {
		group.Go(func() error {
			for i := taken.Add(1); i <= int64(len(keys)); i = taken.Add(1) {
				for _, value := range keys[i-1] {
					if err := call(ctx, value); err != nil {
						return err
					}
				}
			}
			return nil
		})
	}
	return group.Wait()
}

// readByKey returns the job's values in order, in one slice for each key.
func readByKey(ctx context.Context, job Job) ([][][]byte, error) {
	client, err := joinGroup(job)
	if err != nil {
		return nil, err
	}
	defer client.Close()
	values := map[string][][]byte{}
	for read := 0; read < job.Records; {
		fetches := client.PollFetches(ctx)
		if err := fetches.Err(); err != nil {
			return nil, err
		}
		fetches.EachRecord(func(r *kgo.Record) {
			values[string(r.Key)] = append(values[string(r.Key)], r.Value)
		})
		read += fetches.NumRecords()
	}
	return slices.Collect(maps.Values(values)), nil
}
