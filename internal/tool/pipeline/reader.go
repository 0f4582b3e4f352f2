package pipeline

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"
)

const (
	maxMistakes = 100
	// maxNodes bounds what aliases can make of a small file.
	maxNodes = 100_000
)

// Mistake is something wrong on a line of a file.
type Mistake struct {
	Line  int    `json:"line"`
	Cause string `json:"cause"`
}

// Mistakes is in the order of the lines.
type Mistakes []Mistake

func (m Mistakes) Error() string {
	lines := make([]string, len(m))
	for i, mistake := range m {
		lines[i] = fmt.Sprintf("line %d: %s", mistake.Line, mistake.Cause)
	}
	return strings.Join(lines, "\n")
}

// reader walks the YAML tree by hand, so that it finds every mistake, each with
// its line, where a decoder would stop at the first.
type reader struct {
	env         Environment
	mistakes    Mistakes
	nodes       int
	hasDatabase bool
	// dialect is empty if the database's URL is missing or wrong.
	dialect string
}

func (r *reader) fail(n *yaml.Node, format string, args ...any) {
	m := Mistake{n.Line, fmt.Sprintf(format, args...)}
	if len(r.mistakes) < maxMistakes && !slices.Contains(r.mistakes, m) {
		r.mistakes = append(r.mistakes, m)
	}
}

func (r *reader) require(n *yaml.Node, ok bool, cause string) bool {
	if !ok {
		r.fail(n, "%s", cause)
	}
	return ok
}

// failedAt keeps one mistake from being reported again as its consequences.
func (r *reader) failedAt(n *yaml.Node) bool {
	return slices.ContainsFunc(r.mistakes, func(m Mistake) bool { return m.Line == n.Line })
}

func (r *reader) result() error {
	if r.nodes > maxNodes {
		return Mistakes{{1, "the file holds too much, counting what its aliases expand to"}}
	}
	if len(r.mistakes) == 0 {
		return nil
	}
	slices.SortStableFunc(r.mistakes, func(a, b Mistake) int { return cmp.Compare(a.Line, b.Line) })
	return r.mistakes
}

// resolve follows an alias.
func (r *reader) resolve(n *yaml.Node) *yaml.Node {
	if n.Alias != nil {
		n = n.Alias
	}
	if r.nodes += 1 + len(n.Value)/64; r.nodes > maxNodes {
		return &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!null", Line: 1}
	}
	return n
}

// entries visits a mapping's own keys, and then those that << merges in.
func (r *reader) entries(n *yaml.Node, visit func(key, value *yaml.Node)) bool {
	if !r.require(n, n.Kind == yaml.MappingNode, "expected `key: value` lines here") {
		return false
	}
	seen := map[string]bool{}
	for pending := []*yaml.Node{n}; len(pending) > 0; pending = pending[1:] {
		for pair := range slices.Chunk(pending[0].Content, 2) {
			switch key, value := r.resolve(pair[0]), r.resolve(pair[1]); {
			case r.nodes > maxNodes:
				return false
			case key.Tag == "!!merge":
				r.each(value, func(merged *yaml.Node) {
					if r.require(merged, merged.Kind == yaml.MappingNode, "<< takes `key: value` lines") {
						pending = append(pending, merged)
					}
				})
			case !seen[key.Value]:
				seen[key.Value] = true
				visit(key, value)
			case pending[0] == n:
				r.fail(key, "%.60q is given twice", keyName(key))
			}
		}
	}
	return true
}

// keyName leaves out a value that has run into its key, as in {password:secret}.
func keyName(key *yaml.Node) string {
	if at := strings.IndexAny(key.Value, ":= "); at >= 0 {
		return key.Value[:at+1] + "..."
	}
	return key.Value
}

// keys says how to read each key that a mapping may have.
type keys map[string]func(*yaml.Node)

// mapping returns the keys that it found, or nil if n is not a mapping.
func (r *reader) mapping(n *yaml.Node, known keys) map[string]bool {
	seen := map[string]bool{}
	isMapping := r.entries(n, func(key, value *yaml.Node) {
		if read := known[key.Value]; read != nil {
			seen[key.Value] = true
			read(value)
		} else {
			r.fail(key, "unknown key %.60q; here it can be %s", keyName(key), strings.Join(slices.Sorted(maps.Keys(known)), ", "))
		}
	})
	if !isMapping {
		return nil
	}
	return seen
}

// each visits the items of a list, or n itself if it is not one.
func (r *reader) each(n *yaml.Node, visit func(*yaml.Node)) {
	if n.Kind != yaml.SequenceNode {
		visit(n)
		return
	}
	for _, item := range n.Content {
		visit(r.resolve(item))
	}
}

// literal returns a value as it was typed, so that 007 and no stay text.
func (r *reader) literal(n *yaml.Node) string {
	switch {
	case n.Kind != yaml.ScalarNode:
		r.fail(n, "expected one value here, not a list or `key: value` lines; quote a value that begins with [ or {")
	case n.Tag == "!!null" || strings.TrimSpace(n.Value) == "":
		r.fail(n, "the value is empty")
	case !strings.HasPrefix(n.Tag, "!!"):
		r.fail(n, "a value that begins with ! must be quoted")
	default:
		return n.Value
	}
	return ""
}

var variable = regexp.MustCompile(`\$\$\{|\$\{(\w+)(:-[^{}]*)?\}|\$\{`)

// text returns a value with ${NAME} and ${NAME:-default} filled in. That happens
// after parsing, so nothing in a secret can be taken for YAML.
func (r *reader) text(n *yaml.Node) string {
	return variable.ReplaceAllStringFunc(r.literal(n), func(match string) string {
		parts := variable.FindStringSubmatch(match)
		if match == "$${" {
			return "${"
		}
		if !r.require(n, parts[1] != "", "write ${NAME} or ${NAME:-default}, or $${ for the two characters") {
			return ""
		}
		value := r.env.Getenv(parts[1])
		if value == "" && parts[2] == "" {
			r.fail(n, "the environment variable %s is not set", parts[1])
		}
		return cmp.Or(value, strings.TrimPrefix(parts[2], ":-"))
	})
}

func (r *reader) into(target *string) func(*yaml.Node) {
	return func(n *yaml.Node) { *target = r.text(n) }
}

// expect reports a wrong value as it was typed, and so never a secret.
func (r *reader) expect(n *yaml.Node, ok bool, what string) {
	if !ok && !r.failedAt(n) {
		r.fail(n, "%.60q is not %s", n.Value, what)
	}
}

func (r *reader) choice(n *yaml.Node, choices ...string) string {
	value := strings.ToLower(r.text(n))
	r.expect(n, slices.Contains(choices, value), "one of "+strings.Join(choices, ", "))
	return value
}

func (r *reader) boolean(target *bool) func(*yaml.Node) {
	return func(n *yaml.Node) {
		value := strings.ToLower(r.text(n))
		*target = slices.Contains([]string{"true", "yes", "on"}, value)
		r.expect(n, *target || slices.Contains([]string{"false", "no", "off"}, value), "true or false")
	}
}

func (r *reader) integer(target *int, low, high int) func(*yaml.Node) {
	return func(n *yaml.Node) {
		value, err := strconv.Atoi(strings.ReplaceAll(r.text(n), "_", ""))
		r.expect(n, err == nil && value >= low && value <= high, fmt.Sprintf("a whole number from %d to %d", low, high))
		*target = value
	}
}

// countOr reads a positive number, or a word that stands for special.
func (r *reader) countOr(target *int, word string, special int) func(*yaml.Node) {
	return func(n *yaml.Node) {
		text := r.text(n)
		count, err := strconv.Atoi(text)
		if *target = count; strings.EqualFold(text, word) {
			*target = special
		} else {
			r.expect(n, err == nil && count > 0, "a whole number from 1, or "+word)
		}
	}
}

func (r *reader) number(target *float64) func(*yaml.Node) {
	return func(n *yaml.Node) {
		value, err := strconv.ParseFloat(strings.ReplaceAll(r.text(n), "_", ""), 64)
		r.expect(n, err == nil && value >= 1e-6 && value <= 1e9, "a positive number, such as 200 or 0.5")
		*target = value
	}
}

// duration refuses a bare number, which is milliseconds in Java and seconds elsewhere.
func (r *reader) duration(target *time.Duration, least time.Duration) func(*yaml.Node) {
	return func(n *yaml.Node) {
		text := strings.ReplaceAll(r.text(n), " ", "")
		value, err := time.ParseDuration(text)
		if days, dayErr := strconv.ParseUint(strings.TrimSuffix(text, "d"), 10, 16); dayErr == nil && strings.HasSuffix(text, "d") {
			value, err = time.Duration(days)*24*time.Hour, nil
		}
		r.expect(n, err == nil && value >= least, fmt.Sprintf("a time of at least %s with its unit, such as 500ms, 5s, 2m or 14d", least))
		*target = value
	}
}
