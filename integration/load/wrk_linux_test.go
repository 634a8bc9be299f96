package load

import (
	"fmt"
	"os"
	"os/exec"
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

// wrkCase is one port of a server, and the clients that wrk claims to be. wrk
// cannot run for less than a second, so it is paused between its turns.
type wrkCase struct {
	name    string
	pid     int
	address string
	clients string // a file
	refused bool

	sent   int
	wrk    *exec.Cmd
	output strings.Builder
}

const (
	wrkTurn = 50 * time.Millisecond
	// cpuTick is longer than the kernel takes to account for a running thread.
	cpuTick = 6 * time.Millisecond
)

func (c *wrkCase) String() string { return c.name }

func (c *wrkCase) takeTurn(b *testing.B, first, last bool) (turn tally) {
	before := cpuTime(b, c.pid)
	if first {
		c.start(b)
		for deadline := time.Now().Add(time.Minute); cpuTime(b, c.pid)-before < cpuTick && time.Now().Before(deadline); {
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
	for previous := -cpuTick; turn.took-previous > cpuTick/10; {
		time.Sleep(cpuTick)
		previous, turn.took = turn.took, cpuTime(b, c.pid)-before
	}
	return turn
}

func (c *wrkCase) start(b *testing.B) {
	script := c.clients + ".lua"
	must(b, os.WriteFile(script, []byte(rotateScript), 0o600))
	c.output.Reset()
	c.wrk = exec.CommandContext(b.Context(), "wrk", "-t1", "-c32", "-d10m", "--timeout", "1m", "-s", script, "http://"+c.address,
		"--", c.clients, strconv.Itoa(c.sent))
	c.wrk.Stdout, c.wrk.Stderr = &c.output, &c.output
	must(b, c.wrk.Start())
}

func (c *wrkCase) finish(b *testing.B) (answered int) {
	must(b, c.wrk.Process.Signal(os.Interrupt))
	err := c.wrk.Wait()
	var refused, failed, want int
	if _, totals, _ := strings.Cut(c.output.String(), "totals"); err == nil {
		_, err = fmt.Sscan(totals, &answered, &refused, &failed)
	}
	if c.refused {
		want = answered
	}
	if err != nil || answered == 0 || failed > 0 || refused != want {
		b.Fatalf("wrk: %v; want %d refusals and no socket error:\n%s", err, want, &c.output)
	}
	c.sent += answered
	return answered
}
