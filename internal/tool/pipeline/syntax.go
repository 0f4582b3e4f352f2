package pipeline

import (
	"bytes"
	"errors"
	"io"
	"regexp"
	"sort"
	"strings"

	"go.yaml.in/yaml/v3"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// asUTF8 drops a byte-order mark, and converts UTF-16 that begins with one.
func asUTF8(source io.Reader) io.Reader {
	return transform.NewReader(source, unicode.BOMOverride(transform.Nop))
}

// readDocument returns the root of the file's one YAML document.
func readDocument(source io.Reader) (*yaml.Node, error) {
	text, err := io.ReadAll(io.LimitReader(asUTF8(source), MaxFileBytes+1))
	if err != nil {
		return nil, err
	}
	if len(text) > MaxFileBytes {
		return nil, Mistakes{{1, "the file is larger than 1 MiB"}}
	}
	switch roots, err := documents(text); {
	case err != nil:
		return nil, syntaxMistake(err, text)
	case len(roots) == 0:
		return nil, Mistakes{{1, "the file is empty"}}
	case len(roots) > 1:
		return nil, Mistakes{{roots[1].Line, "a second document begins here; a file holds one pipeline"}}
	default:
		return roots[0], nil
	}
}

// documents returns the roots of the first two documents that are not empty.
func documents(text []byte) (roots []*yaml.Node, err error) {
	for decoder := yaml.NewDecoder(bytes.NewReader(text)); len(roots) < 2; {
		var document yaml.Node
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return nil, err
		}
		if root := document.Content[0]; root.Tag != "!!null" {
			roots = append(roots, root)
		}
	}
	return roots, nil
}

var yamlPrefix = regexp.MustCompile(`^yaml: (line \d+: )?`)

// syntaxMistake blames the first line that brings the error about. The parser's
// own number is often that of the enclosing block, or missing.
func syntaxMistake(err error, text []byte) Mistakes {
	lines := strings.SplitAfter(string(text), "\n")
	at := sort.Search(len(lines)-1, func(last int) bool {
		_, earlier := documents([]byte(strings.Join(lines[:last+1], "")))
		return earlier != nil && earlier.Error() == err.Error()
	})
	line, cause := lines[at], yamlPrefix.ReplaceAllString(err.Error(), "")
	switch {
	case strings.Contains(cause, "unknown anchor"):
		// The name may be the rest of a password.
		cause = "no anchor has this name; quote a value that begins with *"
	case strings.Contains(cause, "UTF-8") || strings.Contains(line, "\x00"):
		cause = "this is not UTF-8; save the file as UTF-8"
	case strings.Contains(lines[max(0, at-1)]+line, "\u00a0"):
		cause += " (this line or the one before has a no-break space; type a plain one)"
	case strings.HasPrefix(line, "```"):
		cause += " (remove the ``` lines)"
	case strings.HasPrefix(strings.TrimLeft(line, " "), "\t"):
		cause += " (indent with spaces, not tabs)"
	case strings.Contains(cause, "expected ','") && strings.Contains(line, "${"):
		cause += " (quote ${NAME} between brackets or braces)"
	case strings.Contains(cause, "mapping values"):
		cause += ` (check the indent; a text that holds ": " must be quoted, or follow a |)`
	case strings.Contains(cause, "expected key"):
		cause += " (check the indent and the quotes)"
	}
	return Mistakes{{at + 1, cause}}
}
