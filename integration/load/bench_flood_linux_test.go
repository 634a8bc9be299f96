package load

import (
	"os/exec"
	"regexp"
	"strconv"
	"testing"
	"time"

	ct "github.com/caddyguard/caddy-guard/internal/caddytest"
	"github.com/caddyguard/caddy-guard/internal/testtool"
)

const floodedSites = `
:$PORT {
	respond ok
}
:$PORT_LISTED {
	ip_acl deny 127.0.0.1
}
:$PORT_SPENT {
	rate_limit 1/h
}`

const floodedNginx = `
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
	limit_req_zone $binary_remote_addr zone=spent:1m rate=1r/m;
	limit_req_log_level info;
	server {
		listen 127.0.0.1:$PORT_SPENT;
		location / {
			limit_req zone=spent;
			empty_gif;
		}
	}
}
`

const floodedHAProxy = `
global
	nbthread 1
	maxconn 1000
defaults
	mode http
	timeout client 1h
	timeout connect 1h
	timeout server 1h
frontend spent
	bind 127.0.0.1:$PORT_SPENT
	stick-table type ip size 1k expire 1d store http_req_rate(1h)
	http-request track-sc0 src
	http-request return status 429 if { sc_http_req_rate(0) gt 1 }
	http-request return status 200
`

var wrkRefusals = regexp.MustCompile(`Non-2xx or 3xx responses: \d{3}`)

// flooding has wrk send from 127.0.0.1 as fast as it is answered. Its unit of work is a millisecond.
func flooding(s *server, port string, connections int, flags ...string) func(*testing.B) int {
	return func(b *testing.B) int {
		const length = 5 * time.Second
		args := append([]string{"-t1", "-c" + strconv.Itoa(connections), "-d" + length.String(), "http://" + s.Address(port)}, flags...)
		output, err := exec.Command("wrk", args...).CombinedOutput()
		if err != nil || wrkRefusals.Match(output) == (port == "PORT") {
			b.Fatalf("wrk on %s: %v\n%s", port, err, output)
		}
		return int(length.Milliseconds())
	}
}

// BenchmarkFlood reports the CPU time that one client's flood costs a server with one thread.
func BenchmarkFlood(b *testing.B) {
	testtool.Find(b, "wrk")
	caddy := func(config string) *server {
		c := ct.New(b)
		c.Env = []string{"GOMAXPROCS=1"}
		return &server{Caddy: c, pid: c.Start(config).PID()}
	}
	files := ct.New(b)
	files.WriteFile("nginx.conf", files.WithPorts(floodedNginx))
	nginx := startProgram(b, files, testtool.Find(b, "nginx", "/usr/sbin/nginx"), "-p", files.Dir, "-c", "nginx.conf", "-e", "stderr")
	files = ct.New(b)
	files.WriteFile("haproxy.cfg", files.WithPorts(floodedHAProxy))
	haproxy := startProgram(b, files, testtool.Find(b, "haproxy", "/usr/sbin/haproxy"), "-db", "-f", "haproxy.cfg")
	unpaced := caddy("{\nguard {\npace_refusals off\n}\n}" + floodedSites)

	var cases []workCase
	add := func(name, baseline, work string, s *server, port string, connections int, flags ...string) {
		cases = append(cases, workCase{comparison{name, baseline, work}, s.pid, flooding(s, port, connections, flags...)})
	}
	// The pacer remembers how a peer behaves, so each way of flooding has a Caddy of its own.
	add("served", "", "Served, on 64 connections", unpaced, "PORT", 64)
	add("list", "served", "Refused by a list", caddy(floodedSites), "PORT_LISTED", 64)
	add("limit", "served", "Refused by a limit", caddy(floodedSites), "PORT_SPENT", 64)
	add("unpaced", "served", "Refused by a limit, with `pace_refusals off`", unpaced, "PORT_SPENT", 64)
	add("nginx", "served", "Refused by nginx's limit", nginx, "PORT_SPENT", 64)
	add("haproxy", "served", "Refused by HAProxy's limit", haproxy, "PORT_SPENT", 64)
	add("reconnecting", "unpaced", "A new connection for each request", caddy(floodedSites), "PORT_SPENT", 64, "-H", "Connection: close")
	add("many", "unpaced", "1,000 connections", caddy(floodedSites), "PORT_SPENT", 1000)
	add("too-many", "unpaced", "6,000 connections, more than are held", caddy(floodedSites), "PORT_SPENT", 6000)
	compare(b, "millisecond of flood", 1, cases)
}
