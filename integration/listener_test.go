package integration

import (
	"bufio"
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"testing"

	"github.com/pires/go-proxyproto"
	"github.com/quic-go/quic-go"
	"github.com/quic-go/quic-go/http3"

	ct "github.com/caddyguard/caddy-guard/internal/caddytest"
)

// guardedServer is a Caddyfile whose one server has these listener wrappers.
func guardedServer(definitions, wrappers, sites string) string {
	return fmt.Sprintf(`{
	guard {
		%s
	}
	servers {
		listener_wrappers {
			%s
		}
	}
}
%s`, definitions, wrappers, sites)
}

func TestListenerCoversEveryHostAndIsItsOwnDecision(t *testing.T) {
	t.Parallel()
	c := ct.Start(t, guardedServer(`
		geo_locator default geofeed {
			entry 127.0.0.4,AQ
		}
		rate_limit edge 4/h`, `
		guard {
			rate_limit edge {
				path /ready none
			}
			geo_acl deny AQ
			ip_acl deny 127.0.0.3
			path /live none
		}`, `
http://a.test:$PORT {
	rate_limit edge {
		path /free none
	}
	respond ok
}`))
	site, unmatched := ct.Header("Host", "a.test"), ct.Header("Host", "other.test")
	c.Want(403, "/", unmatched, ct.Via("127.0.0.3"))
	c.Want(403, "/ready", site, ct.Via("127.0.0.3"))
	c.Want(200, "/live", unmatched, ct.Via("127.0.0.3"))
	c.Want(403, "/", site, ct.Via("127.0.0.4"))
	c.WantDecisions(0, "policy=edge")

	// A limiter named on both spends twice, and the route's none leaves the listener's.
	c.WantEach([]int{200, 200, 429}, "/", site, ct.Via("127.0.0.5"))
	c.WantEach([]int{200, 200, 200, 200, 429}, "/free", site, ct.Via("127.0.0.6"))
	c.Want(429, "/", unmatched, ct.Via("127.0.0.6"))
	c.Want(200, "/ready", unmatched, ct.Via("127.0.0.6"))
	c.WantDecisions(2, "policy=edge", "scope=route", "result=allowed")
	c.WantDecisions(3, "policy=edge", "scope=listener", "result=blocked")
}

// httpVersions returns transports for HTTP/1.1, 2 and 3 over TLS from one source.
func httpVersions(t *testing.T, source string) map[string]http.RoundTripper {
	config := func() *tls.Config { return &tls.Config{ServerName: "localhost", InsecureSkipVerify: true} }
	dialer := &net.Dialer{LocalAddr: &net.TCPAddr{IP: net.ParseIP(source)}}
	udp, err := net.ListenUDP("udp", &net.UDPAddr{IP: net.ParseIP(source)})
	if err != nil {
		t.Fatal(err)
	}
	h3 := &http3.Transport{
		TLSClientConfig: config(),
		Dial: func(ctx context.Context, address string, tlsConfig *tls.Config, quicConfig *quic.Config) (*quic.Conn, error) {
			remote, err := net.ResolveUDPAddr("udp", address)
			if err != nil {
				return nil, err
			}
			return quic.Dial(ctx, udp, remote, tlsConfig, quicConfig)
		},
	}
	t.Cleanup(func() {
		h3.Close()
		udp.Close()
	})
	return map[string]http.RoundTripper{
		"HTTP/1.1": &http.Transport{DialContext: dialer.DialContext, TLSClientConfig: config()},
		"HTTP/2.0": &http.Transport{DialContext: dialer.DialContext, TLSClientConfig: config(), ForceAttemptHTTP2: true},
		"HTTP/3.0": h3,
	}
}

func TestListenerOnEveryHTTPVersion(t *testing.T) {
	t.Parallel()
	c := ct.Start(t, guardedServer("", `
		guard {
			ip_acl deny 127.0.0.3 {
				name peers
				source peer
			}
			ip_acl deny 127.0.0.4
			rate_limit 6/h
		}
		tls`, `
https://localhost:$PORT {
	respond {http.request.proto}
}`))
	c.WantLogs(1, "certificate obtained successfully")
	const target = "https://127.0.0.1:$PORT/"
	host := ct.Header("Host", "localhost")
	ct.Eventually(t, "the certificate to be served", func() bool {
		_, err := c.Try(target, host, ct.Using(httpVersions(t, "127.0.0.9")["HTTP/1.1"]))
		return err == nil
	})

	versions := httpVersions(t, "127.0.0.2")
	for range 2 {
		for version, transport := range versions {
			if got := c.Want(200, target, host, ct.Using(transport)).Body; got != version {
				t.Errorf("spoke %s, want %s", got, version)
			}
		}
	}
	for _, transport := range versions {
		c.Want(429, target, host, ct.Using(transport))
	}
	for _, transport := range httpVersions(t, "127.0.0.4") {
		c.Want(403, target, host, ct.Using(transport))
	}
	for version, transport := range httpVersions(t, "127.0.0.3") {
		response, err := c.Try(target, host, ct.Using(transport))
		if refusedAtAccept := version != "HTTP/3.0"; refusedAtAccept != (err != nil) || !refusedAtAccept && response.Status != 403 {
			t.Errorf("%s from a denied peer: %+v, %v", version, response, err)
		}
	}
	c.WantDecisions(3, "policy=peers", "scope=listener", "result=blocked")
}

// proxiedConnection opens a connection from peer whose PROXY header claims
// client. The function that it returns makes a request and gives its status,
// or 0 if there is no answer.
func proxiedConnection(t *testing.T, c *ct.Caddy, peer, client string) func(path string) int {
	dialer := net.Dialer{LocalAddr: &net.TCPAddr{IP: net.ParseIP(peer)}}
	conn, err := dialer.Dial("tcp", c.Address("PORT"))
	if err != nil {
		return func(string) int { return 0 } // the reset can beat the handshake's end
	}
	t.Cleanup(func() { conn.Close() })
	_, _ = proxyproto.HeaderProxyFromAddrs(2, &net.TCPAddr{IP: net.ParseIP(client), Port: 1}, conn.RemoteAddr()).WriteTo(conn)
	reader := bufio.NewReader(conn)
	return func(path string) int {
		_, _ = io.WriteString(conn, "GET "+path+" HTTP/1.1\r\nHost: a\r\n\r\n")
		response, err := http.ReadResponse(reader, nil)
		if err != nil {
			return 0
		}
		_, _ = io.Copy(io.Discard, response.Body)
		return response.StatusCode
	}
}

func TestSourcePeerJudgesTheSocketOnceWhateverTheWrapperOrder(t *testing.T) {
	t.Parallel()
	const proxyProtocol, guard = "proxy_protocol {\nallow 127.0.0.0/8\n}\n", "guard {\nip_acl balancers clients\n}\n"
	for name, wrappers := range map[string]string{"guard first": guard + proxyProtocol, "guard last": proxyProtocol + guard} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			config := func(balancer string) string {
				return guardedServer(`
					ip_acl balancers allow_file balancers.txt `+balancer+` {
						source peer
						reload_interval 1s
					}
					ip_acl clients deny 192.0.2.66`, wrappers, ":$PORT {\nrespond ok\n}")
			}
			c := ct.New(t).WriteFile("balancers.txt", "127.0.0.2\n").WriteFile("more.txt", "127.0.0.5\n").Start(config(""))
			want := func(status int, get func(string) int) {
				t.Helper()
				if got := get("/"); got != status {
					t.Errorf("status %d, want %d", got, status)
				}
			}

			// A peer that sends no header must not hold up the others.
			silent, err := (&net.Dialer{LocalAddr: &net.TCPAddr{IP: net.ParseIP("127.0.0.2")}}).Dial("tcp", c.Address("PORT"))
			if err != nil {
				t.Fatal(err)
			}
			defer silent.Close()
			open := proxiedConnection(t, c, "127.0.0.2", "192.0.2.1")
			want(200, open)
			want(200, open)
			want(403, proxiedConnection(t, c, "127.0.0.2", "192.0.2.66"))
			want(0, proxiedConnection(t, c, "127.0.0.3", "127.0.0.2"))
			c.WantDecisions(3, "policy=balancers", "result=allowed")
			c.WantDecisions(1, "policy=balancers", "result=blocked")

			c.WriteFile("balancers.txt", "127.0.0.3\n")
			ct.Eventually(t, "the new list", func() bool { return proxiedConnection(t, c, "127.0.0.3", "192.0.2.1")("/") == 200 })
			want(0, proxiedConnection(t, c, "127.0.0.2", "192.0.2.1"))
			want(200, open)

			c.Reload(config("more.txt"))
			ct.Eventually(t, "the old server to stop accepting", func() bool {
				return proxiedConnection(t, c, "127.0.0.5", "192.0.2.1")("/") == 200
			})
		})
	}
}

// The challenge is one that another instance began and left in shared storage,
// so no CA is involved.
func TestACMEChallengesAreNeverJudged(t *testing.T) {
	t.Parallel()
	c := ct.New(t).WriteFile("data/caddy/acme/127.0.0.1/challenge_tokens/a.test.json",
		`{"type": "http-01", "token": "live", "keyAuthorization": "live.key", "identifier": {"type": "dns", "value": "a.test"}}`)
	c.Start(`{"apps": {
		"tls": {"automation": {"policies": [{"issuers": [{"module": "acme", "ca": "https://127.0.0.1"}]}]}},
		"http": {"servers": {"s": {
			"listen": ["127.0.0.1:$PORT"],
			"automatic_https": {"disable": true},
			"listener_wrappers": [{"wrapper": "guard", "rate_limit": [{"rate": "1/h", "keys": []}]}]
		}}}
	}}`)
	host := ct.Header("Host", "a.test")
	c.WantEach([]int{200, 429}, "/", host)
	if got := c.Want(200, "/.well-known/acme-challenge/live", host).Body; got != "live.key" {
		t.Errorf("the challenge was answered with %q", got)
	}
	c.Want(429, "/.well-known/acme-challenge/invented", host)
}

func TestListenerCoversRedirectsAndIsMeasured(t *testing.T) {
	t.Parallel()
	c := ct.Start(t, `{
	http_port $PORT
	https_port $PORT2
	auto_https disable_certs
	metrics {
		per_host
	}
	servers {
		trace
		listener_wrappers {
			guard {
				rate_limit 1/h
			}
			tls
		}
	}
}
http:// {
}
https://a.test {
	respond ok
}`)
	c.WantEach([]int{308, 429}, "/", ct.Header("Host", "a.test"))
	c.WantMetric(2, "caddy_http_requests_total", "handler=guard")
}

func TestListenerMistakes(t *testing.T) {
	t.Parallel()
	c := ct.Start(t, "{}")
	const site = ":$PORT {\nrespond ok\n}"
	c.WantLoadError(guardedServer("", "guard {\nrate_limit absent\n}", site), `no rate_limit is named "absent"`, "Caddyfile:")
	c.WantLoadError(guardedServer("", "guard {\nip_acl allow all {\nsource peer\npath /x none\n}\n}", site), "before any path is known")
	c.WantLoadError(guardedServer("rate_limit a 2/s", "guard {\nrate_limit a\npath /x a\n}", site), "path /x none")
	c.WantLoadError(guardedServer("", "guard", site), "applies no policy")
}
