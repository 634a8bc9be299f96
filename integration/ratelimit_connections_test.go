package integration

import (
	"io"
	"net/http"
	"testing"

	ct "github.com/caddyguard/caddy-guard/internal/caddytest"
)

func limitConnections(options, wrappersBefore, sites string) string {
	return guardedServer("rate_limit sockets {\nunit connections\n"+options+"\n}", wrappersBefore+"\nguard {\nrate_limit sockets\n}\ntls", sites)
}

func TestRateLimitCapsOpenConnections(t *testing.T) {
	t.Parallel()
	c := ct.Start(t, limitConnections("concurrent 2", "", ":$PORT {\nreverse_proxy "+startLimitBackend(t).address+"\n}"))
	slow := limitSend(t, c, "127.0.0.1", "GET / HTTP/1.1\r\nHost: a\r\n")
	socket := limitWebSocket(t, c, "/")
	limitAwaitInFlight(t, c, "sockets", 2)
	if limitStatus(limitSend(t, c, "127.0.0.1", limitRequest("/"))) != 0 {
		t.Error("a third connection was served")
	}
	c.Want(200, "/", ct.Via("127.0.0.2"))
	if _, err := io.WriteString(slow, "\r\n"); err != nil || limitStatus(slow) != 200 {
		t.Errorf("the slow connection was not served (error: %v)", err)
	}
	slow.Close()
	socket.Close()
	limitAwaitInFlight(t, c, "sockets", 0)
	c.Want(200, "/")
	c.WantDecisions(1, "scope=listener", "result=blocked")
}

func TestRateLimitFreesAConnectionThatAnErrorRouteUpgraded(t *testing.T) {
	t.Parallel()
	c := ct.Start(t, limitConnections("concurrent 1", "",
		":$PORT {\nerror 404\nhandle_errors {\nreverse_proxy "+startLimitBackend(t).address+"\n}\n}"))
	socket := limitWebSocket(t, c, "/")
	c.WantMetric(1, limitInFlightMetric)
	socket.Close()
	limitAwaitInFlight(t, c, "sockets", 0)
}

func TestRateLimitCountsConnectionsAndNotTheirRequests(t *testing.T) {
	t.Parallel()
	c := ct.Start(t, limitConnections("rate 2/h\nconcurrent 5\nexempt 127.0.0.9", "", "https://localhost:$PORT {\nrespond ok\n}"))
	const target = "https://127.0.0.1:$PORT/"
	host := ct.Header("Host", "localhost")
	ct.Eventually(t, "the certificate", func() bool {
		_, err := c.Try(target, host, ct.Using(httpVersions(t, "127.0.0.9")["HTTP/1.1"]))
		return err == nil
	})
	versions := httpVersions(t, "127.0.0.2")
	for _, version := range []string{"HTTP/1.1", "HTTP/2.0"} {
		c.WantEach([]int{200, 200, 200, 200}, target, host, ct.Using(versions[version]))
	}
	c.WantMetric(2, limitInFlightMetric)
	for _, version := range []string{"HTTP/1.1", "HTTP/2.0"} {
		versions[version].(*http.Transport).CloseIdleConnections()
	}
	limitAwaitInFlight(t, c, "sockets", 0)
	if _, err := c.Try(target, host, ct.Using(versions["HTTP/1.1"])); err == nil {
		t.Error("a third connection was served")
	}
}

func TestRateLimitCountsConnectionsByTheirProxyHeader(t *testing.T) {
	t.Parallel()
	c := ct.Start(t, limitConnections("concurrent 1", "proxy_protocol {\nallow 127.0.0.1/32\n}", ":$PORT {\nrespond ok\n}"))
	// A peer that has yet to send its header holds up nobody.
	limitSend(t, c, "127.0.0.1", "")
	for i, tc := range []struct {
		client string
		served bool
	}{{"192.0.2.1", true}, {"192.0.2.1", false}, {"192.0.2.2", true}} {
		conn := limitSend(t, c, "127.0.0.1", "PROXY TCP4 "+tc.client+" 127.0.0.1 1000 80\r\n"+limitRequest("/"))
		if served := limitStatus(conn) == 200; served != tc.served {
			t.Errorf("connection %d: served = %t", i+1, served)
		}
	}
}
