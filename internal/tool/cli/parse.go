package cli

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// parseTime reads a time as people type it. Without a zone it is UTC, as the
// tool prints times.
func parseTime(text string, now time.Time) (time.Time, error) {
	if days, err := strconv.ParseUint(strings.TrimSuffix(text, "d"), 10, 16); err == nil && strings.HasSuffix(text, "d") {
		return now.AddDate(0, 0, -int(days)), nil
	}
	if ago, err := time.ParseDuration(text); err == nil {
		return now.Add(-ago.Abs()), nil
	}
	for _, layout := range []string{time.RFC3339, "2006-01-02T15:04Z07:00", "2006-01-02T15:04:05", "2006-01-02T15:04", time.DateOnly} {
		if at, err := time.Parse(layout, strings.Replace(text, " ", "T", 1)); err == nil {
			return at, nil
		}
	}
	return time.Time{}, fmt.Errorf("%q is not a time: write 2027-01-31T14:00:00Z, 2027-01-31, or how long ago, as in 90m or 7d", text)
}

// span is PARTITION:OFFSET or PARTITION:FIRST-LAST.
type span struct {
	partition   int32
	first, last int64
}

var spanSyntax = regexp.MustCompile(`^(\d{1,9}):(\d{1,18})(?:-(\d{1,18}))?$`)

func parseSpan(text string) (span, error) {
	parts := spanSyntax.FindStringSubmatch(text)
	if parts == nil {
		return span{}, usagef("%q is not PARTITION:OFFSET, as in 3:1207, or PARTITION:FIRST-LAST", text)
	}
	partition, _ := strconv.ParseInt(parts[1], 10, 32)
	s := span{partition: int32(partition)}
	s.first, _ = strconv.ParseInt(parts[2], 10, 64)
	if s.last = s.first; parts[3] != "" {
		s.last, _ = strconv.ParseInt(parts[3], 10, 64)
	}
	if s.last < s.first {
		return span{}, usagef("the range %s ends before it starts", text)
	}
	return s, nil
}
