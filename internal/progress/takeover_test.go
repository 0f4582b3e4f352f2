package progress_test

import (
	"errors"
	"reflect"
	"testing"

	"github.com/pawl/pawl/internal/progress"
)

var current, deleted = progress.TopicID{1}, progress.TopicID{2}

func TestTakeoverTable(t *testing.T) {
	type start = progress.Start
	row := func(id progress.TopicID) *progress.Stored {
		return &progress.Stored{Progress: done(20, span(30, 40)), TopicID: id}
	}
	held := row(current).Progress
	foreign := func(offset int64) *progress.Commit { return &progress.Commit{Progress: done(offset)} }
	withStore := func(id progress.TopicID, offset int64) *progress.Commit {
		return &progress.Commit{Progress: done(offset), Stamped: true, HasStore: true, TopicID: id}
	}
	noStore := func(id progress.TopicID) *progress.Commit {
		return &progress.Commit{Progress: done(10, span(22, 30)), Stamped: true, TopicID: id}
	}
	for name, c := range map[string]struct {
		commit            *progress.Commit
		row               *progress.Stored
		atEnd, hasNoStore bool
		want              start
		err               error
	}{
		"own commit behind the row":      {commit: withStore(current, 10), row: row(current), want: start{Progress: held}},
		"no commit and a row":            {row: row(current), atEnd: true, want: start{Progress: held}},
		"restored backup":                {commit: withStore(current, 50), row: row(current), want: start{Progress: held, Restored: true}},
		"foreign commit and no row":      {commit: foreign(25), atEnd: true, want: start{Progress: done(25)}},
		"foreign commit ahead":           {commit: foreign(25), row: row(current), want: start{Progress: done(25, span(30, 40)), Jumped: 5}},
		"foreign commit in a range":      {commit: foreign(35), row: row(current), want: start{Progress: done(40), Jumped: 10}},
		"foreign commit level":           {commit: foreign(20), row: row(current), want: start{Progress: held}},
		"foreign commit behind":          {commit: foreign(10), row: row(current), want: start{Progress: held, IgnoredRewind: true}},
		"no-store commit and a row":      {commit: noStore(current), row: row(current), want: start{Progress: done(20, span(22, 40))}},
		"no-store commit and no row":     {commit: noStore(current), want: start{Progress: noStore(current).Progress}},
		"nothing":                        {want: start{Progress: done(5)}},
		"nothing, starting at the end":   {atEnd: true, want: start{Progress: done(100)}},
		"wrong database":                 {commit: withStore(current, 10), err: progress.ErrWrongDatabase},
		"store taken away":               {commit: withStore(current, 10), hasNoStore: true, err: progress.ErrWrongDatabase},
		"recreated":                      {row: row(deleted), atEnd: true, want: start{Progress: done(0), Recreated: true}},
		"recreated, commit left":         {commit: withStore(deleted, 20), row: row(deleted), want: start{Progress: done(0), Recreated: true}},
		"recreated, no store":            {commit: noStore(deleted), hasNoStore: true, atEnd: true, want: start{Progress: done(0), Recreated: true}},
		"recreated, row already moved":   {commit: withStore(deleted, 90), row: row(current), want: start{Progress: held}},
		"mirrored cluster":               {commit: foreign(25), row: row(deleted), err: progress.ErrMirroredCluster},
		"row from before topics had IDs": {row: row(progress.TopicID{}), want: start{Progress: held}},
	} {
		got, err := progress.Takeover{
			HasStore: !c.hasNoStore, Row: c.row, Commit: c.commit, TopicID: current, LogStart: 5, LogEnd: 100, StartAtEnd: c.atEnd,
		}.Decide()
		if !errors.Is(err, c.err) || !reflect.DeepEqual(got, c.want) {
			t.Errorf("%s: got %+v, %v; want %+v, %v", name, got, err, c.want, c.err)
		}
	}
}

func TestAStartIsFittedIntoTheLog(t *testing.T) {
	start := progress.Start{Progress: done(40, span(50, 60))}
	for name, c := range map[string]struct {
		logStart, validEnd int64
		want               progress.Start
	}{
		"inside":                  {40, 60, start},
		"retention":               {100, 200, progress.Start{Progress: done(100), Lost: 50}},
		"retention up to a range": {50, 200, progress.Start{Progress: done(60), Lost: 10}},
		"truncated in a range":    {0, 55, progress.Start{Progress: done(40, span(50, 55)), Truncated: 5}},
		"truncated below":         {0, 30, progress.Start{Progress: done(30), Truncated: 30}},
		"truncated, then deleted": {45, 30, progress.Start{Progress: done(45), Truncated: 30, Lost: 15}},
	} {
		if got := start.Fit(c.logStart, c.validEnd); !reflect.DeepEqual(got, c.want) {
			t.Errorf("%s: got %+v, want %+v", name, got, c.want)
		}
	}
}
