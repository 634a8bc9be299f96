package integration

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/caddyguard/caddy-guard/engine/api"
	ct "github.com/caddyguard/caddy-guard/internal/caddytest"
)

// publisher serves lists on loopback, and remembers what it was asked.
type publisher struct {
	*httptest.Server
	mu       sync.Mutex
	handlers map[string]http.HandlerFunc
	requests []*http.Request
}

func newPublisher(t *testing.T) *publisher {
	p := &publisher{handlers: map[string]http.HandlerFunc{}}
	p.Server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		p.mu.Lock()
		handle := p.handlers[r.URL.Path]
		p.requests = append(p.requests, r)
		p.mu.Unlock()
		if handle == nil {
			handle = http.NotFound
		}
		handle(w, r)
	}))
	t.Cleanup(p.Close)
	return p
}

// handle returns the URL of the path.
func (p *publisher) handle(path string, handler http.HandlerFunc) string {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.handlers[path] = handler
	return p.URL + path
}

func (p *publisher) publish(path, content string) string { return p.handle(path, serving(content)) }

func serving(content string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("ETag", fmt.Sprintf(`"%x"`, sha256.Sum256([]byte(content))))
		http.ServeContent(w, r, "", time.Time{}, strings.NewReader(content))
	}
}

func (p *publisher) requestsFor(path string) []*http.Request {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(p.requests), func(r *http.Request) bool { return r.URL.Path != path })
}

func (p *publisher) wantRequests(t *testing.T, path string, want int) {
	t.Helper()
	if got := len(p.requestsFor(path)); got != want {
		t.Errorf("%s was asked for %d times, want %d", path, got, want)
	}
}

var (
	fetchingLine = regexp.MustCompile(`(?m)^.*(_url|mmdb|file) .*$`)
	outsideURL   = regexp.MustCompile(`https://(\S+@)?`)
)

// standIn points every URL that a config fetches at this publisher, where
// https://host/path becomes /host/path. Keys and queries stay.
func (p *publisher) standIn(config string) string {
	return fetchingLine.ReplaceAllStringFunc(config, func(line string) string {
		return outsideURL.ReplaceAllString(line, "http://${1}"+p.Listener.Addr().String()+"/")
	})
}

func sourceStatus(t *testing.T, c *ct.Caddy, path string) (file api.FileStatus, conditions map[string]api.Condition) {
	t.Helper()
	var status api.Status
	if err := json.Unmarshal([]byte(c.Admin("/guard/status").Body), &status); err != nil {
		t.Fatal(err)
	}
	conditions = map[string]api.Condition{}
	for _, p := range status.Policies {
		conditions[p.Name] = p.Condition
	}
	i := slices.IndexFunc(status.Files, func(f api.FileStatus) bool { return strings.HasSuffix(f.Path, path) })
	if i < 0 {
		t.Fatalf("status has no %s: %+v", path, status.Files)
	}
	return status.Files[i], conditions
}

// refreshNow returns the results in the order of the config, as "updated failed".
func refreshNow(t *testing.T, c *ct.Caddy, policy string) string {
	t.Helper()
	var result api.RefreshResult
	answer := c.Admin("/guard/refresh", ct.Post("application/json", fmt.Sprintf(`{"policy": %q}`, policy)))
	if err := json.Unmarshal([]byte(answer.Body), &result); err != nil || answer.Status != http.StatusOK {
		t.Fatalf("refresh: %d %s", answer.Status, answer.Body)
	}
	var results []string
	for _, source := range result.Sources {
		results = append(results, source.Result)
	}
	return strings.Join(results, " ")
}

func wantRefresh(t *testing.T, c *ct.Caddy, policy, want string) {
	t.Helper()
	if got := refreshNow(t, c, policy); got != want {
		t.Errorf("refresh %s: %s, want %s", policy, got, want)
	}
}
