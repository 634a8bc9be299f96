package integration

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/pires/go-proxyproto"

	ct "github.com/caddyguard/caddy-guard/internal/caddytest"
)

const l4Places = `
	geo_locator default geofeed {
		entry 127.0.0.1/32,US
		entry 127.0.0.2/32,DE
		entry 127.0.0.3/32,US
	}
`

func TestLayer4Actions(t *testing.T) {
	t.Parallel()
	cases := []struct {
		handler, result string
		second          l4Outcome
	}{
		{"ip_acl allow 127.0.0.1 {", "blocked", l4Reset},
		{"ip_acl allow 127.0.0.1 {\n action drop", "blocked", l4Closed},
		{"ip_acl allow 127.0.0.1 {\n mode log_only", "would_block", l4Served},
		{"geo_acl allow US {", "blocked", l4Reset},
		{"geo_acl allow US {\n action count", "counted", l4Served},
		{"rate_limit 1/h {\n key none", "blocked", l4Reset},
		{"rate_limit 1/h {\n key none\n action close\n unit connections", "blocked", l4Closed},
		{"rate_limit 1/h {\n key none\n action count", "counted", l4Served},
		{"rate_limit 1/h {\n key none\n mode log_only", "would_block", l4Served},
	}
	backend := startL4Backend(t)
	var servers string
	for i, tc := range cases {
		servers += l4Route(fmt.Sprint("127.0.0.1:$PORT", i), fmt.Sprintf("%s\n name p%d\n}%s", tc.handler, i, backend.proxy))
	}
	c := ct.Start(t, l4Config(l4Places, servers))
	var served int64
	for i, tc := range cases {
		// Unread bytes must not turn an orderly close into a reset.
		client := l4To(c, fmt.Sprint("PORT", i)).sending("SSH-2.0-client\r\n")
		l4Finish(t, client.hold(t), "bye", "SSH-2.0-client\r\nbye")
		client.from("127.0.0.2").want(t, tc.second)
		c.WantDecisions(1, fmt.Sprint("policy=p", i), "plane=stream", "scope=route", "result="+tc.result)
		if served++; tc.second == l4Served {
			served++
		}
	}
	backend.wantDials(t, served)
	if lines := c.Logs("127.0.0.2", `"logger":"layer4`); len(lines) > 0 || len(c.Logs("policy objected")) > 0 {
		t.Errorf("a refusal was logged above debug: %v", lines)
	}
}

func TestLayer4HandlersRunInWrittenOrder(t *testing.T) {
	t.Parallel()
	backend := startL4Backend(t)
	config := l4Config(`
		ip_acl office allow 127.0.0.1
		rate_limit first 2/h {
			key none
		}
		rate_limit last 1/h {
			key none
		}`, l4Route("127.0.0.1:$PORT", "rate_limit first\n ip_acl office\n rate_limit last"+backend.proxy))
	c := ct.Start(t, strings.Replace(config, "{", "{\n debug", 1))
	l4To(c, "PORT").from("127.0.0.2").want(t, l4Reset)
	l4To(c, "PORT").want(t, l4Served, l4Reset)
	c.WantDecisions(1, "policy=first", "result=blocked")
	c.WantDecisions(1, "policy=last")
	c.WantLogs(1, `"level":"debug"`, "policy objected", "127.0.0.2")
}

func TestLayer4FromJSON(t *testing.T) {
	t.Parallel()
	backend := startL4Backend(t)
	c := ct.Start(t, `{"admin": {"config": {"persist": false}}, "apps": {
		"guard": {
			"geo_locators": {"default": {"type": "geofeed", "entry": ["127.0.0.0/24,US", "127.0.0.3/32,DE"]}},
			"ip_acls": {"blocked": {"deny": ["127.0.0.2"], "default": "allow"}}
		},
		"layer4": {"servers": {"db": {"listen": ["127.0.0.1:$PORT"], "routes": [{
			"match": [{"ip_acl": {"deny": ["127.0.0.4"], "default": "allow"}}],
			"handle": [
				{"handler": "ip_acl", "policies": ["blocked"]},
				{"handler": "geo_acl", "allow": ["US"]},
				{"handler": "rate_limit", "rate": "1/h", "keys": ["client_ip"], "action": "close"},
				{"handler": "proxy", "upstreams": [{"dial": ["`+backend.address+`"]}]}
			]}]}}},
		"http": {"servers": {"web": {"listen": ["127.0.0.1:$PORT_WEB"],
			"listener_wrappers": [{"wrapper": "layer4", "routes": [{"handle": [{"handler": "ip_acl", "policies": ["blocked"]}]}]}],
			"routes": [{"handle": [{"handler": "static_response", "body": "ok"}]}]}}}
	}}`)
	client := l4To(c, "PORT")
	client.want(t, l4Served, l4Closed)
	client.from("127.0.0.2").want(t, l4Reset)
	client.from("127.0.0.3").want(t, l4Reset)
	client.from("127.0.0.4").want(t, l4Closed)
	backend.wantDials(t, 1)
	c.Want(200, "http://127.0.0.1:$PORT_WEB/")
	l4To(c, "PORT_WEB").from("127.0.0.2").want(t, l4Reset)
}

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
	sni.sending("not TLS at all").want(t, l4Served, l4Served)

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

	// A client cannot wait out the read-ahead and then pass without a key.
	dials := backend.dials.Load()
	sni.want(t, l4Closed)
	backend.wantDials(t, dials)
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

func TestLayer4OneLimiterDrainsAcrossHTTPAndTCPAndUDP(t *testing.T) {
	t.Parallel()
	backend := startL4Backend(t)
	c := ct.Start(t, l4Config("rate_limit shared 4/h", l4Route("127.0.0.1:$PORT_TCP", "rate_limit shared"+backend.proxy)+
		l4Route("udp/127.0.0.1:$PORT_UDP", "rate_limit shared\n echo"))+":$PORT {\n rate_limit shared\n respond ok\n}")
	c.Want(200, "/")
	l4To(c, "PORT_TCP").want(t, l4Served)
	openL4Flow(t, c, "PORT_UDP", "127.0.0.1").wantEcho("one flow", "is one event")
	c.WantEach([]int{200, 429}, "/")
	l4To(c, "PORT_TCP").want(t, l4Reset)
	c.WantDecisions(2, "plane=stream", "result=allowed")
}

func TestLayer4ReloadKeepsBucketsSlotsAndConnections(t *testing.T) {
	t.Parallel()
	backend := startL4Backend(t)
	config := func(allowed, otherRoute string) string {
		return l4Config("rate_limit named 2/h", l4Route("127.0.0.1:$PORT", "ip_acl allow "+allowed+"\n rate_limit named"+backend.proxy)+
			l4Route("127.0.0.1:$PORT_SLOT", "rate_limit {\n concurrent 1\n}"+backend.proxy)+`
			127.0.0.1:$PORT_INLINE {
				@a tls sni a.test
				@b tls sni b.test
				`+otherRoute+`
				route @b {
					rate_limit 1/h`+backend.proxy+`
				}
			}`)
	}
	c := ct.Start(t, config("127.0.0.1 127.0.0.2", ""))
	client, inline := l4To(c, "PORT"), l4To(c, "PORT_INLINE")
	nowDenied, slot := client.from("127.0.0.2").hold(t), l4To(c, "PORT_SLOT").hold(t)
	client.want(t, l4Served)
	inline.sending(l4ClientHello("b.test")).want(t, l4Served)

	c.Reload(config("127.0.0.1", "route @a {\n rate_limit 1/h"+backend.proxy+"\n}"))
	client.want(t, l4Served, l4Reset)
	client.from("127.0.0.2").want(t, l4Reset)
	l4Finish(t, nowDenied, "still here", "still here")
	inline.sending(l4ClientHello("b.test")).want(t, l4Reset)
	inline.sending(l4ClientHello("a.test")).want(t, l4Served)
	l4To(c, "PORT_SLOT").want(t, l4Reset)
	l4Finish(t, slot, "", "")
	l4AwaitNoneInFlight(t, c)
	l4To(c, "PORT_SLOT").want(t, l4Served)
}

func l4AwaitNoneInFlight(t *testing.T, c *ct.Caddy) {
	t.Helper()
	ct.Eventually(t, "every slot to be freed", func() bool { return c.Metric("caddy_guard_rate_limit_in_flight") == 0 })
}

func TestLayer4SlotLastsAsLongAsTheConnection(t *testing.T) {
	t.Parallel()
	backend := startL4Backend(t)
	const capped = "rate_limit {\n concurrent 2\n}"
	c := ct.Start(t, l4Config("", l4Route("127.0.0.1:$PORT_SAME", capped+backend.proxy)+
		"127.0.0.1:$PORT_LATER {\n route {\n"+capped+"\n}\n route {"+backend.proxy+"\n}\n}\n"+
		l4Route("127.0.0.1:$PORT_DOWN", capped+"\n proxy 127.0.0.1:$PORT_NOBODY")))
	for _, port := range []string{"PORT_SAME", "PORT_LATER"} {
		client := l4To(c, port)
		held := []*net.TCPConn{client.hold(t), client.hold(t), client.from("127.0.0.2").hold(t)}
		client.want(t, l4Reset)
		c.WantMetric(3, "caddy_guard_rate_limit_in_flight")
		for _, conn := range held {
			l4Finish(t, conn, "", "")
		}
		l4AwaitNoneInFlight(t, c)
		l4Finish(t, client.hold(t), "", "")
		l4AwaitNoneInFlight(t, c)
	}
	c.ExpectError("connection refused")
	l4To(c, "PORT_DOWN").want(t, l4Closed)
	l4AwaitNoneInFlight(t, c)
}

func TestLayer4ListenerWrapper(t *testing.T) {
	t.Parallel()
	backend := startL4Backend(t)
	c := ct.Start(t, `{
		guard {
			ip_acl balancers {
				allow 127.0.0.1
				source peer
			}
			`+l4Places+`
		}
		servers 127.0.0.1:$PORT {
			listener_wrappers {
				layer4 {
					route {
						geo_acl allow US
						rate_limit {
							concurrent 1
						}
						subroute {
							@ssh {
								ssh
								ip_acl allow 127.0.0.3
							}
							route @ssh {`+backend.proxy+`
							}
						}
					}
				}
			}
		}
		servers 127.0.0.1:$PORT_PROXIED {
			listener_wrappers {
				proxy_protocol {
					allow 127.0.0.0/8
				}
				layer4 {
					route {
						ip_acl balancers
						rate_limit 1/h
					}
				}
			}
		}
	}
	:$PORT {
		respond ok
	}
	:$PORT_PROXIED {
		respond ok
	}`)
	l4To(c, "PORT").from("127.0.0.2").want(t, l4Reset)
	l4Finish(t, l4To(c, "PORT").from("127.0.0.3").sending("SSH-2.0-x").hold(t), "", "SSH-2.0-x")

	// The slot is held while the HTTP server has the connection.
	keepAlive := new(http.Transport)
	c.WantEach([]int{200}, "/", ct.Using(keepAlive))
	l4To(c, "PORT").want(t, l4Reset)
	c.WantEach([]int{200, 200}, "/", ct.Using(keepAlive))
	keepAlive.CloseIdleConnections()
	l4AwaitNoneInFlight(t, c)
	c.Want(200, "/")

	claiming := func(peer, source string) (ct.Response, error) {
		return c.Try("http://127.0.0.1:$PORT_PROXIED/", ct.Using(&http.Transport{DisableKeepAlives: true,
			DialContext: func(_ context.Context, network, address string) (net.Conn, error) {
				conn, err := (&net.Dialer{LocalAddr: &net.TCPAddr{IP: net.ParseIP(peer)}}).Dial(network, address)
				if err == nil {
					_, err = io.WriteString(conn, l4ProxyHeader(t, source))
				}
				return conn, err
			}}))
	}
	for _, step := range []struct {
		peer, source string
		status       int
	}{{"127.0.0.1", "192.0.2.1", 200}, {"127.0.0.1", "192.0.2.1", 0}, {"127.0.0.1", "192.0.2.2", 200}, {"127.0.0.2", "127.0.0.1", 0}} {
		if response, err := claiming(step.peer, step.source); response.Status != step.status {
			t.Errorf("%+v: status %d, %v", step, response.Status, err)
		}
	}
	c.WantDecisions(1, c.WithPorts("policy=layer4/127.0.0.1:$PORT_PROXIED:rate_limit:per-h"), "result=blocked")
}
