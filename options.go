package pawl

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/pawl/pawl/internal/engine"
	"github.com/pawl/pawl/internal/policy"
	"github.com/pawl/pawl/internal/sched"
)

// Options holds a topic's settings. Every zero value is a safe default.
type Options[V any] struct {
	// Decode turns a record into a value. The default is JSON, or the raw bytes
	// if V is []byte. It is not called for a tombstone. Its error means that the
	// value is malformed, and is not retried, unless it is [Unavailable], a
	// timeout or a failure to connect.
	Decode func(context.Context, *Record) (V, error)

	// InboxKey names a record's business key. A later record with the same key
	// is skipped. Records for which it returns "" are never skipped.
	InboxKey func(Message[V]) string
	// InboxScope lets topics and groups that name the same scope share keys.
	// By default keys are compared within this group and topic.
	InboxScope string
	// InboxKeep is how long a key is kept at least. The default is 14 days,
	// twice Kafka's default retention.
	InboxKeep time.Duration

	// Order says which records of a partition wait for each other.
	Order Order
	// OrderKey orders by a key from the value instead of the record's key.
	// Records for which it returns "" are unordered. Like InboxKey, it is also
	// called for a tombstone, whose Value is zero.
	OrderKey func(Message[V]) string

	// Timeout limits one attempt. The default is 5 seconds in a transaction and
	// 60 seconds for a call. What a call has queued gets 5 seconds regardless.
	Timeout time.Duration
	// Retry defaults to three retries, a second apart.
	Retry Retry
	// DeadLetterTopic defaults to the topic's name with ".DLT".
	DeadLetterTopic string
	// BreakAfter is how many records must fail with no success between them
	// for the breaker to open. The default is 10; [Never] turns the breaker off.
	BreakAfter int

	// Rate limits attempts a second on this instance. The default is no limit.
	Rate float64
	// Workers is how many calls run at once on this instance. The default is
	// 64. It is only for [Call].
	Workers int
	// Transactions is how many transactions the topic has open at once. The
	// default is 4. While each record needs round trips of its own, as with
	// [Tx.Native], it is up to 16, on a pool whose limit leaves as many again. It is
	// lowered to the topic's share of the pool.
	Transactions int
	// BatchRecords limits the records in one transaction. The default is 2,000.
	BatchRecords int
	// BufferBytes is the memory for records that are fetched and not done,
	// shared among the topic's partitions. The default is 32 MiB.
	BufferBytes int

	// StartAtEnd makes a group without progress skip the records that are
	// already there. By default it starts at the oldest.
	StartAtEnd bool
}

// Order says which records of a partition take effect in offset order.
type Order uint8

// The orders.
const (
	// ByKey orders records with the same key, and not those without one.
	ByKey Order = iota
	// ByPartition orders all records of a partition.
	ByPartition
	// Unordered lets every record go as soon as it can.
	Unordered
)

// Never is for [Options.BreakAfter], and Forever for [Retry.Attempts].
const (
	Never   = -1
	Forever = -1
)

// Retry says how a record that fails is tried again. It holds up its key while
// it waits, but no worker.
type Retry struct {
	// Attempts includes the first. The default is 4. With [Forever], only a
	// permanent error or a malformed value is dead-lettered.
	Attempts int
	// Delay is the wait between attempts. The default is a second.
	Delay time.Duration
	// MaxDelay, if set, makes the wait double up to it, with jitter.
	MaxDelay time.Duration
}

// The limits are far above real use, and keep a typing mistake from taking the
// process down.
const (
	maxWorkers      = 100_000
	maxBatchRecords = 100_000
	maxTransactions = 256
	maxBufferBytes  = math.MaxInt / 4
	minTimeout      = 10 * time.Millisecond
	// Databases take a statement's limit as 32 bits of milliseconds.
	maxTimeout = 7 * 24 * time.Hour
)

// overshoot is room for what arrives before a full partition's pause takes
// effect. Without it, a small buffer would let one partition stop the others.
const overshoot = 32 << 20

// The defaults of Options.Timeout.
const (
	transactionTimeout = 5 * time.Second
	callTimeout        = time.Minute
)

func (o *Options[V]) check(isCall, hasStore bool) error {
	var mistakes []error
	require := func(ok bool, format string, args ...any) {
		if !ok {
			mistakes = append(mistakes, fmt.Errorf(format, args...))
		}
	}
	within := func(name string, value, limit int) {
		require(value >= 0 && value <= limit, "%s is %d; it must be from 0 to %d", name, value, limit)
	}
	within("Workers", o.Workers, maxWorkers)
	within("BatchRecords", o.BatchRecords, maxBatchRecords)
	within("Transactions", o.Transactions, maxTransactions)
	within("BufferBytes", o.BufferBytes, maxBufferBytes)
	require(o.Timeout == 0 || o.Timeout >= minTimeout && o.Timeout <= maxTimeout, "Timeout is %s; it must be from %s to %s", o.Timeout, minTimeout, maxTimeout)
	require(o.InboxKeep == 0 || o.InboxKeep >= time.Second, "InboxKeep is %s; it must be at least 1s", o.InboxKeep)
	require(o.Retry.Delay == 0 || o.Retry.Delay >= time.Millisecond, "Retry.Delay is %s; it must be at least 1ms", o.Retry.Delay)
	require(o.Retry.MaxDelay == 0 || o.Retry.MaxDelay >= cmp.Or(o.Retry.Delay, time.Second), "Retry.MaxDelay is below Retry.Delay")
	require(o.Retry.Attempts >= Forever, "Retry.Attempts is %d; it must be positive or pawl.Forever", o.Retry.Attempts)
	require(o.BreakAfter >= Never, "BreakAfter is %d; it must be positive or pawl.Never", o.BreakAfter)
	require(o.Rate == 0 || o.Rate >= 1e-6 && o.Rate <= 1e9, "Rate is %v; it must be from 0.000001 to 1,000,000,000", o.Rate)
	require(o.Order <= Unordered, "Order is %d, which is none of ByKey, ByPartition and Unordered", o.Order)
	require(o.OrderKey == nil || o.Order == ByKey, "OrderKey contradicts Order")
	require(isCall || o.Workers == 0, "Workers is only for Call; Transactions sets how many batches run at once")
	require(isCall || hasStore, "Apply and ApplyBatch need a store")
	require(o.InboxKey == nil || hasStore, "InboxKey needs a store")
	require(o.InboxKey != nil || o.InboxScope == "" && o.InboxKeep == 0, "InboxScope and InboxKeep need an InboxKey")
	return errors.Join(mistakes...)
}

func (o *Options[V]) order() engine.Order {
	if o.OrderKey != nil {
		return engine.ByValue
	}
	return map[Order]engine.Order{ByKey: engine.ByKey, ByPartition: engine.ByPartition, Unordered: engine.Unordered}[o.Order]
}

func (o *Options[V]) schedule(isCall bool) sched.Config {
	config := sched.Config{
		Transactions: sched.Transactions{Usual: cmp.Or(o.Transactions, 4)},
		BatchRecords: cmp.Or(o.BatchRecords, 2000),
		BufferBytes:  cmp.Or(o.BufferBytes, 32<<20),
		Overshoot:    overshoot,
		Rate:         o.Rate,
		BreakAfter:   max(0, cmp.Or(o.BreakAfter, 10)),
		Retry:        policy.Retry{Attempts: max(0, cmp.Or(o.Retry.Attempts, 4)), Delay: cmp.Or(o.Retry.Delay, time.Second), MaxDelay: o.Retry.MaxDelay},
	}
	if isCall {
		config.Mode, config.Workers = sched.Calls, cmp.Or(o.Workers, 64)
	} else if o.Transactions == 0 {
		config.Transactions.Most = 16
	}
	return config
}
