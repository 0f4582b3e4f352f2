package sched

import (
	"time"

	"golang.org/x/time/rate"
)

// rateLimit limits attempts a second. Its zero value allows any number.
type rateLimit struct{ limiter *rate.Limiter }

func newRateLimit(perSecond float64) rateLimit {
	if perSecond == 0 {
		return rateLimit{}
	}
	// A twentieth of a second's worth absorbs the lateness of timers.
	return rateLimit{rate.NewLimiter(rate.Limit(perSecond), max(1, int(perSecond/20)))}
}

func (r rateLimit) allows(now time.Time, wanted int) int {
	if r.limiter == nil {
		return wanted
	}
	return min(wanted, int(r.limiter.TokensAt(now)))
}

func (r rateLimit) take(now time.Time) {
	if r.limiter != nil {
		r.limiter.AllowN(now, 1)
	}
}

// nextAt returns when an attempt is allowed, and false if one is allowed now.
func (r rateLimit) nextAt(now time.Time) (time.Time, bool) {
	if r.allows(now, 1) > 0 {
		return now, false
	}
	missing := (1 - r.limiter.TokensAt(now)) / float64(r.limiter.Limit())
	return now.Add(time.Duration(missing*float64(time.Second)) + time.Microsecond), true
}

// allowance returns how many records the pause and the rate limit let start.
func (t *Topic) allowance(now time.Time, wanted int) int {
	if t.paused {
		return 0
	}
	return t.limit.allows(now, wanted)
}

// wakeForAdmission sets the time at which records that are held back only by
// the clock may start.
func (t *Topic) wakeForAdmission(now time.Time, actions *Actions) {
	if t.ready > 0 && !t.paused {
		actions.wakeIf(t.breaker.ProbeAt(), t.breaker.IsOpen() && t.breaker.ProbeAt().After(now))
		actions.wakeIf(t.limit.nextAt(now))
	}
}

// takeProbe takes out the ready lane that has gone longest without a try, or
// returns nil if no probe is due. Among equals it draws lots: bad records come in
// stretches, and walking one at a probe a second could take hours.
func (t *Topic) takeProbe(now time.Time) *lane {
	if t.ready == 0 || now.Before(t.breaker.ProbeAt()) {
		return nil
	}
	var probe *lane
	var equals int
	for _, p := range t.partitions {
		if p.phase != Owned || t.config.Mode == Applies && p.plan != nil {
			continue
		}
		for l := range p.ready.each {
			if probe != nil && l.tried.After(probe.tried) || !p.stamp.fits(l, p.base) {
				continue
			}
			if probe == nil || l.tried.Before(probe.tried) {
				equals = 0
			}
			equals++
			if t.random.IntN(equals) == 0 {
				probe = l
			}
		}
	}
	if probe != nil {
		t.breaker.Probed(now)
		probe.partition.ready.removeIf(func(l *lane) bool { return l == probe })
	}
	return probe
}
