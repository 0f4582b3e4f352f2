package batches_test

import (
	"fmt"
	"slices"
)

// history is what pawl did with a program.
type history struct {
	// commits is the order in which records took effect, if the program is logged.
	commits []int
	// dead holds the causes of each record's dead letters.
	dead      map[int][]string
	published []string
}

// fate is what became of a record.
type fate int

const (
	// duplicate is the fate of a record that left no trace.
	duplicate fate = iota
	committed
	deadLettered
)

// replay looks for an order of single transactions that explains a history.
//
// The order of the records that took effect is known. Dead letters and duplicates
// change nothing, so each is given the first place at which it is allowed and
// would have had that fate. That leaves the most room for the records after it.
type replay struct {
	reference *reference
	program   *program
	history   history

	fates []fate
	// punctual marks the records that no later one may overtake.
	punctual []bool
	placed   []bool
	inbox    map[string]bool
	// published is what the reference has published.
	published []string
}

// replay runs p on the reference, and returns what it published. The error says
// why no order explains h.
func (r *reference) replay(p *program, f form, h history) ([]string, error) {
	size := len(p.records)
	re := &replay{
		reference: r, program: p, history: h, inbox: map[string]bool{},
		fates: make([]fate, size), punctual: make([]bool, size), placed: make([]bool, size),
	}
	if !p.logged {
		re.history.commits = withoutDuplicates(p)
	}
	if err := re.learnFates(); err != nil {
		return nil, err
	}
	// Calls end in any order. Otherwise only a dead letter may delay records: those
	// of its own key.
	delayed := map[string]bool{}
	for n, record := range p.records {
		delayed[record.key] = delayed[record.key] || re.fates[n] == deadLettered
		re.punctual[n] = f != call && !delayed[record.key]
	}
	err := re.run()
	return re.published, err
}

func withoutDuplicates(p *program) []int {
	inbox := map[string]bool{}
	return numbers(len(p.records), func(n int) bool {
		key := p.records[n].inboxKey
		first := key == "" || !inbox[key]
		inbox[key] = true
		return first
	})
}

func (re *replay) learnFates() error {
	for _, n := range re.history.commits {
		if re.fates[n] == committed {
			return fmt.Errorf("record %d took effect twice", n)
		}
		re.fates[n] = committed
	}
	for n, causes := range re.history.dead {
		switch {
		case !re.program.mayFail:
			return fmt.Errorf("record %d cannot fail, but is a dead letter: %q", n, causes)
		case re.fates[n] == committed:
			return fmt.Errorf("record %d took effect, and is also a dead letter: %q", n, causes)
		case len(causes) > 1:
			return fmt.Errorf("record %d has several dead letters: %q", n, causes)
		}
		re.fates[n] = deadLettered
	}
	return nil
}

func (re *replay) run() error {
	for _, n := range re.history.commits {
		if err := re.placeOthers(); err != nil {
			return err
		}
		if err := re.commit(n); err != nil {
			return err
		}
	}
	if err := re.placeOthers(); err != nil {
		return err
	}
	if n := slices.Index(re.placed, false); n >= 0 {
		return re.unexplained(n)
	}
	return nil
}

// waitsFor returns the first record that must come before n and has no place yet,
// or -1.
func (re *replay) waitsFor(n int) int {
	records := re.program.records
	for earlier := range n {
		if !re.placed[earlier] && (re.punctual[earlier] || records[earlier].key == records[n].key) {
			return earlier
		}
	}
	return -1
}

func (re *replay) commit(n int) error {
	if earlier := re.waitsFor(n); earlier >= 0 {
		return fmt.Errorf("when record %d took effect: %w", n, re.unexplained(earlier))
	}
	key := re.program.records[n].inboxKey
	if re.inbox[key] {
		return fmt.Errorf("record %d took effect, but is a duplicate", n)
	}
	result, err := re.reference.run(re.program, n, true)
	if err != nil {
		return err
	}
	if result.failure != nil {
		return fmt.Errorf("record %d took effect, but on its own it fails: %w", n, result.failure)
	}
	re.placed[n], re.inbox[key] = true, key != ""
	re.published = append(re.published, result.published...)
	return nil
}

// placeOthers places the dead letters and duplicates that the present state explains.
func (re *replay) placeOthers() error {
	for n, record := range re.program.records {
		if re.placed[n] || re.fates[n] == committed || re.waitsFor(n) >= 0 {
			continue
		}
		if re.fates[n] == duplicate {
			re.placed[n] = re.inbox[record.inboxKey]
		} else if !re.inbox[record.inboxKey] {
			result, err := re.reference.run(re.program, n, false)
			if err != nil {
				return err
			}
			re.placed[n] = result.failure != nil
		}
	}
	return nil
}

func (re *replay) unexplained(n int) error {
	switch re.fates[n] {
	case committed:
		return fmt.Errorf("record %d was overtaken", n)
	case deadLettered:
		return fmt.Errorf("record %d is a dead letter, but on its own it fails at no place where it could have run: %q", n, re.history.dead[n])
	}
	return fmt.Errorf("record %d left no trace, but was no duplicate at any place where it could have run", n)
}
