package load

import (
	"encoding/json"
	"maps"
	"net/http"
	"net/http/httptest"
	"runtime"
	"testing"
	"time"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	ct "github.com/caddyguard/caddy-guard/internal/caddytest"
)

// chainCase sends requests straight into a server, from each client in turn.
type chainCase struct {
	name    string
	server  http.Handler
	header  http.Header
	clients []string
	status  int
	sent    int
}

const chainTurn = 2000 // requests

func (c *chainCase) String() string { return c.name }

func (c *chainCase) takeTurn(b *testing.B, _, _ bool) tally {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	start := time.Now()
	c.send(b, chainTurn)
	took := time.Since(start)
	runtime.ReadMemStats(&after)
	return tally{requests: chainTurn, took: took, allocations: after.Mallocs - before.Mallocs}
}

// BenchmarkChain measures Caddy's whole handler chain with no socket and no HTTP
// parsing, which is the least that a request can cost. The noop case has three
// handlers that do nothing: what Caddy charges for any three.
func BenchmarkChain(b *testing.B) {
	w, c := benchWorld(b), ct.New(b)
	w.writeFiles(c)
	servers := provision(b, c, `{
	storage file_system $DIR/storage
	log {
		output discard
	}`+guardedSites+`
:$PORT_NOOP {
	vars
	vars
	vars
	respond ok
}`)
	roomy, spent := servers[c.Address("PORT_ROOMY")], servers[c.Address("PORT_SPENT")]
	for _, server := range []http.Handler{roomy, spent} {
		filling := chainCase{server: server, clients: w.unlisted, status: http.StatusOK}
		filling.send(b, benchClients)
	}
	interleave(b, 50, []*chainCase{
		{name: "impl=bare", server: servers[c.Address("PORT")], clients: w.unlisted, status: http.StatusOK},
		{name: "impl=noop", server: servers[c.Address("PORT_NOOP")], clients: w.unlisted, status: http.StatusOK},
		{name: "impl=allow", server: roomy, clients: w.unlisted, status: http.StatusOK},
		{name: "impl=list", server: roomy, clients: w.listed, status: http.StatusForbidden},
		{name: "impl=limit", server: spent, clients: w.unlisted, status: http.StatusTooManyRequests},
	})
}

// BenchmarkIdleLoadShed measures a load_shed whose upstream keeps up, beside one handler that does nothing.
func BenchmarkIdleLoadShed(b *testing.B) {
	c := ct.New(b)
	servers := provision(b, c, ct.Site("", "load_shed")+":$PORT_NOOP {\nvars\nrespond ok\n}\n")
	clients := make([]string, 10_000)
	for i := range clients {
		clients[i] = nthClient(i)
	}
	interleave(b, 50, []*chainCase{
		{name: "impl=noop", server: servers[c.Address("PORT_NOOP")], clients: clients, status: http.StatusOK},
		{name: "impl=load_shed", server: servers[c.Address("PORT")], clients: clients, status: http.StatusOK},
	})
}

func (c *chainCase) send(b *testing.B, requests int) {
	request := httptest.NewRequest(http.MethodGet, "/", nil)
	request.RemoteAddr = "127.0.0.1:50000"
	maps.Copy(request.Header, c.header)
	forwarded := []string{""}
	request.Header["X-Forwarded-For"] = forwarded
	response := &statusRecorder{header: http.Header{}}
	for end := c.sent + requests; c.sent < end; c.sent++ {
		forwarded[0], request.Body, response.status = c.clients[c.sent%len(c.clients)], http.NoBody, 0
		clear(response.header)
		if c.server.ServeHTTP(response, request); response.status != c.status {
			b.Fatalf("%s got status %d, want %d", forwarded[0], response.status, c.status)
		}
	}
}

// provision loads a Caddyfile into this process without listening, and returns
// its servers by address.
func provision(b *testing.B, c *ct.Caddy, caddyfile string) map[string]http.Handler {
	adapted, _, err := caddyconfig.GetAdapter("caddyfile").Adapt([]byte(c.Render(caddyfile)), nil)
	must(b, err)
	var config caddy.Config
	must(b, json.Unmarshal(adapted, &config))
	ctx, err := caddy.ProvisionContext(&config)
	must(b, err)
	guard, err := ctx.App("guard")
	must(b, err)
	b.Cleanup(func() { must(b, guard.(caddy.CleanerUpper).Cleanup()) })
	app, err := ctx.App("http")
	must(b, err)
	servers := map[string]http.Handler{}
	for _, server := range app.(*caddyhttp.App).Servers {
		servers[server.Listen[0]] = server
	}
	return servers
}

// statusRecorder has the methods that Caddy looks for in net/http's writer.
type statusRecorder struct {
	header http.Header
	status int
}

func (r *statusRecorder) Header() http.Header                { return r.header }
func (r *statusRecorder) WriteHeader(status int)             { r.status = status }
func (*statusRecorder) Write(data []byte) (int, error)       { return len(data), nil }
func (*statusRecorder) WriteString(text string) (int, error) { return len(text), nil }
func (*statusRecorder) SetReadDeadline(time.Time) error      { return nil }
func (*statusRecorder) SetWriteDeadline(time.Time) error     { return nil }
