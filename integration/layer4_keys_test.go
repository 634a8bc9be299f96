package integration

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"slices"
	"sync"
	"testing"

	"github.com/pires/go-proxyproto"
	"golang.org/x/net/quic"

	ct "github.com/caddyguard/caddy-guard/internal/caddytest"
)

func TestLayer4ProxySourcesHaveTheirOwnBuckets(t *testing.T) {
	t.Parallel()
	backend := startL4Backend(t)
	c := ct.Start(t, l4Config(`
		ip_acl balancers {
			allow 127.0.0.1
			source peer
		}
		ip_acl blocked deny 192.0.2.66
		rate_limit each 1/h`,
		l4Route("127.0.0.1:$PORT", "proxy_protocol\n throttle\n ip_acl balancers blocked\n rate_limit each"+backend.proxy)+
			l4Route("127.0.0.1:$PORT_TRAP", "proxy_protocol {\n allow 10.0.0.0/8\n}\n ip_acl allow 192.0.2.1"+backend.proxy)+
			l4Route("127.0.0.1:$PORT_STRICT", "proxy_protocol {\n allow 10.0.0.0/8\n fallback_policy reject\n}\n ip_acl allow 192.0.2.1"+backend.proxy)))
	client := l4To(c, "PORT")
	client.sending(l4ProxyHeader(t, "192.0.2.1")).want(t, l4Served, l4Reset)
	client.sending("PROXY TCP4 192.0.2.2 192.0.2.9 4000 22\r\n").want(t, l4Served, l4Reset)
	client.sending(l4ProxyHeader(t, "2001:db8::1")).want(t, l4Served)
	client.sending(l4ProxyHeader(t, "2001:db8::2")).want(t, l4Reset)
	client.sending(l4ProxyHeader(t, "192.0.2.66")).want(t, l4Reset)
	client.from("127.0.0.2").sending(l4ProxyHeader(t, "127.0.0.1")).want(t, l4Reset)
	c.WantDecisions(1, "policy=balancers", "result=blocked")
	backend.wantDials(t, 3)

	// The manual warns that `allow` alone still believes every sender.
	l4To(c, "PORT_TRAP").sending(l4ProxyHeader(t, "192.0.2.1")).want(t, l4Served)
	l4To(c, "PORT_STRICT").sending(l4ProxyHeader(t, "192.0.2.1")).want(t, l4Reset)
}

func TestLayer4Keys(t *testing.T) {
	t.Parallel()
	backend := startL4Backend(t)
	limited := func(key string) string { return "rate_limit 1/h {\n key " + key + "\n}" + backend.proxy }
	c := ct.Start(t, l4Config(l4Places,
		l4Route("127.0.0.1:$PORT_SNI", limited("sni"))+
			l4Route("127.0.0.1:$PORT_HEX", "proxy_protocol\n"+limited("proxy_tlv:0xEA"))+
			l4Route("127.0.0.1:$PORT_DECIMAL", "proxy_protocol\n"+limited("proxy_tlv:234"))+
			l4Route("127.0.0.1:$PORT_LOCAL", limited("{l4.conn.local_addr}"))+
			l4Route("127.0.0.1:$PORT_GEO", "geo_acl deny FR {\n placeholders\n}\n"+limited("{guard.geo.country}"))))

	hello := l4ClientHello("a.test")
	sni := l4To(c, "PORT_SNI")
	l4Finish(t, sni.sending(l4Fragments(hello)...).hold(t), "", hello)
	sni.from("127.0.0.2").sending(l4ClientHello("A.test")).want(t, l4Reset)
	sni.sending(l4ClientHello("b.test")).want(t, l4Served)
	sni.sending("not TLS at all").want(t, l4Served, l4Reset)

	for _, port := range []string{"PORT_HEX", "PORT_DECIMAL"} {
		endpoint := func(source, id string) l4Client {
			return l4To(c, port).sending(l4ProxyHeader(t, source, proxyproto.TLV{Type: 0xE0, Value: []byte(source)}, proxyproto.TLV{Type: 0xEA, Value: []byte(id)}))
		}
		endpoint("192.0.2.1", "vpce-1").want(t, l4Served)
		endpoint("192.0.2.2", "vpce-1").want(t, l4Reset)
		endpoint("192.0.2.1", "vpce-2").want(t, l4Served)
	}

	l4To(c, "PORT_LOCAL").want(t, l4Served)
	l4To(c, "PORT_LOCAL").from("127.0.0.2").want(t, l4Reset)
	l4To(c, "PORT_GEO").want(t, l4Served)
	l4To(c, "PORT_GEO").from("127.0.0.2").want(t, l4Served)
	l4To(c, "PORT_GEO").from("127.0.0.3").want(t, l4Reset)
}

// A client cannot wait out the read-ahead and then pass without a key, but a
// limiter that refuses no one closes no one either.
func TestLayer4SilentClientUnderKeySNI(t *testing.T) {
	t.Parallel()
	backend := startL4Backend(t)
	cases := []struct {
		option, result string
		matcher        bool
		outcome        l4Outcome
	}{
		{"", "blocked", false, l4Reset},
		{"action close", "blocked", false, l4Closed},
		{"mode log_only", "would_block", false, l4Served},
		{"action count", "counted", false, l4Served},
		{"mode log_only", "would_block", true, l4Served},
	}
	var definitions, servers string
	for i, tc := range cases {
		definitions += fmt.Sprintf("rate_limit p%d 5/h {\n key sni\n %s\n}\n", i, tc.option)
		if tc.matcher {
			servers += fmt.Sprintf("127.0.0.1:$PORT%d {\n @within rate_limit p%[1]d\n route @within {%s\n}\n}\n", i, backend.proxy)
		} else {
			servers += l4Route(fmt.Sprint("127.0.0.1:$PORT", i), fmt.Sprint("rate_limit p", i, backend.proxy))
		}
	}
	c := ct.Start(t, l4Config(definitions, servers))
	// The cases mostly wait, so they run together whatever -parallel says.
	var waiting sync.WaitGroup
	for i, tc := range cases {
		client := l4To(c, fmt.Sprint("PORT", i))
		waiting.Go(func() {
			t.Run(fmt.Sprint("p", i), func(t *testing.T) {
				if tc.outcome != l4Served {
					client.want(t, tc.outcome)
					return
				}
				l4Finish(t, client.hold(t), "late", "late")
				hello := l4ClientHello("a.test")
				l4Finish(t, client.sending(l4Fragments(hello)...).hold(t), "", hello)
			})
		})
	}
	waiting.Wait()
	for i, tc := range cases {
		c.WantDecisions(1, fmt.Sprint("policy=p", i), "result="+tc.result)
	}
	c.WantDecisions(3, "result=allowed")
	backend.wantDials(t, 6)
}

// It runs alone, because caddy-l4's matcher gives up on a hello that takes it 100 ms.
func TestLayer4ServerNameFromQUIC(t *testing.T) {
	c := ct.Start(t, l4Config("rate_limit tenants 1/h {\n key sni\n}", l4Route("udp/127.0.0.1:$PORT", `
		ip_acl allow 127.0.0.1
		subroute {
			@quic quic
			route @quic {
				rate_limit tenants
				echo
			}
		}`)))
	// No handshake completes, so the client repeats its hello until it is judged.
	greet := func(name, result string, count float64) {
		endpoint, err := quic.Listen("udp", "127.0.0.1:0", nil)
		if err != nil {
			t.Fatal(err)
		}
		ctx, cancel := context.WithCancel(t.Context())
		defer func() { cancel(); _ = endpoint.Close(ctx) }()
		config := &quic.Config{TLSConfig: &tls.Config{ServerName: name, MinVersion: tls.VersionTLS13}, HandshakeTimeout: -1}
		go func() { _, _ = endpoint.Dial(ctx, "udp", c.Address("PORT"), config) }()
		l4AwaitDecisions(t, c, count, "policy=tenants", "result="+result)
	}
	greet("a.test", "allowed", 1)
	greet("a.test", "blocked", 1)
	greet("b.test", "allowed", 2)
}

func TestLayer4TerminatedTLS(t *testing.T) {
	t.Parallel()
	backend := startL4Backend(t)
	c := ct.Start(t, l4Config("", l4Route("127.0.0.1:$PORT", "tls\n rate_limit 1/h {\n key sni\n action close\n}"+backend.proxy))+
		"a.localhost:$PORT_WEB, b.localhost:$PORT_WEB {\n respond ok\n}")
	c.WantLogs(2, "certificate obtained successfully")
	exchange := func(name string) string {
		var conn *tls.Conn
		ct.Eventually(t, "the certificate to be served", func() bool {
			conn, _ = tls.Dial("tcp", c.Address("PORT"), &tls.Config{ServerName: name, InsecureSkipVerify: true})
			return conn != nil
		})
		defer conn.Close()
		_, _ = io.WriteString(conn, "!")
		_ = conn.CloseWrite()
		answer, err := io.ReadAll(conn)
		if err != nil {
			t.Errorf("%s: %v", name, err)
		}
		return string(answer)
	}
	c.ExpectError("handling connection") // a handshake before the certificate is cached
	got := []string{exchange("a.localhost"), exchange("a.localhost"), exchange("b.localhost")}
	if !slices.Equal(got, []string{"hello!", "", "hello!"}) {
		t.Errorf("answers %q", got)
	}
}
