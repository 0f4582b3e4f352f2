package letters

import (
	"cmp"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"
)

const (
	maxCauses   = 1000
	causeLength = 120
)

// Cause is the dead letters that share an error.
type Cause struct {
	Error string    `json:"error"`
	Count int64     `json:"count"`
	First time.Time `json:"first"`
	Last  time.Time `json:"last"`
}

// Summary counts dead letters by error, in bounded memory.
type Summary struct {
	Total  int64
	causes map[string]*Cause
}

const databaseCode = `SQLSTATE \w{5}|Error \d{4} \(\w{5}\)`

var (
	numbers        = regexp.MustCompile(databaseCode + `|[0-9a-fA-F]{8}-[0-9a-fA-F-]{27}|\d{4,}|[-_#]\d+`)
	isDatabaseCode = regexp.MustCompile(databaseCode).MatchString
)

// withoutParticulars masks the IDs and numbers that make one error many.
func withoutParticulars(text string) string {
	return numbers.ReplaceAllStringFunc(text, func(number string) string {
		if isDatabaseCode(number) {
			return number
		}
		return "#"
	})
}

// Headline is the letter's error in one line.
func (l *Letter) Headline() string {
	text, _, _ := strings.Cut(l.Origin.Error, "\n")
	// Spring wraps every exception in one that only names the listener.
	if strings.HasPrefix(l.Origin.ErrorType, "org.springframework.") && l.Origin.CauseType != "" {
		if _, cause, wrapped := strings.Cut(text, "threw exception; "); wrapped {
			text = cause
		}
		text = l.Origin.CauseType + ": " + text
	}
	text = cmp.Or(text, l.Origin.ErrorType, "(no error in the headers)")
	return strings.ToValidUTF8(text[:min(len(text), causeLength)], "")
}

// Add counts a letter.
func (s *Summary) Add(l *Letter) {
	name := withoutParticulars(l.Headline())
	if s.causes[name] == nil && len(s.causes) >= maxCauses {
		name = "(other errors)"
	}
	if s.causes == nil {
		s.causes = map[string]*Cause{}
	}
	at := l.Timestamp.UTC()
	cause := s.causes[name]
	if cause == nil {
		cause = &Cause{Error: name, First: at, Last: at}
		s.causes[name] = cause
	}
	s.Total++
	cause.Count++
	if at.Before(cause.First) {
		cause.First = at
	} else if at.After(cause.Last) {
		cause.Last = at
	}
}

// Causes returns the commonest first.
func (s *Summary) Causes() []*Cause {
	return slices.SortedFunc(maps.Values(s.causes), func(a, b *Cause) int {
		return cmp.Or(cmp.Compare(b.Count, a.Count), cmp.Compare(a.Error, b.Error))
	})
}
