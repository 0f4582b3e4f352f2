package cli

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"regexp"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"
	"unicode/utf8"

	"golang.org/x/term"
)

// safe escapes whatever could move the cursor, change the terminal's state or
// reorder a line: control characters, bidirectional marks and invalid UTF-8.
func safe(text string) string {
	if !strings.ContainsFunc(text, func(r rune) bool { return r == utf8.RuneError || !strconv.IsGraphic(r) }) {
		return text
	}
	quoted := strconv.QuoteToGraphic(text)
	return strings.ReplaceAll(quoted[1:len(quoted)-1], `\"`, `"`)
}

// safeLines is safe for a text whose lines and indents are kept.
func safeLines(text string) string {
	lines := strings.Split(strings.NewReplacer("\r\n", "\n", "\t", "    ").Replace(text), "\n")
	for i, line := range lines {
		lines[i] = safe(line)
	}
	return strings.Join(lines, "\n")
}

// clip is safe for a column of the given width.
func clip(text string, width int) string {
	text = safe(text[:min(len(text), utf8.UTFMax*(width+1))])
	if utf8.RuneCountInString(text) <= width {
		return text
	}
	return string([]rune(text)[:width-1]) + "…"
}

func (a *app) printf(format string, args ...any) { fmt.Fprintf(a.out, format, args...) }

// unprintable is what encoding/json leaves as it is, and a terminal obeys.
var unprintable = regexp.MustCompile(`[\x7f-\x9f\x{61c}\x{200e}\x{200f}\x{202a}-\x{202e}\x{2066}-\x{2069}]`)

// emit prints a value as one line of JSON.
func (a *app) emit(value any) error {
	line, err := json.Marshal(value)
	if err != nil {
		return err
	}
	if strings.ContainsFunc(string(line), func(r rune) bool { return r >= 0x7f }) {
		line = unprintable.ReplaceAllFunc(line, func(char []byte) []byte {
			r, _ := utf8.DecodeRune(char)
			return fmt.Appendf(nil, `\u%04x`, r)
		})
	}
	_, err = a.out.Write(append(line, '\n'))
	return err
}

// done reports a change: as a sentence, or with --json as its facts.
func (a *app) done(facts any, format string, args ...any) error {
	if a.json {
		return a.emit(facts)
	}
	a.printf("%s\n", safe(fmt.Sprintf(format, args...)))
	return nil
}

// table lines up rows that fit in memory.
type table struct{ *tabwriter.Writer }

func newTable(out io.Writer, header ...any) table {
	t := table{tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)}
	t.row(header...)
	return t
}

func (t table) row(cells ...any) {
	texts := make([]string, len(cells))
	for i, cell := range cells {
		texts[i] = safe(fmt.Sprint(cell))
	}
	fmt.Fprintln(t, strings.Join(texts, "\t"))
}

func clock(at time.Time) string { return at.UTC().Format("2006-01-02T15:04:05Z") }

func plural(n int64, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

// plan prints a line of what a command is about to do. Plans go to standard
// error, so that standard output stays what a script expects.
func (a *app) plan(format string, args ...any) {
	fmt.Fprintln(a.Err, safe(fmt.Sprintf(format, args...)))
}

// confirm asks whether to carry the plan out.
func (a *app) confirm(ctx context.Context) error {
	if a.yes {
		return nil
	}
	fmt.Fprint(a.Err, "Go ahead? [y/N] ")
	answered := make(chan string, 1)
	go func() {
		line, _ := bufio.NewReader(a.In).ReadString('\n')
		answered <- line
	}()
	select {
	case <-ctx.Done():
		return ctx.Err()
	case line := <-answered:
		if answer := strings.ToLower(strings.TrimSpace(line)); answer == "y" || answer == "yes" {
			return nil
		}
		if line == "" {
			fmt.Fprintln(a.Err)
		}
		return refusef("nothing was changed; answer y, or pass --yes")
	}
}

func isTerminal(w io.Writer) bool {
	file, ok := w.(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}

// meter shows the progress of long work on standard error: one line that
// rewrites itself on a terminal, and a line every few seconds elsewhere.
type meter struct {
	out   io.Writer
	live  bool
	next  time.Time
	shown bool
}

func (a *app) meter() *meter {
	return &meter{out: a.Err, live: isTerminal(a.Err), next: time.Now().Add(time.Second)}
}

// show asks for the line only when one is due.
func (m *meter) show(line func() string) {
	now := time.Now()
	if now.Before(m.next) {
		return
	}
	if m.shown = true; m.live {
		m.next = now.Add(200 * time.Millisecond)
		fmt.Fprintf(m.out, "\r\x1b[K%s", line())
	} else {
		m.next = now.Add(5 * time.Second)
		fmt.Fprintln(m.out, line())
	}
}

func (m *meter) clear() {
	if m.live && m.shown {
		fmt.Fprint(m.out, "\r\x1b[K")
	}
}
