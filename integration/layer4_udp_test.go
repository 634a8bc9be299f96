package integration

import (
	"fmt"
	"io"
	"net"
	"strings"
	"testing"
	"time"

	ct "github.com/caddyguard/caddy-guard/internal/caddytest"
)

// l4Flow is a UDP client on one port.
type l4Flow struct {
	t    *testing.T
	conn net.Conn
}

func openL4Flow(t *testing.T, c *ct.Caddy, port, source string) l4Flow {
	t.Helper()
	conn, err := (&net.Dialer{LocalAddr: &net.UDPAddr{IP: net.ParseIP(source)}}).Dial("udp", c.Address(port))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { conn.Close() })
	return l4Flow{t, conn}
}

func (f l4Flow) send(datagrams ...string) {
	f.t.Helper()
	for _, datagram := range datagrams {
		if _, err := io.WriteString(f.conn, datagram); err != nil {
			f.t.Fatal(err)
		}
	}
}

// receive returns "" if nothing comes in time.
func (f l4Flow) receive(wait time.Duration) string {
	_ = f.conn.SetReadDeadline(time.Now().Add(wait))
	buffer := make([]byte, 9000)
	n, _ := f.conn.Read(buffer)
	return string(buffer[:n])
}

func (f l4Flow) wantNext(datagrams ...string) {
	f.t.Helper()
	for _, want := range datagrams {
		if got := f.receive(ct.Patience); got != want {
			f.t.Fatalf("received %d bytes %.20q, want %d bytes %.20q", len(got), got, len(want), want)
		}
	}
}

func (f l4Flow) wantEcho(datagrams ...string) {
	f.t.Helper()
	f.send(datagrams...)
	f.wantNext(datagrams...)
}

func (f l4Flow) wantSilence() {
	f.t.Helper()
	if got := f.receive(50 * time.Millisecond); got != "" {
		f.t.Errorf("received %.20q, want nothing", got)
	}
}

// awaitEcho repeats a datagram until it comes back, as a UDP client does.
func (f l4Flow) awaitEcho(datagram string) {
	f.t.Helper()
	ct.Eventually(f.t, "an answer to "+datagram, func() bool {
		f.send(datagram)
		for got := "?"; got != ""; {
			if got = f.receive(20 * time.Millisecond); got == datagram {
				return true
			}
		}
		return false
	})
}

// startL4UDPBackend echoes datagrams, and returns its address.
func startL4UDPBackend(t *testing.T) string {
	t.Helper()
	conn, err := net.ListenPacket("udp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { conn.Close() })
	go func() {
		for buffer := make([]byte, 9000); ; {
			n, from, err := conn.ReadFrom(buffer)
			if err != nil {
				return
			}
			_, _ = conn.WriteTo(buffer[:n], from)
		}
	}()
	return conn.LocalAddr().String()
}

func TestLayer4RefusedBurstsLeaveTheListenerServing(t *testing.T) {
	t.Parallel()
	proxy := "\nproxy udp/" + startL4UDPBackend(t)
	servers := map[string]string{
		"PORT_LIST":      "route {\n ip_acl allow 127.0.0.1" + proxy + "\n}",
		"PORT_FLOWS":     "route {\n rate_limit 1/h {\n exempt 127.0.0.1\n}" + proxy + "\n}",
		"PORT_DATAGRAMS": "route {\n rate_limit 1/h {\n exempt 127.0.0.1\n unit datagrams\n}" + proxy + "\n}",
		"PORT_NO_ROUTE":  "@office ip_acl allow 127.0.0.1\n route @office {" + proxy + "\n}",
		"PORT_CLOSE":     "@others not ip_acl allow 127.0.0.1\n route @others {\n close\n}\n route {" + proxy + "\n}",
		// Allowed, but each empty datagram makes proxy stop reading.
		"PORT_ALLOWED": "route {\n ip_acl allow private" + proxy + "\n}",
	}
	var config string
	for port, routes := range servers {
		config += fmt.Sprintf("udp/127.0.0.1:$%s {\n%s\n}\n", port, routes)
	}
	c := ct.Start(t, l4Config("", config))
	c.ExpectError("upstream connection") // proxy, when an answer comes after its flow ended
	for port := range servers {
		welcome := openL4Flow(t, c, port, "127.0.0.1")
		var flooders [4]l4Flow
		for i := range flooders {
			flooders[i] = openL4Flow(t, c, port, "127.0.0.2")
		}
		// A burst fits the socket's buffer, so all 10,000 datagrams reach Caddy.
		for burst := range 100 {
			for i := range 100 {
				flooders[burst%len(flooders)].send(strings.Repeat("x", (burst+i)%7))
			}
			welcome.wantEcho(fmt.Sprint(port, burst))
		}
		openL4Flow(t, c, port, "127.0.0.1").wantEcho("a new client")
	}
	name := func(port, policy string) string { return "policy=layer4/udp/" + c.Address(port) + ":" + policy }
	c.WantDecisions(4, name("PORT_LIST", "ip_acl"), "result=blocked")
	l4AwaitDecisions(t, c, 9999, name("PORT_DATAGRAMS", "rate_limit:per-h"), "result=blocked")
}

// The manual offers this as the way round caddy-l4's hang on long datagrams.
func TestLayer4DatagramLimiterShieldsLaterMatchers(t *testing.T) {
	t.Parallel()
	c := ct.Start(t, l4Config("", l4Route("udp/127.0.0.1:$PORT",
		"rate_limit 1000/s {\n unit datagrams\n}\n subroute {\n @query regexp ^query 5\n route @query {\n echo\n}\n}")))
	openL4Flow(t, c, "PORT", "127.0.0.2").send(strings.Repeat("x", 3000), "1", "2", "3", "4", "5", "6", "7", "8")
	openL4Flow(t, c, "PORT", "127.0.0.1").wantEcho("query")
}

func TestLayer4DeniedFlowStaysDenied(t *testing.T) {
	t.Parallel()
	c := ct.New(t).WriteFile("office.txt", "127.0.0.1\n")
	c.Start(l4Config("", l4Route("udp/127.0.0.1:$PORT", "ip_acl allow_file office.txt {\n reload_interval 1s\n}\n echo")))
	allowed, denied := openL4Flow(t, c, "PORT", "127.0.0.1"), openL4Flow(t, c, "PORT", "127.0.0.2")
	allowed.wantEcho("a")
	denied.send("a")
	l4AwaitDecisions(t, c, 1, "result=blocked")

	c.WriteFile("office.txt", "127.0.0.2 # swapped\n")
	ct.Eventually(t, "the new list", func() bool { return c.Metric("caddy_guard_source_reloads_total", "result=success") > 0 })
	denied.send("b")
	allowed.wantEcho("b")
	openL4Flow(t, c, "PORT", "127.0.0.2").wantEcho("c")
	denied.wantSilence()
	c.WantDecisions(3)
}

func TestLayer4RefusedFlowIsHeldUntilAnEventCouldPass(t *testing.T) {
	t.Parallel()
	c := ct.Start(t, l4Config("", l4Route("udp/127.0.0.1:$PORT", "rate_limit 1/s {\n burst 1\n unit sessions\n}\n echo")))
	first, second := openL4Flow(t, c, "PORT", "127.0.0.1"), openL4Flow(t, c, "PORT", "127.0.0.1")
	first.wantEcho("a")
	second.awaitEcho("b")
	first.wantEcho("c")
	c.WantDecisions(2, "result=allowed")
	if blocked := c.Metric("caddy_guard_decisions_total", "result=blocked"); blocked > 1 {
		t.Errorf("the waiting flow was judged %v times", blocked)
	}
}

func TestLayer4DatagramsAreCountedAndKeptWhole(t *testing.T) {
	t.Parallel()
	proxy := "\nproxy udp/" + startL4UDPBackend(t)
	const limit = "rate_limit 4/h {\n unit datagrams\n}"
	const matcher = "@query regexp ^query 5\n"
	c := ct.Start(t, l4Config("", l4Route("udp/127.0.0.1:$PORT_PLAIN", limit+proxy)+
		"udp/127.0.0.1:$PORT_MATCHED {\n"+matcher+"route @query {\n"+limit+proxy+"\n}\n}\n"+
		l4Route("udp/127.0.0.1:$PORT_BEFORE", limit+"\n subroute {\n"+matcher+"route @query {"+proxy+"\n}\n}")))
	long := strings.Repeat("0123456789", 800)
	for port, first := range map[string][]string{
		"PORT_PLAIN":   {long, "b"},
		"PORT_MATCHED": {"que", "ry"}, // the matcher has taken both
		"PORT_BEFORE":  {"query", "b"},
	} {
		flow := openL4Flow(t, c, port, "127.0.0.1")
		flow.send(first[0], first[1], "", long, "excess", "excess")
		flow.wantNext(first[0], first[1], long)
		policy := "policy=layer4/udp/" + c.Address(port)
		if port == "PORT_MATCHED" {
			policy += "/regexp-count-5-pattern-_query"
		}
		l4AwaitDecisions(t, c, 2, policy+":rate_limit:per-h", "result=blocked")
		flow.wantSilence()
	}
}

func TestLayer4ConcurrentFlows(t *testing.T) {
	t.Parallel()
	config := func(idle string) string {
		return l4Config("", "udp/127.0.0.1:$PORT {\n idle_timeout "+idle+"\n route {\n rate_limit {\n concurrent 1\n}\n}\n route {\n echo\n}\n}")
	}
	c := ct.Start(t, config("1h"))
	first, second := openL4Flow(t, c, "PORT", "127.0.0.1"), openL4Flow(t, c, "PORT", "127.0.0.1")
	first.wantEcho("a")
	second.send("b")
	l4AwaitDecisions(t, c, 1, "result=blocked")

	// A reload ends every flow, so it frees their slots; so does idling out.
	c.Reload(config("100ms"))
	l4AwaitNoneInFlight(t, c)
	second.awaitEcho("c")
	first.awaitEcho("d")
	l4AwaitNoneInFlight(t, c)
}
