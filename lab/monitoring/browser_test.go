// Package monitoring tests the status page in Chromium, and the alert rules and
// the dashboard in Prometheus. It needs chromium, prometheus and promtool on the
// PATH; without one, its tests skip unless CI=true.
package monitoring

import (
	"context"
	"flag"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"

	"github.com/pawl/pawl/internal/testkit/testenv"
	"github.com/pawl/pawl/pawladmin"
)

var screenshots = flag.String("screenshots", "", "save pictures of the status page in this `folder`")

func program(t *testing.T, name string) string {
	t.Helper()
	path, err := exec.LookPath(name)
	if err != nil && os.Getenv("CI") == "true" {
		t.Fatal(err)
	} else if err != nil {
		t.Skip(err)
	}
	return path
}

// mountPath has no slash at its end, which is the harder case for the page's links.
const mountPath = "/ops/pawl"

func serve(t *testing.T, consumer pawladmin.Source) *httptest.Server {
	server := httptest.NewServer(http.StripPrefix(mountPath, pawladmin.Handler(consumer)))
	t.Cleanup(server.Close)
	return server
}

// page is a tab that is loaded once, so whatever changes in it has updated itself.
type page struct {
	t   *testing.T
	ctx context.Context
}

func open(t *testing.T, server *httptest.Server) page {
	t.Helper()
	options := append(chromedp.DefaultExecAllocatorOptions[:], chromedp.ExecPath(program(t, "chromium")),
		chromedp.DisableGPU, chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true),
		chromedp.Flag("no-sandbox", os.Geteuid() == 0), chromedp.WSURLReadTimeout(90*time.Second))
	ctx, stopBrowser := chromedp.NewExecAllocator(context.Background(), options...)
	t.Cleanup(stopBrowser)
	ctx, closeTab := chromedp.NewContext(ctx)
	t.Cleanup(closeTab)
	p := page{t, ctx}
	p.do(chromedp.EmulateViewport(1200, 800), chromedp.Navigate(server.URL+mountPath))
	return p
}

func (p page) do(steps ...chromedp.Action[chromedp.Void]) {
	p.t.Helper()
	if err := chromedp.Do(p.ctx, steps...); err != nil {
		p.t.Fatal(err)
	}
}

func (p page) evaluate(script string) string {
	p.t.Helper()
	result, err := chromedp.Run(p.ctx, chromedp.Evaluate[string]("String("+script+")"))
	if err != nil {
		p.t.Fatal(err)
	}
	return result
}

// awaitText waits until the elements that match selector show all of the texts.
func (p page) awaitText(selector string, texts ...string) {
	p.t.Helper()
	var shown string
	defer func() {
		if p.t.Failed() {
			p.t.Logf("%s shows %q on the page:\n%s", selector, shown, p.evaluate("document.body.innerText"))
		}
	}()
	testenv.Eventually(p.t, fmt.Sprintf("%q in %s", texts, selector), func() bool {
		shown = p.evaluate(fmt.Sprintf("[...document.querySelectorAll(%q)].map(e => e.innerText).join(' ')", selector))
		return containsAll(shown, texts)
	})
}

func containsAll(text string, parts []string) bool {
	for _, part := range parts {
		if !strings.Contains(text, part) {
			return false
		}
	}
	return true
}

func (p page) screenshot(name string) {
	p.t.Helper()
	if *screenshots == "" {
		return
	}
	picture, err := chromedp.Run(p.ctx, chromedp.FullScreenshot(100))
	if err == nil {
		err = os.WriteFile(filepath.Join(*screenshots, name+".png"), picture, 0o644)
	}
	if err != nil {
		p.t.Fatal(err)
	}
}
