package integration

import (
	"slices"
	"strings"
	"testing"

	ct "github.com/caddyguard/caddy-guard/internal/caddytest"
)

func TestLayer4FragmentedClientHelloIsChargedOnce(t *testing.T) {
	t.Parallel()
	within, over := startL4Backend(t), startL4Backend(t)
	server := func(port, matcher string) string {
		return `127.0.0.1:$` + port + ` {
			matching_timeout 1m
			@within {
				tls
				` + matcher + `
			}
			@over not ` + matcher + `
			route @over {` + over.proxy + `
			}
			route @within {` + within.proxy + `
			}
		}
		`
	}
	c := ct.Start(t, l4Config("rate_limit by_client 2/h\n rate_limit by_name 2/h {\n key sni\n}",
		server("PORT_CLIENT", "rate_limit by_client")+server("PORT_NAME", "rate_limit by_name")))
	hello := l4ClientHello("a.test")
	for _, port := range []string{"PORT_CLIENT", "PORT_NAME"} {
		client := l4To(c, port).sending(l4Fragments(hello)...)
		l4Finish(t, client.hold(t), "", hello)
		client.want(t, l4Served)
	}
	l4To(c, "PORT_CLIENT").sending(hello).want(t, l4Served)
	l4To(c, "PORT_NAME").from("127.0.0.2").sending(l4Fragments(hello)...).want(t, l4Served)
	within.wantDials(t, 4)
	over.wantDials(t, 2)
	for _, policy := range []string{"policy=by_client", "policy=by_name"} {
		c.WantDecisions(2, policy, "result=allowed")
		c.WantDecisions(3, policy)
	}
}

// The manual's advice on the order of routes rests on this.
func TestLayer4TrapLaterMismatchAbandonsAnUndecidedRoute(t *testing.T) {
	t.Parallel()
	backend := startL4Backend(t)
	c := ct.Start(t, l4Config("", `127.0.0.1:$PORT {
		matching_timeout 1h
		@tls tls
		@nobody remote_ip 192.0.2.1
		route @tls {`+backend.proxy+`
		}
		route @nobody {
			close
		}
	}`))
	l4To(c, "PORT").sending(l4ClientHello("a.test")[:100]).want(t, l4Closed)
}

func TestLayer4MatchersRouteByListAndPlace(t *testing.T) {
	t.Parallel()
	office, abroad := startL4Backend(t), startL4Backend(t)
	c := ct.Start(t, l4Config("ip_acl office allow 127.0.0.1 192.0.2.1"+l4Places, `
		127.0.0.1:$PORT {
			@office ip_acl office
			@abroad not geo_acl allow US
			route @office {`+office.proxy+`
			}
			route @abroad {`+abroad.proxy+`
			}
		}
		127.0.0.1:$PORT_PROXIED {
			@balancer ip_acl office
			route @balancer {
				proxy_protocol
				subroute {
					@office ip_acl office
					route @office {`+office.proxy+`
					}
				}
			}
		}`))
	l4To(c, "PORT").want(t, l4Served)
	l4To(c, "PORT").from("127.0.0.2").want(t, l4Served)
	l4To(c, "PORT").from("127.0.0.3").want(t, l4Closed)
	office.wantDials(t, 1)
	abroad.wantDials(t, 1)

	// The answer about the peer is not reused for the source that it announces.
	l4To(c, "PORT_PROXIED").sending(l4ProxyHeader(t, "192.0.2.1")).want(t, l4Served)
	l4To(c, "PORT_PROXIED").sending(l4ProxyHeader(t, "192.0.2.2")).want(t, l4Closed)
}

func TestLayer4InlineMatcherInTwoRoutesIsOnePolicy(t *testing.T) {
	t.Parallel()
	backend := startL4Backend(t)
	c := ct.Start(t, l4Config("", `127.0.0.1:$PORT {
		@within rate_limit 1/h
		@nobody remote_ip 192.0.2.1
		route @within {
			vars seen yes
		}
		route @nobody @within {`+backend.proxy+`
		}
	}`))
	l4To(c, "PORT").want(t, l4Served, l4Closed)
	c.WantDecisions(2)
}

func TestLayer4InlineNames(t *testing.T) {
	t.Parallel()
	c := ct.Start(t, l4Config("", `
		127.0.0.1:$PORT {
			@ssh {
				ssh
				ip_acl allow private
			}
			route @ssh {
				rate_limit 10/m
				rate_limit 20/m
			}
			route {
				rate_limit 10/m
				subroute {
					@db tls sni db.test
					route @db {
						rate_limit 10/m
					}
				}
			}
		}
		`+l4Route("udp/127.0.0.1:$PORT", "rate_limit 10/m")))
	var names []string
	for _, series := range c.Series("caddy_guard_decisions_total", "result=allowed") {
		names = append(names, strings.ReplaceAll(series.Labels["policy"], c.Address("PORT"), ":443"))
	}
	slices.Sort(names)
	want := []string{
		"layer4/:443/ip_acl-ssh:rate_limit:per-m",
		"layer4/:443/ip_acl-ssh:rate_limit:per-m#2",
		"layer4/:443/ssh:ip_acl",
		"layer4/:443/tls-sni-db.test:rate_limit:per-m",
		"layer4/:443:rate_limit:per-m",
		"layer4/udp/:443:rate_limit:per-m",
	}
	if !slices.Equal(names, want) {
		t.Errorf("names\n%s\nwant\n%s", strings.Join(names, "\n"), strings.Join(want, "\n"))
	}
}

func TestLayer4LoadErrors(t *testing.T) {
	t.Parallel()
	c := ct.Start(t, l4Config("", l4Route("127.0.0.1:$PORT_KEPT", "ip_acl allow 192.0.2.1")))
	const tcp, udp = "127.0.0.1:$PORT_L4", "udp/127.0.0.1:$PORT_L4"
	limiter := func(options string) string { return "rate_limit x 1/s {\n" + options + "\n}" }
	handler := func(address, options string) string {
		return l4Config(limiter(options), l4Route(address, "rate_limit x"))
	}
	matcher := func(address, options string) string {
		return l4Config(limiter(options), address+" {\n @m rate_limit x\n route @m {\n echo\n}\n}")
	}
	onHTTP := func(options string) string { return ct.Site(limiter(options), "rate_limit x") }
	bothPlanes := strings.Replace(handler(tcp, "unit connections"), "{",
		"{\n servers {\n listener_wrappers {\n guard {\n rate_limit x\n}\n}\n}", 1) + ":$PORT {\n respond ok\n}"

	for _, tc := range []struct{ config, want string }{
		{matcher(tcp, "concurrent 1"), "use the rate_limit handler"},
		{matcher(udp, "unit datagrams"), "use the rate_limit handler"},
		{matcher(udp, "key sni"), "use the rate_limit handler in a route that matches quic"},
		{handler(tcp, "unit requests"), "only on HTTP"},
		{handler(tcp, "unit sessions"), "only on a layer4 UDP server"},
		{handler(tcp, "unit datagrams"), "only on a layer4 UDP server"},
		{handler(udp, "unit connections"), "on a layer4 TCP server"},
		{handler(tcp+" "+udp, "unit datagrams"), "a server of its own"},
		{onHTTP("unit sessions"), "only on a layer4 UDP server"},
		{bothPlanes, "cannot serve both HTTP and layer4"},
		{onHTTP("action close"), "`action close` is for layer4"},
		{onHTTP("key sni"), "HTTP cannot read sni"},
		{onHTTP("key proxy_tlv:0xEA"), "HTTP cannot read proxy_tlv:234"},
		{onHTTP("key {l4.tls.server_name}"), "HTTP cannot read {l4.tls.server_name}"},
		{handler(tcp, "key header:X-Key"), "layer4 cannot read header:X-Key"},
		{handler(tcp, "key {http.request.host}"), "layer4 cannot read {http.request.host}"},
		{handler(tcp, "key proxy_tlv:256"), "not a TLV type"},
		{handler(tcp, "count_status 401"), "needs an HTTP response"},
		{l4Config("geo_locator default header {\n country CF-IPCountry\n}", l4Route(tcp, "geo_acl allow US")), "header locator"},
		{l4Config("", l4Route(tcp, "ip_acl office")), `"office"`},
		{l4Config("", l4Route(tcp, "ip_acl allow private {\n path /x none\n}")), "layer4 has no paths"},
		{l4Config("", l4Route(tcp, "ip_acl allow private {\n refuse_as oracle\n}")), "postgres"},
		{l4Config("", l4Route(udp, "ip_acl allow private {\n refuse_as mysql\n}")), "only UDP addresses"},
		{l4Config("", l4Route(tcp, "tee {\n ip_acl allow private\n}")), "before tee"},
		{ct.Site("", "ip_acl allow private {\n refuse_as mysql\n}"), "only a layer4 handler"},
	} {
		c.WantLoadError(tc.config, tc.want, "Caddyfile:")
	}
	l4To(c, "PORT_KEPT").want(t, l4Reset)
}
