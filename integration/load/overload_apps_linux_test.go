package load

import (
	"cmp"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	ct "github.com/caddyguard/caddy-guard/internal/caddytest"
	"github.com/caddyguard/caddy-guard/internal/testtool"
)

// sleepingApp has workers that take requests in turn and sleep. As in most applications,
// a request stays in the queue when its client leaves. The query can have:
//
//	work=1s   what the request takes of a worker
//	idle=5s   how long it waits without a worker, like a long poll
//	tail=5s   how long its answer goes on after the first byte
type sleepingApp struct {
	address string
	workers int
	// usual is the work of other requests, and worked the workers' time so far, both in nanoseconds.
	usual, worked atomic.Int64
}

type job struct {
	work time.Duration
	done chan struct{}
}

func startSleepingApp(t testing.TB, workers int, work time.Duration) *sleepingApp {
	a, queue, closed := &sleepingApp{workers: workers}, make(chan job, 1<<16), make(chan struct{})
	a.usual.Store(int64(work))
	for range workers {
		go a.work(queue, closed)
	}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		option := func(name string) time.Duration {
			d, _ := time.ParseDuration(r.URL.Query().Get(name)) // zero if it is absent
			return d
		}
		_, _ = io.Copy(io.Discard, r.Body) // a broken upload takes a worker too
		time.Sleep(option("idle"))
		j := job{cmp.Or(option("work"), time.Duration(a.usual.Load())), make(chan struct{})}
		queue <- j
		select {
		case <-j.done:
		case <-r.Context().Done():
			return
		}
		if tail := option("tail"); tail > 0 {
			w.(http.Flusher).Flush()
			time.Sleep(tail)
		}
	}))
	t.Cleanup(server.Close)
	t.Cleanup(func() { close(closed) })
	a.address = server.Listener.Addr().String()
	return a
}

func (a *sleepingApp) work(queue <-chan job, closed <-chan struct{}) {
	for {
		select {
		case j := <-queue:
			began := time.Now()
			time.Sleep(j.work)
			a.worked.Add(int64(time.Since(began)))
			close(j.done)
		case <-closed:
			return
		}
	}
}

// use returns the part of the workers' time that is used in a span, once that has passed.
func (a *sleepingApp) use(start time.Time, from, to time.Duration) <-chan float64 {
	part := make(chan float64, 1)
	go func() {
		time.Sleep(time.Until(start.Add(from)))
		before := a.worked.Load()
		time.Sleep(time.Until(start.Add(to)))
		part <- float64(a.worked.Load()-before) / float64(to-from) / float64(a.workers)
	}()
	return part
}

// startInFront starts a Caddy with some directives before a handler.
func startInFront(t testing.TB, directives, handler string) *ct.Caddy {
	return ct.Start(t, inFront(directives, handler))
}

func inFront(directives, handler string) string {
	return strings.Replace(ct.Site("", directives), "respond ok", handler, 1)
}

// startPHP runs PHP-FPM with a page that hashes a password, as a login does. It returns the handler for it.
func startPHP(t testing.TB) (handler string) {
	files := ct.New(t).WriteFile("index.php", `<?php echo password_hash("secret", PASSWORD_BCRYPT, ["cost" => 8]);`)
	files.WriteFile("fpm.conf", files.WithPorts("[global]\nerror_log = /dev/null\n[www]\nlisten = 127.0.0.1:$PORT\nlisten.backlog = 4096\npm = static\npm.max_children = 8\n"))
	program := testtool.Find(t, "php-fpm", "php-fpm8.2", "php-fpm8.3", "php-fpm8.4", "/usr/sbin/php-fpm8.2")
	startListening(t, files, "PORT", program, "--no-php-ini", "--nodaemonize", "--allow-to-run-as-root", "--fpm-config", files.Path("fpm.conf"))
	return "root * " + files.Dir + "\nphp_fastcgi " + files.Address("PORT")
}

// startNode runs a Node.js server that does the same on its one thread.
func startNode(t testing.TB) (handler string) {
	files := ct.New(t)
	files.WriteFile("app.js", files.WithPorts(`require("http").createServer((request, response) =>
		response.end(require("crypto").pbkdf2Sync("secret", "salt", 20000, 32, "sha256"))).listen($PORT, "127.0.0.1", 4096);`))
	startListening(t, files, "PORT", testtool.Find(t, "node"), "app.js")
	return "reverse_proxy " + files.Address("PORT")
}

// startListening runs a program in a directory, with its children, until the test ends. It returns once a port is open.
func startListening(t testing.TB, files *ct.Caddy, port, path string, args ...string) (pid int) {
	cmd := exec.Command(path, args...)
	cmd.Dir, cmd.Stderr, cmd.SysProcAttr = files.Dir, os.Stderr, &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGTERM}
	must(t, cmd.Start())
	t.Cleanup(func() {
		_ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL)
		_ = cmd.Wait() // it was killed
	})
	ct.Eventually(t, path+" to listen", func() bool {
		conn, err := net.Dial("tcp", files.Address(port))
		return err == nil && conn.Close() == nil
	})
	return cmd.Process.Pid
}
