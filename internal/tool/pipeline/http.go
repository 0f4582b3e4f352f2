package pipeline

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"regexp"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/pawl/pawl"
)

const (
	// Reading this much of an answer lets its connection be used again.
	maxAnswerBytes = 64 << 10
	// maxRetryAfter keeps one wrong header from parking a key for days.
	maxRetryAfter = time.Hour
	// A longer key is left out, since a server would refuse the whole request.
	maxKeyBytes = 1024
)

// Endpoint is where a topic's records are sent.
type Endpoint struct {
	url, method    string
	headers        http.Header
	connectTimeout time.Duration
	client         *http.Client
}

var headerName = regexp.MustCompile("^[\\w!#$%&'*+.^`|~-]+$")

// endpoint reads a URL, or a mapping that has one.
func (r *reader) endpoint(n *yaml.Node) *Endpoint {
	e := &Endpoint{method: http.MethodPost, headers: http.Header{"Content-Type": {"application/json"}, "User-Agent": {"pawl"}}, connectTimeout: 3 * time.Second}
	readURL := func(n *yaml.Node) {
		e.url = strings.TrimSpace(r.text(n))
		u, err := url.Parse(e.url)
		if (err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Hostname() == "") && !r.failedAt(n) {
			r.fail(n, "the URL must start with http:// or https:// and a host")
		}
	}
	if n.Kind == yaml.ScalarNode {
		readURL(n)
		return e
	}
	seen := r.mapping(n, keys{
		"url":             readURL,
		"method":          func(n *yaml.Node) { e.method = strings.ToUpper(r.choice(n, "post", "put", "patch")) },
		"connect_timeout": r.duration(&e.connectTimeout, time.Millisecond),
		"headers": func(n *yaml.Node) {
			r.entries(n, func(name, value *yaml.Node) {
				// A secret that is read from a file often ends in a newline.
				text := strings.TrimSpace(r.text(value))
				if !headerName.MatchString(name.Value) {
					r.fail(name, "%.60q is not a header's name", keyName(name))
				}
				r.require(name, !strings.EqualFold(name.Value, "Idempotency-Key"), "pawl sets Idempotency-Key itself")
				r.require(value, !strings.ContainsFunc(text, func(c rune) bool { return c < ' ' || c == 0x7f }), "a header cannot hold a line break or a control character")
				e.headers.Set(name.Value, text)
			})
		},
	})
	r.require(n, seen == nil || seen["url"], "url is missing")
	return e
}

func (e *Endpoint) connect(workers int) {
	transport := http.DefaultTransport.(*http.Transport).Clone()
	transport.DialContext = (&net.Dialer{Timeout: e.connectTimeout}).DialContext
	transport.TLSHandshakeTimeout = e.connectTimeout
	transport.MaxIdleConns, transport.MaxIdleConnsPerHost = 0, cmp.Or(workers, 64)
	// A redirect would turn the POST into a GET, whose 200 would lose the record.
	e.client = &http.Client{Transport: transport, CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
}

func (e *Endpoint) send(ctx context.Context, m message) error {
	var connected atomic.Bool
	ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{GotConn: func(httptrace.GotConnInfo) { connected.Store(true) }})
	request, err := http.NewRequestWithContext(ctx, e.method, e.url, bytes.NewReader(m.Raw))
	if err != nil {
		return pawl.Unavailable(errors.New("the endpoint's URL is malformed"))
	}
	h := e.headers.Clone()
	request.Header, request.Host = h, cmp.Or(h.Get("Host"), request.Host)
	h.Set("Idempotency-Key", m.IdempotencyKey())
	h.Set("Pawl-Topic", m.Topic)
	h.Set("Pawl-Partition", strconv.Itoa(int(m.Partition)))
	h.Set("Pawl-Offset", strconv.FormatInt(m.Offset, 10))
	h.Set("Pawl-Attempt", strconv.Itoa(m.Attempt))
	if m.Key != nil && len(m.Key) <= maxKeyBytes {
		h.Set("Pawl-Key", strings.ReplaceAll(url.QueryEscape(string(m.Key)), "+", "%20"))
	}
	if m.Tombstone() {
		h.Set("Pawl-Tombstone", "true")
	}
	for _, header := range traceContext(m.Record) {
		h.Set(header.Key, string(header.Value))
	}

	response, err := e.client.Do(request)
	if failed, ok := errors.AsType[*url.Error](err); ok {
		// The outer error quotes the URL, which may hold a secret.
		err = fmt.Errorf("calling the endpoint: %w", failed.Err)
	}
	if err != nil && (ctx.Err() == nil || !connected.Load()) {
		// No answer says nothing about the record: a wrong host, a bad
		// certificate, a connection reset, a time limit that ends before connecting does.
		return pawl.Unavailable(err)
	}
	if err != nil {
		return err
	}
	defer response.Body.Close()
	// The status is the outcome, whatever becomes of the body.
	body, _ := io.ReadAll(io.LimitReader(response.Body, maxAnswerBytes))
	return outcome(response, body)
}

// wantsTLS matches what Go, nginx, Apache and Tomcat answer to http:// on a port for https://.
var wantsTLS = regexp.MustCompile(`HTTP request to an HTTPS server|HTTP request was sent to HTTPS port|plain HTTP to an SSL-enabled|host and port requires TLS`)

// outcome leaves the body out of its error, since it may quote the record.
func outcome(response *http.Response, body []byte) error {
	code := response.StatusCode
	if code/100 == 2 {
		return nil
	}
	err := fmt.Errorf("the endpoint answered %d %s", code, http.StatusText(code))
	if wait, given := retryAfter(response.Header.Get("Retry-After")); given && (code == 408 || code == 409 || code == 429 || code >= 500) {
		return pawl.RetryAfter(wait, err)
	}
	switch {
	case code == 400 && response.TLS == nil && wantsTLS.Match(body):
		return pawl.Unavailable(fmt.Errorf("%w, and seems to want https://", err))
	case code == 400 && response.Header.Get("WWW-Authenticate") != "":
		return pawl.Unavailable(fmt.Errorf("%w, about the credentials", err))
	case code == 400, code == 412, code == 413, code == 422:
		return pawl.Permanent(err)
	case code == 408, code == 409, code == 500:
		// 409 is also the answer while an earlier call with this idempotency key still runs.
		return err
	}
	// The rest is about the URL, the credentials or the service: 3xx, 401, 403,
	// 404, 429, 502 to 504 and so on.
	return pawl.Unavailable(err)
}

func retryAfter(header string) (time.Duration, bool) {
	var wait time.Duration
	if seconds, err := strconv.ParseUint(header, 10, 32); err == nil || errors.Is(err, strconv.ErrRange) {
		wait = time.Duration(seconds) * time.Second
	} else if at, err := http.ParseTime(header); err == nil {
		wait = time.Until(at)
	} else {
		return 0, false
	}
	return min(max(wait, 100*time.Millisecond), maxRetryAfter), true
}
