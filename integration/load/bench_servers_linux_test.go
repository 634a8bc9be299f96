package load

import (
	"net"
	"os"
	"os/exec"
	"strings"
	"testing"

	ct "github.com/caddyguard/caddy-guard/internal/caddytest"
	"github.com/caddyguard/caddy-guard/internal/testtool"
)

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

// BenchmarkEndToEnd reports a server's CPU time per request as ns/op, under wrk.
// Each server has one core.
//
// A larger heap is collected less often, which flatters a process that holds
// tables. So beside bare, a process of its own that holds nothing, there is
// unguarded, a site with no policy in the same process as the guarded ones.
func BenchmarkEndToEnd(b *testing.B) {
	testtool.Find(b, "wrk")
	w, files := benchWorld(b), ct.New(b)
	files.WriteFile("unlisted", strings.Join(w.unlisted, "\n")).WriteFile("listed", strings.Join(w.listed, "\n"))
	unlisted, listed := files.Path("unlisted"), files.Path("listed")

	onOneCore := func(config string) *ct.Caddy {
		c := ct.New(b)
		c.Env = []string{"GOMAXPROCS=1"}
		w.writeFiles(c)
		return c.Start(config)
	}
	guarded := onOneCore("{" + guardedSites)
	bare := onOneCore("{" + trustLoopback + "\n}\n:$PORT {\nrespond ok\n}")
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
	interleave(b, 30, []*wrkCase{
		{name: "server=caddy/impl=bare", pid: bare.PID(), address: bare.Address("PORT"), clients: unlisted},
		{name: "server=nginx/impl=bare", pid: nginx, address: files.Address("PORT"), clients: unlisted},
		{name: "server=caddy/impl=allow", pid: guarded.PID(), address: guarded.Address("PORT_ROOMY"), clients: unlisted},
		{name: "server=nginx/impl=allow", pid: nginx, address: files.Address("PORT_ROOMY"), clients: unlisted},
		{name: "server=caddy/impl=list", pid: guarded.PID(), address: guarded.Address("PORT_ROOMY"), clients: listed, refused: true},
		{name: "server=nginx/impl=list", pid: nginx, address: files.Address("PORT_ROOMY"), clients: listed, refused: true},
		{name: "server=caddy/impl=limit", pid: guarded.PID(), address: guarded.Address("PORT_SPENT"), clients: unlisted, refused: true},
		{name: "server=caddy/impl=unguarded", pid: guarded.PID(), address: guarded.Address("PORT"), clients: unlisted},
		{name: "server=caddy/impl=matcher", pid: matcher.PID(), address: matcher.Address("PORT"), clients: unlisted},
	})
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
