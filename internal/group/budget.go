package group

import (
	"errors"
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kgo"
)

const (
	// The client's limits count compressed bytes; this one counts the result.
	unpolledBytes = 16 << 20
	// clientOverhead is about what the client keeps for a record, beside its bytes.
	clientOverhead = 200
)

var errOverBudget = errors.New("enough is decompressed for now")

// budget stops decompressing once enough is waiting to be polled. The client
// keeps what it has by then, and fetches the rest again.
type budget struct{ spent atomic.Int64 }

var decompressor = kgo.DefaultDecompressor()

// Decompress implements kgo.Decompressor.
func (b *budget) Decompress(compressed []byte, codec kgo.CompressionCodecType) ([]byte, error) {
	if b.spent.Load() >= unpolledBytes {
		return nil, errOverBudget
	}
	return decompressor.Decompress(compressed, codec)
}

// OnFetchBatchRead implements kgo.HookFetchBatchRead. Tiny records take far more
// memory than their bytes.
func (b *budget) OnFetchBatchRead(_ kgo.BrokerMetadata, _ string, _ int32, batch kgo.FetchBatchMetrics) {
	b.spent.Add(int64(batch.UncompressedBytes + batch.NumRecords*clientOverhead))
}

// refund gives back what a poll has taken from the client. What the client drops
// (aborted records, paused partitions) comes back when it is empty; with several
// brokers and a backlog that is rare, so it cannot be the only refund.
func (b *budget) refund(client *kgo.Client, polled kgo.Fetches) {
	var size int64
	polled.EachRecord(func(r *kgo.Record) { size += int64(len(r.Key) + len(r.Value) + clientOverhead) })
	if b.spent.Add(-size) < 0 || client.BufferedFetchRecords() == 0 {
		b.spent.Store(0)
	}
}
