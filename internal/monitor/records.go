package monitor

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/pawl/pawl/internal/exec"
	"github.com/pawl/pawl/internal/sched"
	"github.com/pawl/pawl/status"
)

const (
	listedRecords = 20
	maxKeyBytes   = 100
	maxErrorBytes = 1000
)

// busy is a record's status before its texts are made, which only the listed ones need.
type busy struct {
	status.Record
	source sched.Busy
}

func (b busy) withTexts() status.Record {
	b.Key = printable(b.source.Record.Key)
	if failure := b.source.Failure; failure != nil {
		b.Error = errorText(failure.Err)
	}
	return b.Record
}

func recordState(now time.Time, r sched.Busy, limit time.Duration) status.RecordState {
	isCall, running := r.State == sched.Calling, now.Sub(r.Tried)
	switch {
	case r.State == sched.Waiting, r.State == sched.Ready:
		return status.Retrying
	case r.State == sched.Stuck, isCall && running > limit+exec.StuckAfter:
		return status.Stuck
	case isCall && running > limit/3, running > limit:
		return status.Slow
	}
	return status.InFlight
}

var urgency = []status.RecordState{status.Stuck, status.Slow, status.Retrying, status.InFlight}

func moreUrgent(a, b busy) int {
	if a.State != b.State {
		return slices.Index(urgency, a.State) - slices.Index(urgency, b.State)
	}
	if a.State != status.Retrying && a.Seconds != b.Seconds {
		return cmp.Compare(b.Seconds, a.Seconds)
	}
	return cmp.Or(cmp.Compare(b.AgeSeconds, a.AgeSeconds), cmp.Compare(a.Partition, b.Partition), cmp.Compare(a.Offset, b.Offset))
}

// add counts a record, and lists it if it is among the most urgent.
func (v *view) add(now time.Time, r sched.Busy, state status.RecordState) {
	if state == status.Retrying {
		v.Retrying++
	} else {
		v.Running++
	}
	if state == status.Slow {
		v.slow++
	}
	b := busy{source: r, Record: status.Record{
		Partition: r.Record.Partition, Offset: r.Record.Offset, State: state, Attempts: r.Attempts,
		Seconds: seconds(now, r.Tried), AgeSeconds: seconds(now, r.Record.Timestamp),
	}}
	if len(v.busy) == listedRecords {
		if moreUrgent(b, v.busy[listedRecords-1]) >= 0 {
			return
		}
		v.busy = v.busy[:listedRecords-1]
	}
	at, _ := slices.BinarySearchFunc(v.busy, b, moreUrgent)
	v.busy = slices.Insert(v.busy, at, b)
}

func printable(key []byte) string {
	quoted := strconv.Quote(string(key[:min(len(key), maxKeyBytes)]))
	text := strings.ReplaceAll(quoted[1:len(quoted)-1], `\"`, `"`)
	if len(key) > maxKeyBytes {
		text += "…"
	}
	return text
}

func errorText(err error) string {
	if err == nil {
		return ""
	}
	text := err.Error()
	if len(text) > maxErrorBytes {
		text = text[:maxErrorBytes] + "…"
	}
	return strings.ToValidUTF8(text, "?")
}
