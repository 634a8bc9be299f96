package load

import (
	"bytes"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	ct "github.com/caddyguard/caddy-guard/internal/caddytest"
	"github.com/caddyguard/caddy-guard/internal/testtool"
)

// rotateScript has wrk claim each address of a file in turn, from an offset.
const rotateScript = `
local requests, at = {}, 0
function init(args)
	local head = "GET / HTTP/1.1\r\nHost: localhost\r\nX-Forwarded-For: "
	for client in io.lines(args[1]) do requests[#requests + 1] = head .. client .. "\r\n\r\n" end
	at = tonumber(args[2])
end
function request()
	at = at % #requests + 1
	return requests[at]
end
function done(summary)
	local e = summary.errors
	io.write(string.format("totals %d %d %d\n", summary.requests, e.status, e.connect + e.read + e.write))
end
`

// nginxConfig answers with empty_gif, because `return` comes before limit_req.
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
	set_real_ip_from 127.0.0.1;
	real_ip_header X-Forwarded-For;
	geo $listed {
		default 0;
		include blocklist.conf;
	}
	limit_req_zone $binary_remote_addr zone=roomy:32m rate=600r/m;
	server {
		listen 127.0.0.1:$PORT;
		location / { empty_gif; }
	}
	server {
		listen 127.0.0.1:$PORT_ROOMY;
		location / {
			if ($listed) { return 403; }
			limit_req zone=roomy burst=600 nodelay;
			empty_gif;
		}
	}
}
`

// wrkCase is one port of a server, and the clients that wrk claims to be.
type wrkCase struct {
	name    string
	pid     int
	address string
	clients string // a file
	refused bool
	sent    int
}

func (c *wrkCase) String() string { return c.name }

// BenchmarkEndToEnd reports a server's CPU time per request as ns/op. Run it with
// -benchtime 1x: an iteration is one second of wrk. Each server has one core.
//
// A larger heap is collected less often, which flatters a process that holds
// tables. So bare is a site with no policy in the same process as the guarded
// ones, and empty is a process of its own that holds nothing.
func BenchmarkEndToEnd(b *testing.B) {
	wrk := testtool.Find(b, "wrk")
	w, files := benchWorld(b), ct.New(b)
	files.WriteFile("rotate.lua", rotateScript).
		WriteFile("unlisted", strings.Join(w.unlisted, "\n")).
		WriteFile("listed", strings.Join(w.listed, "\n"))
	unlisted, listed := files.Path("unlisted"), files.Path("listed")

	onOneCore := func(config string) *ct.Caddy {
		c := ct.New(b)
		c.Env = []string{"GOMAXPROCS=1"}
		w.writeFiles(c)
		return c.Start(config)
	}
	guarded := onOneCore("{" + guardedSites)
	empty := onOneCore("{" + trustLoopback + "\n}\n:$PORT {\nrespond ok\n}")
	matcher := onOneCore("{" + trustLoopback + "\n}\n:$PORT {\n@listed client_ip" + formatEach(" %s", w.blocklist[:100_000]) +
		"\nrespond @listed 403\nrespond ok\n}")
	nginx := startNginx(b, files, w)

	for _, port := range []string{"PORT_ROOMY", "PORT_SPENT"} {
		p := dialPipeline(b, guarded.Address(port))
		for _, client := range w.unlisted {
			p.queue("/", client)
		}
		if admitted := p.finish()[200]; admitted != benchClients {
			b.Fatalf("%d of %d new clients were admitted", admitted, benchClients)
		}
	}
	inRounds(b, []*wrkCase{
		{name: "impl=empty", pid: empty.PID(), address: empty.Address("PORT"), clients: unlisted},
		{name: "impl=guard-allow", pid: guarded.PID(), address: guarded.Address("PORT_ROOMY"), clients: unlisted},
		{name: "impl=bare", pid: guarded.PID(), address: guarded.Address("PORT"), clients: unlisted},
		{name: "impl=guard-limit", pid: guarded.PID(), address: guarded.Address("PORT_SPENT"), clients: unlisted, refused: true},
		{name: "impl=guard-list", pid: guarded.PID(), address: guarded.Address("PORT_ROOMY"), clients: listed, refused: true},
		{name: "impl=matcher", pid: matcher.PID(), address: matcher.Address("PORT"), clients: unlisted},
		{name: "impl=nginx-allow", pid: nginx, address: files.Address("PORT_ROOMY"), clients: unlisted},
		{name: "impl=nginx", pid: nginx, address: files.Address("PORT"), clients: unlisted},
		{name: "impl=nginx-list", pid: nginx, address: files.Address("PORT_ROOMY"), clients: listed, refused: true},
	}, func(b *testing.B, c *wrkCase) {
		cpuBefore, sentBefore := cpuTime(b, c.pid), c.sent
		for b.Loop() {
			c.runWrk(b, wrk, files.Path("rotate.lua"))
		}
		b.ReportMetric(float64(cpuTime(b, c.pid)-cpuBefore)/float64(c.sent-sentBefore), "ns/op")
	})
}

func (c *wrkCase) runWrk(b *testing.B, wrk, script string) {
	output, err := exec.Command(wrk, "-t1", "-c32", "-d1s", "-s", script, "http://"+c.address,
		"--", c.clients, strconv.Itoa(c.sent)).CombinedOutput()
	var answered, refused, failed, want int
	if _, totals, _ := strings.Cut(string(output), "totals"); err == nil {
		_, err = fmt.Sscan(totals, &answered, &refused, &failed)
	}
	if c.refused {
		want = answered
	}
	if err != nil || answered == 0 || failed > 0 || refused != want {
		b.Fatalf("wrk: %v; want %d refusals and no socket error:\n%s", err, want, output)
	}
	c.sent += answered
}

// startNginx serves on the ports of an instance that runs no Caddy.
func startNginx(b *testing.B, files *ct.Caddy, w *world) (pid int) {
	files.WriteFile("nginx.conf", files.WithPorts(nginxConfig)).WriteFile("blocklist.conf", formatEach("%s 1;\n", w.blocklist))
	nginx := exec.Command(testtool.Find(b, "nginx", "/usr/sbin/nginx"), "-p", files.Dir, "-c", "nginx.conf", "-e", "stderr")
	nginx.Stderr = os.Stderr
	must(b, nginx.Start())
	b.Cleanup(func() {
		_ = nginx.Process.Kill()
		_ = nginx.Wait()
	})
	ct.Eventually(b, "nginx to start", func() bool {
		conn, err := net.Dial("tcp", files.Address("PORT_ROOMY"))
		return err == nil && conn.Close() == nil
	})
	return nginx.Process.Pid
}

// cpuTime is how long the threads of a process have run, in user and kernel mode.
func cpuTime(t testing.TB, pid int) (total time.Duration) {
	threads, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/schedstat", pid)) // the pattern is valid
	if len(threads) == 0 {
		t.Skip("CPU time is read from Linux's /proc")
	}
	for _, thread := range threads {
		fields, err := os.ReadFile(thread)
		must(t, err)
		var ran time.Duration
		_, err = fmt.Fscan(bytes.NewReader(fields), &ran)
		must(t, err)
		total += ran
	}
	return total
}
