package integration

import (
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	ct "github.com/caddyguard/caddy-guard/internal/caddytest"
)

// startLimitExample runs an example as it is, with addresses from the environment.
func startLimitExample(t *testing.T, name string, env ...string) (*ct.Caddy, *limitBackend) {
	t.Helper()
	c, backend := ct.New(t), startLimitBackend(t)
	c.Env = append(env, c.WithPorts("SITE=:$PORT"), "UPSTREAM="+backend.address)
	_, config, _ := strings.Cut(readProjectFile(t, "examples/"+name+"/Caddyfile"), "\n{")
	return c.Start("{" + config), backend
}

func TestMultiTenantExample(t *testing.T) {
	t.Parallel()
	auth := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		identity := strings.Fields(r.Header.Get("Authorization"))
		if len(identity) == 0 {
			w.WriteHeader(http.StatusUnauthorized)
		}
		for i, value := range identity {
			w.Header().Set([]string{"X-Tenant-Id", "X-User-Id", "X-Plan"}[i], value)
		}
	}))
	t.Cleanup(auth.Close)
	c, _ := startLimitExample(t, "multi-tenant-api", "AUTH="+auth.Listener.Addr().String())
	forged := ct.Header("X-Plan", "enterprise")

	for _, path := range []string{"/health", "/webhooks/payment"} {
		limitWantHeader(t, c.Want(200, path, forged), "Seen-Plan")
	}
	c.WantDecisions(0)
	c.Want(401, "/webhooks/../orders")
	c.WantDecisions(1, "policy=address")
	c.WantDecisions(0, "policy=user")
	c.Want(401, "/webhooks/..;/orders")
	c.Want(401, "/orders/%2e%2e/health")

	for identity, policies := range map[string][]string{
		"acme ann":           {`"user";q=120;w=60`, `"tenant";q=300;w=60`},
		"mid ann pro":        {`"user";q=600;w=60`, `"tenant";q=6000;w=60`},
		"big ann enterprise": nil,
	} {
		limitWantHeader(t, c.Want(200, "/orders", ct.Header("Authorization", identity), forged), "RateLimit-Policy", policies...)
	}
	for sent := 1; c.Get("/orders", ct.Header("Authorization", "acme ann"), forged).Status == 200; sent++ {
		if sent > 250 {
			t.Fatal("the user's limit was never reached")
		}
	}
	c.WantDecisions(1, "policy=user", "result=blocked")
	c.Want(200, "/orders", ct.Header("Authorization", "acme bob"))

	const usage = `{"limit":"300","remaining":"299","reset":`
	c.Want(200, "/orders", ct.Header("Authorization", "new ann"))
	for range 2 {
		if got := c.Want(200, "/usage", ct.Header("Authorization", "new ann"), ct.Header("X-Rate", "unlimited")).Body; !strings.HasPrefix(got, usage) {
			t.Errorf("the usage is %s", got)
		}
	}
}

func TestHardenedEdgeExample(t *testing.T) {
	t.Parallel()
	c, _ := startLimitExample(t, "hardened-edge")
	visitor := ct.Via("127.0.0.2")
	var slow []net.Conn
	for range 80 {
		slow = append(slow, limitSend(t, c, "127.0.0.3", "GET / HTTP/1.1\r\n"))
	}
	limitWantHeader(t, c.Want(200, "/", visitor), "Cache-Control", "private, no-cache")
	if held := c.Metric(limitInFlightMetric, "policy=connections"); held > 64+1 {
		t.Errorf("%v connections are open", held)
	}
	limitWantHeader(t, c.Want(200, "/assets/app.js", visitor), "Cache-Control", "public, max-age=31536000, immutable")
	limitWantHeader(t, c.Want(404, "/assets/gone.js?status=404", visitor), "Cache-Control", "private, no-cache")
	c.Want(431, "/", visitor, ct.Header("Padding", strings.Repeat("x", 24<<10)))
	// Caddy goes by the declared length. Sending the body could earn a reset instead.
	upload := limitSend(t, c, "127.0.0.2", "POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 1048577\r\n\r\n")
	if status := limitStatus(upload); status != 413 {
		t.Errorf("an upload past the cap got %d", status)
	}
	upload.Close()

	// The header timeout ends the slow connections that the cap let in.
	if _, err := io.ReadAll(slow[0]); err != nil {
		t.Errorf("a slow connection was not closed: %v", err)
	}
	limitAwaitInFlight(t, c, "connections", 0)
}
