// Package docs checks that the manual's code compiles, and that what it names exists.
package docs

import (
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

const (
	root   = "../../.."
	module = "github.com/pawl/pawl"
)

// packages are those that a snippet may use, since it has no imports.
var packages = strings.Fields(`bytes context database/sql encoding/json errors fmt io log log/slog net net/http os os/signal
	strconv strings sync syscall testing time crypto/tls crypto/x509
	github.com/jackc/pgx/v5 github.com/jackc/pgx/v5/pgxpool
	github.com/twmb/franz-go/pkg/kgo github.com/twmb/franz-go/pkg/sasl/plain github.com/twmb/franz-go/pkg/sasl/scram
	github.com/prometheus/client_golang/prometheus go.opentelemetry.io/otel go.opentelemetry.io/otel/trace`)

var ownPackages = strings.Fields(". pgxstore mysqlstore sqlitestore pawladmin pawlotel pawltest status")

// read returns the text of each file with the suffix, by its path from the root.
func read(t *testing.T, suffix string) map[string]string {
	t.Helper()
	files := map[string]string{}
	err := fs.WalkDir(os.DirFS(root), ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() && slices.Contains([]string{".git", "dist", "target"}, entry.Name()) {
			return fs.SkipDir
		}
		if err != nil || !strings.HasSuffix(name, suffix) {
			return err
		}
		text, err := os.ReadFile(filepath.Join(root, name))
		files[name] = strings.ReplaceAll(string(text), "\r\n", "\n")
		return err
	})
	if err != nil || len(files) == 0 {
		t.Fatalf("reading *%s: %d files, %v", suffix, len(files), err)
	}
	return files
}

var (
	snippet = regexp.MustCompile("(?ms)^```go\n(.*?)^```")
	notCode = regexp.MustCompile("//.*|\"[^\"\n]*\"|`[^`]*`")
)

func withImports(code string) string {
	all := slices.Clone(packages)
	for _, own := range ownPackages {
		all = append(all, path.Join(module, own))
	}
	source, bare := "package page\n", notCode.ReplaceAllString(code, "")
	for _, imported := range all {
		name := path.Base(strings.TrimSuffix(imported, "/v5"))
		if regexp.MustCompile(`(^|[^\w.])` + name + `\.[A-Z]`).MatchString(bare) {
			source += `import "` + imported + "\"\n"
		}
	}
	return source + code
}

func TestGoSnippetsCompile(t *testing.T) {
	// The folder is in the module, for its dependencies; ./... skips its name.
	dir, err := os.MkdirTemp(".", "_pages")
	if err != nil {
		t.Fatal(err)
	}
	defer os.RemoveAll(dir)
	args := []string{"build"}
	for name, text := range read(t, ".md") {
		code := ""
		for _, match := range snippet.FindAllStringSubmatch(text, -1) {
			code += match[1]
		}
		if code == "" {
			continue
		}
		page := filepath.Join(dir, strings.TrimSuffix(name, ".md"))
		if err := os.MkdirAll(page, 0o755); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(filepath.Join(page, "page.go"), []byte(withImports(code)), 0o644); err != nil {
			t.Fatal(err)
		}
		args = append(args, "./"+filepath.ToSlash(page))
	}
	if len(args) < 3 {
		t.Fatal("found snippets in fewer than two pages")
	}
	if out, err := exec.CommandContext(t.Context(), "go", args...).CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
}

var (
	link       = regexp.MustCompile(`\]\(([^)#:]*)(?:#([^)]+))?\)`)
	heading    = regexp.MustCompile(`(?m)^#+ (.*)`)
	notInSlugs = regexp.MustCompile(`[^\w -]`)
	codeSpan   = regexp.MustCompile("(?s)```.*?```|`[^`\n]*`")
)

func TestLinksLeadSomewhere(t *testing.T) {
	pages := read(t, ".md")
	for name, text := range pages {
		for _, match := range link.FindAllStringSubmatch(codeSpan.ReplaceAllString(text, ""), -1) {
			target := name
			if match[1] != "" {
				target = path.Join(path.Dir(name), match[1])
			}
			_, err := os.Stat(filepath.Join(root, target))
			found := match[2] == "" || slices.ContainsFunc(heading.FindAllStringSubmatch(pages[target], -1), func(h []string) bool {
				return strings.ReplaceAll(notInSlugs.ReplaceAllString(strings.ToLower(h[1]), ""), " ", "-") == match[2]
			})
			if err != nil || !found {
				t.Errorf("%s links to %s#%s, which does not exist", name, target, match[2])
			}
		}
	}
}

func TestNamedTestsExist(t *testing.T) {
	code := strings.Join(slices.Collect(maps.Values(read(t, "_test.go"))), "\n")
	named := regexp.MustCompile("`((?:Test|Fuzz)[A-Z]\\w+)`")
	for name, text := range read(t, ".md") {
		for _, match := range named.FindAllStringSubmatch(text, -1) {
			if !strings.Contains(code, "func "+match[1]+"(") {
				t.Errorf("%s names %s, which does not exist", name, match[1])
			}
		}
	}
}
