package integration

import (
	"fmt"
	"net"
	"strings"
	"testing"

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
