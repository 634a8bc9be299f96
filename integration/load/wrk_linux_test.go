package load

import (
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"
)

// rotateScript has wrk claim each address of a file in turn, from an offset.
const rotateScript = `
local requests, at = {}, 0
function init(args)
	local head = "GET / HTTP/1.1\r\nHost: localhost\r\n" .. (args[3] or "") .. "X-Forwarded-For: "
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

// clientFile has one address a line.
type clientFile struct {
	path      string
	addresses []string
}

func writeClients(b *testing.B, addresses []string) *clientFile {
	path := filepath.Join(b.TempDir(), "clients")
	must(b, os.WriteFile(path, []byte(strings.Join(addresses, "\n")), 0o600))
	must(b, os.WriteFile(path+".lua", []byte(rotateScript), 0o600))
	return &clientFile{path, addresses}
}

// wrkCase is one port of a server, and the clients that wrk claims to be. wrk
// cannot run for less than a second, so it is paused between its turns.
type wrkCase struct {
	name    string
	server  *server
	port    string
	clients *clientFile
	status  int
	// header has further lines of each request.
	header string

	sent   int
	wrk    *exec.Cmd
	output strings.Builder
}

const (
	wrkTurns = 30
	wrkTurn  = 50 * time.Millisecond
	// checkedClients is how many clients have their status checked in each round.
	// wrk itself only tells the answers below 400 from the rest.
	checkedClients = 256
)

func (c *wrkCase) String() string { return c.name }

func (c *wrkCase) takeTurn(b *testing.B, first, last bool) (turn tally) {
	pid := c.server.pid
	if first {
		if c.server.beforeRound != nil {
			c.server.beforeRound(c.port)
		}
		wantStatus(b, c.status, c.server.Address(c.port), "/", c.clients.addresses[:checkedClients])
		settledCPUTime(b, pid)
	}
	before := cpuTime(b, pid)
	if first {
		c.start(b)
		for deadline := time.Now().Add(time.Minute); cpuTime(b, pid)-before < cpuTick && time.Now().Before(deadline); {
			time.Sleep(cpuTick)
		}
	}
	must(b, c.wrk.Process.Signal(syscall.SIGCONT))
	time.Sleep(wrkTurn)
	if last {
		turn.requests = c.finish(b)
	} else {
		must(b, c.wrk.Process.Signal(syscall.SIGSTOP))
	}
	// The requests under way belong to this turn.
	turn.took = settledCPUTime(b, pid) - before
	return turn
}

func (c *wrkCase) start(b *testing.B) {
	c.output.Reset()
	c.wrk = exec.CommandContext(b.Context(), "wrk", "-t1", "-c32", "-d10m", "--timeout", "1m", "-s", c.clients.path+".lua",
		"http://"+c.server.Address(c.port), "--", c.clients.path, strconv.Itoa(c.sent), c.header)
	c.wrk.Stdout, c.wrk.Stderr = &c.output, &c.output
	must(b, c.wrk.Start())
}

func (c *wrkCase) finish(b *testing.B) (answered int) {
	err := interrupt(c.wrk)
	var refused, failed, want int
	if _, totals, _ := strings.Cut(c.output.String(), "totals"); err == nil {
		_, err = fmt.Sscan(totals, &answered, &refused, &failed)
	}
	if c.status >= http.StatusBadRequest {
		want = answered
	}
	if err != nil || answered == 0 || failed > 0 || refused != want {
		b.Fatalf("%s: wrk: %v; want %d refusals and no socket error:\n%s", c, err, want, &c.output)
	}
	c.sent += answered
	return answered
}

// interrupt repeats its signal, since wrk sleeps on unless its main thread gets it.
func interrupt(wrk *exec.Cmd) error {
	exited := make(chan error)
	go func() { exited <- wrk.Wait() }()
	for {
		_ = wrk.Process.Signal(os.Interrupt) // it may have just exited
		select {
		case err := <-exited:
			return err
		case <-time.After(wrkTurn):
		}
	}
}
