package sim

import (
	"context"
	"errors"
	"time"
)

var errKilled = errors.New("the process has ended")

// job is a goroutine that runs pawl's code for a consumer: a batch, a call or a
// takeover. It never touches the world, but posts a letter and waits for the answer.
type job struct {
	*consumer
	number int
	// ctx leads back to the job, also through context.WithoutCancel.
	ctx     context.Context
	cancel  context.CancelFunc
	started time.Duration
	batchState
}

type jobKey struct{}

func (c *consumer) newJob(parent context.Context) *job {
	c.w.jobs++
	j := &job{consumer: c, number: c.w.jobs, started: c.w.now}
	j.ctx, j.cancel = context.WithCancel(context.WithValue(parent, jobKey{}, j))
	return j
}

func jobOf(ctx context.Context) *job { return ctx.Value(jobKey{}).(*job) }

// post has the world run f, even while the process is frozen.
func (j *job) post(f func()) {
	if j.consumer.ctx.Err() == nil {
		j.w.mailbox.post(letter{j.number, f})
	}
}

// tell has the world run f as a step of the process.
func (j *job) tell(f func()) { j.post(func() { j.resume(0, f) }) }

// finish ends the job with an event for the scheduler.
func (j *job) finish(event func()) {
	j.cancel()
	j.post(func() { j.after(0, event) })
}

// ask has the world run question, and waits until that answers after some delay.
func ask[T any](ctx context.Context, question func(answer func(time.Duration, T))) (T, error) {
	var none T
	j := jobOf(ctx)
	killed := j.consumer.ctx.Done()
	if err := ctx.Err(); err != nil {
		return none, err
	}
	answers, withdrawn := make(chan T, 1), false
	j.tell(func() {
		if !withdrawn {
			question(func(d time.Duration, answer T) { j.resume(d, func() { answers <- answer }) })
		}
	})
	select {
	case answer := <-answers:
		return answer, nil
	case <-killed:
		return none, errKilled
	case <-ctx.Done():
	}

	// The end of a context wakes the watchdog too, which must always come first.
	turn := make(chan struct{})
	j.post(func() {
		withdrawn = true
		close(turn)
	})
	select {
	case <-turn:
	case <-killed:
	}
	return none, ctx.Err()
}

// request is ask for an answer that is only an error.
func request(ctx context.Context, question func(answer func(time.Duration, error))) error {
	answer, err := ask(ctx, question)
	if err != nil {
		return err
	}
	return answer
}
