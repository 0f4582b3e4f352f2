package progress_test

import (
	"math"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/pawl/pawl/internal/progress"
)

func span(from, to int64) progress.Range { return progress.Range{From: from, To: to} }

func done(watermark int64, ranges ...progress.Range) progress.Progress {
	return progress.Progress{Watermark: watermark, Done: ranges, Epoch: progress.NoEpoch}
}

// wellFormed reports whether the ranges lie above the watermark, in order and apart.
func wellFormed(p progress.Progress) bool {
	previous := p.Watermark
	for _, r := range p.Done {
		if r.From <= previous || r.To <= r.From {
			return false
		}
		previous = r.To
	}
	return p.Watermark >= 0
}

const universe = 80

// set is the plain model of progress.
type set [universe + 8]bool

func drawRanges(t *rapid.T, into *set) []progress.Range {
	ranges := make([]progress.Range, rapid.IntRange(0, 4).Draw(t, "ranges"))
	for i := range ranges {
		from := rapid.Int64Range(0, universe).Draw(t, "from")
		ranges[i] = span(from, from+rapid.Int64Range(0, 6).Draw(t, "length"))
		for offset := from; offset < ranges[i].To; offset++ {
			into[offset] = true
		}
	}
	return ranges
}

func TestProgressIsASetOfOffsets(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var model set
		p := progress.At(0)
		change := func(next func() progress.Progress) {
			before, copied := p, slices.Clone(p.Done)
			if p = next(); !slices.Equal(before.Done, copied) {
				t.Fatal("a value was changed in place")
			}
		}
		t.Repeat(map[string]func(*rapid.T){
			"With": func(t *rapid.T) { change(func() progress.Progress { return p.With(0, drawRanges(t, &model)...) }) },
			"Union": func(t *rapid.T) {
				other := progress.At(rapid.Int64Range(0, universe/4).Draw(t, "watermark"))
				for offset := range other.Watermark {
					model[offset] = true
				}
				change(func() progress.Progress { return p.Union(other.With(0, drawRanges(t, &model)...)) })
			},
			"CutAt": func(t *rapid.T) {
				at := rapid.Int64Range(0, universe).Draw(t, "at")
				clear(model[at:])
				change(func() progress.Progress { return p.CutAt(at) })
			},
			"": func(t *rapid.T) {
				var pending, end int64
				for i, has := range model {
					offset := int64(i)
					if p.Has(offset) != has || p.PendingBelow(offset) != pending {
						t.Fatalf("%v is wrong at offset %d", p, offset)
					}
					if has {
						end = offset + 1
					} else {
						pending++
					}
				}
				decoded, err := progress.Decode(p.Watermark, p.Epoch, p.EncodeRanges())
				if !wellFormed(p) || p.End() != end || err != nil || !decoded.Equal(p) {
					t.Fatalf("%v should end at %d and decodes as %v, %v", p, end, decoded, err)
				}
			},
		})
	})
}

func TestTheEpochIsThatOfTheHighestDoneOffset(t *testing.T) {
	p := progress.At(0).With(5, span(8, 9)).With(3, span(0, 2))
	if p.Epoch != 5 || p.CutAt(9).Epoch != 5 || p.CutAt(8).Epoch != progress.NoEpoch || p.Union(done(20)).Epoch != progress.NoEpoch {
		t.Errorf("the epoch of %v is not kept or forgotten with its offset", p)
	}
}

// drawSpans cuts the offsets from 0 into spans whose sizes straddle the lengths
// of varints, and shuffles them.
func drawSpans(t *rapid.T, count int) []progress.Range {
	sizes := rapid.SampledFrom([]int64{1, 1, 2, 63, 64, 127, 128, 16383, 16384, 1 << 21, 1 << 49})
	spans := make([]progress.Range, count)
	var from int64
	for i := range spans {
		spans[i] = span(from, from+sizes.Draw(t, "size"))
		from = spans[i].To
	}
	return rapid.Permutation(spans).Draw(t, "order")
}

func TestGrowthBoundsTheEncodingOfAnyLaterProgress(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		spans := drawSpans(t, 30)
		p := progress.At(0)
		for i, r := range spans {
			// The smallest promise for r is the one that is made last.
			promised := p.Growth(r)
			if r.From <= p.Watermark {
				promised = 0
			}
			for _, later := range spans[i+1:] {
				if p.With(0, r).Growth(later) > p.Growth(later) {
					t.Fatalf("the growth of %v rises when %v is added to %v", later, r, p)
				}
			}
			before := len(p.EncodeRanges())
			if p = p.With(0, r); len(p.EncodeRanges()) > before+promised {
				t.Fatalf("%v adds more than %d bytes to give %v", r, promised, p)
			}
		}
	})
}

func TestAStampOfTheMostRangesFitsInCommitMetadata(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		commit := progress.Commit{Stamped: true, TopicID: progress.TopicID{0xff, 0xfe}}
		commit.Watermark = rapid.Int64Range(0, math.MaxInt64/2).Draw(t, "watermark")
		commit.Epoch = rapid.SampledFrom([]int32{math.MinInt32, progress.NoEpoch, math.MaxInt32}).Draw(t, "epoch")
		step := rapid.Int64Range(1, 127).Draw(t, "step")
		for range progress.MaxStampedRanges / 2 {
			commit.Done = append(commit.Done, span(commit.End()+step, commit.End()+2*step))
		}
		stamp := commit.Stamp()
		parsed, err := progress.ParseCommit(commit.Watermark, stamp)
		if len(commit.EncodeRanges()) != progress.MaxStampedRanges || len(stamp) > 4096 || err != nil || !sameCommit(parsed, commit) {
			t.Fatalf("a stamp of %d characters does not fit or parse: %v", len(stamp), err)
		}
	})
}
