package group

import (
	"context"
	"errors"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pawl/pawl/internal/kafka"
	"github.com/pawl/pawl/internal/progress"
	"github.com/pawl/pawl/internal/record"
)

const maxPollRecords = 1024

// fetcher owns a topic's fetching client. Others say what they want fetched;
// its goroutine alone tells the client, between polls, so a poll never returns
// records for a cursor other than the one that it knows.
type fetcher struct {
	topic *Topic
	// isWanted says whether to poll at all.
	isWanted atomic.Bool
	// failed says that an error has come since clearAlarmIfQuiet last looked.
	failed atomic.Bool

	mu      sync.Mutex
	wanted  map[int32]*cursor
	full    map[int32]bool
	changed bool
	// interrupt ends the current poll or wait.
	interrupt context.CancelFunc

	// The rest belongs to the goroutine.
	client  *kgo.Client
	topicID progress.TopicID
	cursors map[int32]*cursor
	paused  map[int32]bool
	budget  budget
	// pollBytes is how much the buffer can take at once.
	pollBytes int
}

// cursor is one run of fetching a partition.
type cursor struct {
	tenure *Tenure
	next   int64
	epoch  int32
}

func newFetcher(t *Topic) *fetcher {
	return &fetcher{topic: t, wanted: map[int32]*cursor{}, full: map[int32]bool{}, interrupt: func() {}, pollBytes: t.PollBytes}
}

func (f *fetcher) change(apply func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	apply()
	f.changed = true
	f.interrupt()
}

func (f *fetcher) add(tenure *Tenure) {
	start := tenure.Start
	c := &cursor{tenure: tenure, next: start.Watermark, epoch: progress.NoEpoch}
	if len(start.Done) == 0 {
		// The client then notices a truncation even before the first record.
		c.epoch = start.Epoch
	}
	f.change(func() {
		if tenure.ctx.Err() == nil {
			f.wanted[tenure.ID] = c
		}
	})
}

// changeFor is change, if the tenure is the one that is being fetched.
func (f *fetcher) changeFor(tenure *Tenure, apply func()) {
	f.change(func() {
		if c := f.wanted[tenure.ID]; c != nil && c.tenure == tenure {
			apply()
		}
	})
}

func (f *fetcher) remove(tenure *Tenure) {
	f.changeFor(tenure, func() {
		delete(f.wanted, tenure.ID)
		delete(f.full, tenure.ID)
	})
}

// move starts a cursor afresh at offset, unless its tenure is over.
func (f *fetcher) move(c *cursor, offset int64) {
	f.change(func() {
		if id := c.tenure.ID; f.wanted[id] == c {
			f.wanted[id] = &cursor{tenure: c.tenure, next: offset, epoch: progress.NoEpoch}
		}
	})
}

func (f *fetcher) setFull(tenure *Tenure, full bool) {
	f.changeFor(tenure, func() { f.full[tenure.ID] = full })
}

func (f *fetcher) setWanted(wanted bool) {
	if f.isWanted.Swap(wanted) != wanted && wanted {
		f.mu.Lock()
		defer f.mu.Unlock()
		f.interrupt()
	}
}

func (f *fetcher) run(ctx context.Context) {
	defer f.disconnect()
	for ctx.Err() == nil {
		turn, interrupt := context.WithCancel(ctx)
		f.mu.Lock()
		f.interrupt = interrupt
		var wanted map[int32]*cursor
		var full map[int32]bool
		if f.changed {
			wanted, full, f.changed = maps.Clone(f.wanted), maps.Clone(f.full), false
		}
		f.mu.Unlock()

		if wanted != nil {
			if err := f.reconcile(ctx, wanted, full); err != nil {
				f.topic.member.config.Fail(err)
			}
		}
		if f.client == nil || !f.isWanted.Load() {
			<-turn.Done()
		} else {
			f.receive(ctx, f.poll(turn))
		}
		interrupt()
	}
}

// poll takes about pollBytes. The client counts a poll in records, so it waits
// for one, and then sees how large those are that came with it.
func (f *fetcher) poll(ctx context.Context) kgo.Fetches {
	fetches := f.client.PollRecords(ctx, 1)
	if errors.Is(fetches.Err0(), context.Canceled) {
		// The client may look empty because it is still decompressing, so this
		// must not renew the budget.
		return nil
	}
	if waiting := f.client.BufferedFetchRecords(); waiting > 0 {
		size := record.Overhead + int(f.client.BufferedFetchBytes()/waiting)
		if more := min(maxPollRecords, f.pollBytes/size); more > 0 {
			fetches = append(fetches, f.client.PollRecords(nil, more)...) //nolint:staticcheck // nil means without waiting
		}
	}
	f.budget.refund(f.client, fetches)
	return fetches
}

// ReportDelay tells why fetched records cannot be taken in.
func (t *Topic) ReportDelay(ctx context.Context, err error) { t.fetcher.report(ctx, err) }

func (f *fetcher) report(ctx context.Context, err error) {
	f.failed.Store(true)
	f.topic.Health.Fetch.Set(ctx, err)
}

// clearAlarmIfQuiet clears the alarm if no error has come since the last call. A lasting
// one comes back every second, and on an idle topic no record shows its end.
func (f *fetcher) clearAlarmIfQuiet() {
	if !f.failed.Swap(false) {
		f.topic.Health.Fetch.Clear()
	}
}

func (f *fetcher) disconnect() {
	if f.client != nil {
		f.client.Close()
		f.client = nil
	}
}

func (f *fetcher) connect(ctx context.Context, topicID progress.TopicID) (err error) {
	f.disconnect()
	f.topicID, f.cursors, f.paused = topicID, map[int32]*cursor{}, map[int32]bool{}
	f.budget.spent.Store(0)
	f.client, err = f.topic.member.config.Kafka.Client(kafka.Fetcher,
		[]kgo.Opt{
			// A partition that is resumed waits for the fetch in flight.
			kgo.FetchMaxWait(100 * time.Millisecond),
			kgo.FetchMaxBytes(1 << 20), kgo.FetchMaxPartitionBytes(256 << 10),
		},
		kgo.WithContext(ctx), kgo.WithHooks(brokerHook{f.topic.member}, &f.budget), kgo.WithDecompressor(&f.budget),
		kgo.FetchIsolationLevel(kgo.ReadCommitted()), kgo.KeepControlRecords(),
		kgo.ConsumeStartOffset(kgo.NoResetOffset()), kgo.ConsumeResetOffset(kgo.NoResetOffset()),
	)
	return err
}

// brokerHook hides the member's other hooks.
type brokerHook struct{ kgo.HookBrokerConnect }

func (f *fetcher) reconcile(ctx context.Context, wanted map[int32]*cursor, full map[int32]bool) error {
	for _, c := range wanted {
		// A client never forgets a topic's ID, so a recreated topic needs a new one.
		if f.client == nil || c.tenure.TopicID != f.topicID {
			if err := f.connect(ctx, c.tenure.TopicID); err != nil {
				return err
			}
		}
		break
	}
	if f.client == nil {
		return nil
	}
	var stale, pause, resume []int32
	for id, c := range f.cursors {
		if wanted[id] != c {
			stale = append(stale, id)
		}
	}
	starts := map[int32]kgo.Offset{}
	for id, c := range wanted {
		if f.cursors[id] != c {
			starts[id] = kgo.NoResetOffset().At(c.next).WithEpoch(c.epoch)
		}
		if full[id] && !f.paused[id] {
			pause = append(pause, id)
		} else if !full[id] && f.paused[id] {
			resume = append(resume, id)
		}
		f.paused[id] = full[id]
	}
	f.cursors = wanted

	name := f.topic.Name
	if len(stale) > 0 {
		f.client.RemoveConsumePartitions(map[string][]int32{name: stale})
	}
	if len(pause) > 0 {
		f.client.PauseFetchPartitions(map[string][]int32{name: pause})
	}
	if len(resume) > 0 {
		f.client.ResumeFetchPartitions(map[string][]int32{name: resume})
	}
	if len(starts) > 0 {
		f.client.AddConsumePartitions(map[string]map[int32]kgo.Offset{name: starts})
	}
	return nil
}
