package integration

import (
	"bufio"
	"compress/gzip"
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	ct "github.com/caddyguard/caddy-guard/internal/caddytest"
)

// modelAnswers each report 300 tokens, of which a first event reports 100 at most.
var modelAnswers = map[string][]string{
	"/openai/whole": {`{"choices":[{"message":{"content":"\"usage\":{\"total_tokens\":1}"}}],`, `"usage":{"total_tokens":300}}`},
	"/openai/chat": {"data: {\"choices\":[{\"delta\":{\"content\":\"Hi\"}}],\"usage\":null}\n\n",
		"data: {\"choices\":[],\"usage\":{\"total_tokens\":300}}\n\ndata: [DONE]\n\n"},
	"/openai/responses": {"event: response.created\ndata: {\"response\":{\"usage\":null}}\n\n",
		"event: response.completed\ndata: {\"response\":{\"usage\":{\"total_tokens\":300}}}\n\n"},
	"/anthropic/messages": {"event: message_start\ndata: {\"message\":{\"usage\":{\"input_tokens\":100,\"output_tokens\":1}}}\n\n",
		"event: message_delta\ndata: {\"usage\":{\"output_tokens\":200}}\n\nevent: message_stop\ndata: {}\n\n"},
	"/gemini/stream": {"data: {\"usageMetadata\":{\"totalTokenCount\":100}}\r\n\r\n", "data: {\"usageMetadata\":{\"totalTokenCount\":300}}\r\n\r\n"},
}

// serveModel answers in two parts, with gzip if that is asked for. With the query
// stop=<n> it sends n parts, and then waits for the client to leave.
func serveModel(w http.ResponseWriter, r *http.Request) {
	parts, accepted := modelAnswers[r.URL.Path], r.Header.Get("Accept-Encoding")
	switch {
	case r.URL.Path == "/verify":
		w.Header().Set("X-Customer-Id", r.Header.Get("Authorization"))
		return
	case parts == nil || strings.Contains(accepted, "br"):
		w.WriteHeader(http.StatusBadRequest)
		return
	case !strings.HasPrefix(parts[0], "{"):
		w.Header().Set("Content-Type", "text/event-stream")
	}
	var out io.Writer = w
	if strings.Contains(accepted, "gzip") {
		w.Header().Set("Content-Encoding", "gzip")
		compressed := gzip.NewWriter(w)
		defer compressed.Close()
		out = compressed
	}
	for i, part := range parts {
		_, _ = io.WriteString(out, part)
		if compressed, ok := out.(*gzip.Writer); ok {
			compressed.Flush()
		}
		if w.(http.Flusher).Flush(); r.URL.Query().Get("stop") == fmt.Sprint(i+1) {
			<-r.Context().Done()
			return
		}
	}
}

func TestAIBudgetExample(t *testing.T) {
	t.Parallel()
	model := httptest.NewServer(http.HandlerFunc(serveModel))
	t.Cleanup(model.Close)
	c, address := ct.New(t), model.Listener.Addr().String()
	c.Env = []string{c.WithPorts("SITE=:$PORT"), "UPSTREAM=" + address, "AUTH=" + address}
	_, config, _ := strings.Cut(readProjectFile(t, "examples/ai-budget/Caddyfile"), "\n{")
	c.Start("{" + config)
	c.ExpectError("aborting with incomplete response")
	// A call that fails costs nothing, and shows what is left.
	wantPaid := func(customer string, want int) {
		t.Helper()
		got := c.Want(400, "/unknown", ct.Header("Authorization", customer)).Header.Get("RateLimit")
		if !strings.Contains(got, fmt.Sprintf("r=%d;", 1_000_000-want)) {
			t.Errorf("%s has %s; want %d paid", customer, got, want)
		}
	}
	// hangUp leaves once it has read these events, which must therefore arrive at once.
	hangUp := func(customer, path string, events int) {
		ctx, cancel := context.WithTimeout(t.Context(), ct.Patience)
		defer cancel()
		r, _ := http.NewRequestWithContext(ctx, http.MethodGet, fmt.Sprintf("http://%s%s?stop=%d", c.Address("PORT"), path, events), nil)
		r.Header.Set("Authorization", customer)
		response, err := http.DefaultClient.Do(r)
		if err != nil {
			t.Fatal(err)
		}
		defer response.Body.Close()
		if _, err := bufio.NewReader(response.Body).Discard(len(strings.Join(modelAnswers[path][:events], ""))); err != nil {
			t.Fatalf("%s: %v", path, err)
		}
		cancel()
		limitAwaitInFlight(t, c, "tokens", 0)
	}
	for path, parts := range modelAnswers {
		// Go's client asks for gzip and decodes it, unless the header is set.
		for _, options := range [][]ct.Option{nil, {ct.Header("Accept-Encoding", "br")}} {
			if got := c.Want(200, path, append(options, ct.Header("Authorization", path))...).Body; got != strings.Join(parts, "") {
				t.Errorf("%s answered %q", path, got)
			}
		}
		wantPaid(path, 600)
		hangUp("early"+path, path, 1)
		wantPaid("early"+path, 64_000)
	}
	for _, path := range []string{"/openai/chat", "/openai/responses", "/anthropic/messages"} {
		hangUp("late"+path, path, 2)
		wantPaid("late"+path, 300)
	}
	c.WantMetric(13*300, "caddy_guard_rate_limit_cost_total", "basis=reported")
	c.WantMetric(5*64_000, "caddy_guard_rate_limit_cost_total", "basis=estimate")
}

func TestEstimatesAreReservedAndSettled(t *testing.T) {
	t.Parallel()
	backend := startLimitBackend(t)
	c := ct.Start(t, backend.site("", limitOn("parallel", "100/h", "cost response_json:n", "estimate 20")+
		limitOn("header", "1000/h", "cost response_header:X-RateLimit-Limit", "estimate 20", "policy_headers ietf")))
	statuses := limitBurst(t, c, 30, "/parallel?hold")
	limitWantStatuses(t, statuses, 25, 429)
	backend.finish()
	limitWantStatuses(t, statuses, 5, 200)
	c.Want(429, "/parallel")
	c.WantLogs(1, "reported no cost")

	for _, left := range []string{"r=223;", "r=0;"} {
		if got := c.Want(200, "/header?own").Header.Get("RateLimit"); !strings.Contains(got, left) {
			t.Errorf("RateLimit is %s, want %s", got, left)
		}
	}
	c.Want(429, "/header")

	for options, want := range map[string]string{
		"estimate 5": "stands in", "cost json:n": "response_json", "cost response_json:a..b": "dotted path",
		"cost response_json:n\nestimate 101": "whole quota", "cost 2\nestimate 2": "fixed cost", "cost response_json:n\ncount_status 404": "after",
	} {
		c.WantLoadError(ct.Site("", limitOn("x", "100/h", options)), want)
	}
}

// BenchmarkStreamedEvent sends events through Caddy one at a time, by turns on a
// route that reads their cost and on one that does not. It reports the median delays.
func BenchmarkStreamedEvent(b *testing.B) {
	event := modelAnswers["/openai/chat"][0]
	due := map[string]chan struct{}{"/read": make(chan struct{}), "/unread": make(chan struct{})}
	model := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "text/event-stream")
		for more := true; more; _, more = <-due[r.URL.Path] {
			_, _ = io.WriteString(w, event)
			w.(http.Flusher).Flush()
		}
	}))
	defer model.Close()
	c := ct.Start(b, fmt.Sprintf(":$PORT {\n%sreverse_proxy %s\n}", limitOn("read", "9/h", "cost response_json:usage.total_tokens"), model.Listener.Addr()))
	bodies, delays, buffer := map[string]io.Reader{}, map[string][]time.Duration{}, make([]byte, len(event))
	for path := range due {
		response, err := http.Get("http://" + c.Address("PORT") + path)
		if err != nil {
			b.Fatal(err)
		}
		defer response.Body.Close()
		defer close(due[path])
		bodies[path] = response.Body
		_, _ = io.ReadFull(response.Body, buffer)
	}
	for b.Loop() {
		for path, body := range bodies {
			began := time.Now()
			due[path] <- struct{}{}
			if _, err := io.ReadFull(body, buffer); err != nil {
				b.Fatal(err)
			}
			delays[path] = append(delays[path], time.Since(began))
		}
	}
	for path, all := range delays {
		slices.Sort(all)
		b.ReportMetric(float64(all[len(all)/2]), "ns-"+path[1:])
	}
}
