package load

import (
	"errors"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	ct "github.com/caddyguard/caddy-guard/internal/caddytest"
	"github.com/caddyguard/caddy-guard/internal/netnstest"
)

// attemptCase has a banned peer try to connect. On loopback the kernel handles a packet
// in its sender's time, so the peer's CPU and the server's are the whole machine's.
type attemptCase struct {
	comparison
	server *ct.Caddy
	// dropped means that no answer comes, so the peer gives up after its first packet.
	dropped bool
}

func (c *attemptCase) String() string { return c.name }

func (c *attemptCase) takeTurn(b *testing.B, _, _ bool) tally {
	const attempts = 200
	server, began := cpuTime(b, c.server.PID()), ownCPUTime(b)
	for range attempts {
		c.attempt(b)
	}
	peer := ownCPUTime(b) - began
	return tally{requests: attempts, took: peer + settledCPUTime(b, c.server.PID()) - server}
}

// ownCPUTime is exact for a thread that is running, which [cpuTime] is not.
func ownCPUTime(b *testing.B) time.Duration {
	var used unix.Timespec
	must(b, unix.ClockGettime(unix.CLOCK_PROCESS_CPUTIME_ID, &used))
	return time.Duration(used.Nano())
}

func (c *attemptCase) attempt(b *testing.B) {
	kind := syscall.SOCK_STREAM
	if c.dropped {
		kind |= syscall.SOCK_NONBLOCK
	}
	fd, err := syscall.Socket(syscall.AF_INET, kind, 0)
	must(b, err)
	defer syscall.Close(fd)
	must(b, syscall.Bind(fd, &syscall.SockaddrInet4{Addr: [4]byte{203, 0, 113, 7}}))
	err = syscall.Connect(fd, &syscall.SockaddrInet4{Addr: [4]byte{127, 0, 0, 1}, Port: c.server.Port("PORT")})
	for !c.dropped && (err == nil || errors.Is(err, syscall.EINTR)) {
		_, err = syscall.Read(fd, make([]byte, 1))
	}
	if c.dropped && !errors.Is(err, syscall.EINPROGRESS) || !c.dropped && !errors.Is(err, syscall.ECONNRESET) {
		b.Fatalf("%s: the attempt ends with %v", c, err)
	}
}

// BenchmarkNFTables reports the machine's CPU time for an attempt to connect, the peer's own included.
func BenchmarkNFTables(b *testing.B) {
	if !netnstest.Enter(b) {
		return
	}
	start := func(options string) *ct.Caddy {
		c := ct.New(b)
		c.Env = []string{"GOMAXPROCS=1"}
		c.Start("{\nguard {\n" + options + "\n}\nservers {\nlistener_wrappers {\nguard {\ndrop_banned\n}\n}\n}\n}\n:$PORT {\nrespond ok\n}")
		c.Admin("/guard/ban", ct.Post("application/json", `{"target": "203.0.113.7", "for": "1d"}`))
		return c
	}
	cases := []*attemptCase{
		{comparison{"reset", "", "A banned peer under drop_banned"}, start(""), false},
		{comparison{"dropped", "reset", "The same under nftables"}, start("nftables"), true},
	}
	ruleset := func() string { return netnstest.Run(b, "nft", "list", "ruleset") }
	ct.Eventually(b, "the ban to reach the kernel", func() bool { return strings.Contains(ruleset(), "203.0.113.7") })
	interleave(b, 20, cases).print("connection", []comparison{cases[0].comparison, cases[1].comparison})
	if strings.Contains(ruleset(), "counter packets 0 ") {
		b.Fatal("the kernel has dropped nothing")
	}
}
