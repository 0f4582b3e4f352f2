package progress_test

import (
	"testing"

	"github.com/pawl/pawl/internal/progress"
)

const encodedID = "AQAAAAAAAAAAAAAAAAAAAA"

func sameCommit(a, b progress.Commit) bool {
	return a.Equal(b.Progress) && a.Epoch == b.Epoch && a.Stamped == b.Stamped && a.HasStore == b.HasStore && a.TopicID == b.TopicID
}

// Stamps outlive the version that wrote them.
func TestTheStampsFormatIsFixed(t *testing.T) {
	for stamp, commit := range map[string]progress.Commit{
		"pawl:1:store:" + encodedID:               {Progress: done(10), Stamped: true, HasStore: true, TopicID: current},
		"pawl:1:nostore:" + encodedID + ":-1:":    {Progress: done(10), Stamped: true, TopicID: current},
		"pawl:1:nostore:" + encodedID + ":7:AsgB": {Progress: done(10).With(7, span(12, 212)), Stamped: true, TopicID: current},
	} {
		parsed, err := progress.ParseCommit(10, stamp)
		if err != nil || !sameCommit(parsed, commit) || commit.Stamp() != stamp {
			t.Errorf("%q parses as %+v, %v, and is written as %q", stamp, parsed, err, commit.Stamp())
		}
	}
}

var corruptStamps = []string{
	"pawl:", "pawl:2:store:" + encodedID, "pawl:1:store:short", "pawl:1:other:" + encodedID,
	"pawl:1:nostore:" + encodedID, "pawl:1:nostore:" + encodedID + ":x:", "pawl:1:nostore:" + encodedID + ":0:!",
	"pawl:1:nostore:" + encodedID + ":0:AQ", "pawl:1:nostore:" + encodedID + ":0:AAE",
}

func TestACorruptStampIsRefusedAndForeignMetadataIsNot(t *testing.T) {
	for _, stamp := range corruptStamps {
		if commit, err := progress.ParseCommit(10, stamp); err == nil {
			t.Errorf("%q parses as %+v", stamp, commit)
		}
	}
	if commit, err := progress.ParseCommit(10, "member-1"); err != nil || !sameCommit(commit, progress.Commit{Progress: done(10)}) {
		t.Errorf("foreign metadata parses as %+v, %v", commit, err)
	}
}

func FuzzDecode(f *testing.F) {
	f.Add(int64(3), []byte{1, 2, 200, 1, 1})
	f.Add(int64(-1), []byte{})
	f.Add(int64(1<<63-2), []byte{1, 1})
	f.Add(int64(0), []byte{255, 255, 255, 255, 255, 255, 255, 255, 255, 1, 1})
	f.Fuzz(func(t *testing.T, watermark int64, ranges []byte) {
		p, err := progress.Decode(watermark, 0, ranges)
		if err != nil {
			return
		}
		encoded := p.EncodeRanges()
		again, err := progress.Decode(watermark, 0, encoded)
		if !wellFormed(p) || err != nil || !again.Equal(p) || len(encoded) > len(ranges) {
			t.Fatalf("%v comes back as %v, %v", p, again, err)
		}
	})
}

func FuzzParseCommit(f *testing.F) {
	for _, stamp := range append(corruptStamps, "", "pawl:1:store:"+encodedID, "pawl:1:nostore:"+encodedID+":7:AsgB") {
		f.Add(uint64(10), stamp)
	}
	f.Fuzz(func(t *testing.T, offset uint64, metadata string) {
		commit, err := progress.ParseCommit(int64(offset>>1), metadata)
		if err != nil || !commit.Stamped {
			return
		}
		again, err := progress.ParseCommit(commit.Watermark, commit.Stamp())
		if !wellFormed(commit.Progress) || err != nil || !sameCommit(again, commit) {
			t.Fatalf("%+v comes back as %+v, %v", commit, again, err)
		}
	})
}
