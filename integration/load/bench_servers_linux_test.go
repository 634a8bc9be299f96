package load

import (
	"net/http"
	"strings"
	"testing"
	"time"

	ct "github.com/caddyguard/caddy-guard/internal/caddytest"
	"github.com/caddyguard/caddy-guard/internal/testtool"
)

// server is a process whose limiters already hold a key for each unlisted client.
// On every port it takes the client from X-Forwarded-For, and it logs no request.
type server struct {
	// Caddy has the ports and files. For another program it runs no process.
	*ct.Caddy
	pid int
	// beforeRound, if set, gets a port ready to be measured.
	beforeRound func(port string)
}

var serverStarters = map[string]func(*testing.B, *world) *server{
	"caddy": startGuarded, "full": startFull, "trap": banning(0), "bans": banning(300_000), "bare": startBare, "matcher": startMatcher, "nginx": startNginx, "haproxy": startHAProxy,
}

// fill has each unlisted client admitted once, and checks that the port asks for the location.
func (s *server) fill(b *testing.B, w *world, ports ...string) *server {
	for _, port := range ports {
		wantStatus(b, http.StatusOK, s.Address(port), "/", w.unlisted)
		wantStatus(b, http.StatusForbidden, s.Address(port), "/", []string{abroad, w.listed[0]})
	}
	return s
}

func startCaddy(b *testing.B, w *world, config string) *server {
	c := ct.New(b)
	c.Env = []string{"GOMAXPROCS=1"}
	w.writeFiles(c)
	return &server{Caddy: c, pid: c.Start(config).PID()}
}

// floorSites has none of our handlers. It shows what Caddy itself takes to call three
// that do nothing, and to send the answer of a limit.
const floorSites = `:$PORT_IDLE {
	vars
	vars
	vars
	respond ok
}
:$PORT_CANNED {
	vars
	vars
	header {
		Cache-Control no-store
		Retry-After 86400
		X-Should-Retry false
	}
	respond "Too Many Requests" 429
}
`

func startGuarded(b *testing.B, w *world) *server {
	return startCaddy(b, w, "{"+guardedSites+floorSites).fill(b, w, "PORT_ROOMY", "PORT_SPENT")
}

func startBare(b *testing.B, w *world) *server {
	return startCaddy(b, w, "{"+trustLoopback+"\n}\n:$PORT {\nrespond ok\n}")
}

func startMatcher(b *testing.B, w *world) *server {
	s := startCaddy(b, w, "{"+trustLoopback+"\n}\n:$PORT {\n@listed client_ip"+formatEach(" %s", w.blocklist[:100_000])+
		"\nrespond @listed 403\nrespond ok\n}")
	wantStatus(b, http.StatusForbidden, s.Address("PORT"), "/", w.listed[:1])
	return s
}

// fullSites has the same three gates as [guardedSites]. Its trap has a site of
// its own, so that the measured one pays for no further path matcher.
const fullSites = "{" + trustLoopback + `
	guard {` + sharedPolicies + `
		recent_requests 16MiB
		rate_limit roomy 600/h {
			action challenge
		}
		rate_limit trap 0/s {
			ban 1d everywhere
		}
	}
}
:$PORT {
	respond ok
}
:$PORT_ROOMY {
	ip_acl blocklist
	geo_acl markets
	rate_limit roomy
	respond ok
}
:$PORT_TRAP {
	rate_limit trap
}
`

func startFull(b *testing.B, w *world) *server {
	s := startCaddy(b, w, fullSites)
	wantStatus(b, http.StatusTooManyRequests, s.Address("PORT_TRAP"), "/", w.scanners)
	s.WantMetric(benchClients, "caddy_guard_bans_running", "mode=enforce")
	return s.fill(b, w, "PORT_ROOMY")
}

func banning(count int) func(*testing.B, *world) *server {
	return func(b *testing.B, w *world) *server { return startBanning(b, w, count) }
}

// startBanning differs from [startGuarded] only in a trap and its bans.
func startBanning(b *testing.B, w *world, count int) *server {
	const trap = "rate_limit trap 0/s {\nban 1d everywhere\n}\nrate_limit roomy 600/h"
	s := startCaddy(b, w, "{"+strings.Replace(guardedSites, "rate_limit roomy 600/h", trap, 1)+":$PORT_TRAP {\nrate_limit trap\n}\n")
	bystanders := map[string]bool{}
	for _, client := range append([]string{abroad, w.listed[0]}, w.unlisted...) {
		bystanders[client] = true
	}
	var scanners []string
	for n := 0; len(scanners) < count; n++ {
		if client := scanner(n); !bystanders[client] {
			scanners = append(scanners, client)
		}
	}
	if count > 0 {
		wantStatus(b, http.StatusTooManyRequests, s.Address("PORT_TRAP"), "/", scanners)
	}
	s.WantMetric(float64(count), "caddy_guard_bans_running", "mode=enforce")
	return s.fill(b, w, "PORT_ROOMY", "PORT_SPENT")
}

// nginxConfig answers with empty_gif, because `return` comes before limit_req.
// Its refusals are below the level of its log, as ours are logged only in part.
const nginxConfig = `
daemon off;
master_process off;
pid nginx.pid;
events {}
http {
	access_log off;
	client_body_temp_path temp;
	proxy_temp_path temp;
	fastcgi_temp_path temp;
	uwsgi_temp_path temp;
	scgi_temp_path temp;
	keepalive_requests 100000000;
	keepalive_timeout 1h;
	set_real_ip_from 127.0.0.1;
	real_ip_header X-Forwarded-For;
	geo $listed {
		default 0;
		include blocklist.conf;
	}
	geo $country {
		include countries.conf;
	}
	limit_req_zone $binary_remote_addr zone=roomy:32m rate=10r/m;
	limit_req_zone $binary_remote_addr zone=spent:32m rate=1r/m;
	limit_req_status 429;
	limit_req_log_level info;
	server {
		listen 127.0.0.1:$PORT;
		location / { empty_gif; }
	}
	server {
		listen 127.0.0.1:$PORT_ROOMY;
		location / {
			if ($listed) { return 403; }
			if ($country = ` + deniedCountry + `) { return 403; }
			limit_req zone=roomy burst=600 nodelay;
			empty_gif;
		}
	}
	server {
		listen 127.0.0.1:$PORT_NO_LOCATION;
		location / {
			if ($listed) { return 403; }
			limit_req zone=roomy burst=600 nodelay;
			empty_gif;
		}
	}
	server {
		listen 127.0.0.1:$PORT_SPENT;
		location / {
			if ($listed) { return 403; }
			if ($country = ` + deniedCountry + `) { return 403; }
			limit_req zone=spent;
			empty_gif;
		}
	}
	server {
		listen 127.0.0.1:$PORT_SPEND;
		location / {
			limit_req zone=spent burst=600 nodelay;
			empty_gif;
		}
	}
}
`

func startNginx(b *testing.B, w *world) *server {
	files := ct.New(b)
	files.WriteFile("nginx.conf", files.WithPorts(nginxConfig)).
		WriteFile("blocklist.conf", formatEach("%s 1;\n", w.blocklist)).WriteFile("countries.conf", w.formatCountries("%s %s;\n"))
	s := startProgram(b, files, testtool.Find(b, "nginx", "/usr/sbin/nginx"), "-p", files.Dir, "-c", "nginx.conf", "-e", "stderr")
	// nginx has no rate below one a minute. So each client goes into debt on
	// $PORT_SPEND, a minute for each request, until that outlasts a round.
	longestRound := time.Minute + time.Duration(countFromEnvironment(b, "GUARD_TURNS", wrkTurns)*len(endToEndCases))*2*wrkTurn
	var spentUntil time.Time
	s.beforeRound = func(port string) {
		for port == "PORT_SPENT" && time.Until(spentUntil) < longestRound {
			spentUntil = time.Now().Add(max(time.Until(spentUntil), 0) + time.Minute)
			wantStatus(b, http.StatusOK, s.Address("PORT_SPEND"), "/", w.unlisted)
		}
	}
	return s.fill(b, w, "PORT_ROOMY", "PORT_SPENT")
}

// haproxyConfig refuses with `return`, as it answers, so both keep the connection.
const haproxyConfig = `
global
	nbthread 1
	maxconn 1000
defaults
	mode http
	timeout client 1h
	timeout connect 1h
	timeout server 1h
frontend unguarded
	bind 127.0.0.1:$PORT
	http-request set-src hdr(x-forwarded-for) if { src 127.0.0.1 }
	http-request return status 200 content-type text/plain string ok
frontend roomy
	bind 127.0.0.1:$PORT_ROOMY
	stick-table type ipv6 size 200k expire 1d store http_req_rate(1h)` + haproxyGates + `
	http-request return status 429 if { sc_http_req_rate(0) gt 600 }
	http-request return status 200 content-type text/plain string ok
frontend spent
	bind 127.0.0.1:$PORT_SPENT
	stick-table type ipv6 size 200k expire 1d store http_req_rate(1d)` + haproxyGates + `
	http-request return status 429 if { sc_http_req_rate(0) gt 1 }
	http-request return status 200 content-type text/plain string ok
`

const haproxyGates = `
	http-request set-src hdr(x-forwarded-for) if { src 127.0.0.1 }
	http-request return status 403 if { src,map_ip(blocklist.map) -m found }
	http-request return status 403 if { src,map_ip(countries.map) -m str ` + deniedCountry + ` }
	http-request track-sc0 src`

func startHAProxy(b *testing.B, w *world) *server {
	files := ct.New(b)
	files.WriteFile("haproxy.cfg", files.WithPorts(haproxyConfig)).
		WriteFile("blocklist.map", formatEach("%s 1\n", w.blocklist)).WriteFile("countries.map", w.formatCountries("%s %s\n"))
	return startProgram(b, files, testtool.Find(b, "haproxy", "/usr/sbin/haproxy"), "-db", "-f", "haproxy.cfg").fill(b, w, "PORT_ROOMY", "PORT_SPENT")
}

// startProgram serves on the ports of an instance that runs no Caddy.
func startProgram(b *testing.B, files *ct.Caddy, path string, args ...string) *server {
	return &server{Caddy: files, pid: startListening(b, files, "PORT_SPENT", path, args...)}
}
