package integration

import (
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"slices"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/pires/go-proxyproto"

	ct "github.com/caddyguard/caddy-guard/internal/caddytest"
)

// l4Config is a Caddyfile with these guard definitions and layer4 servers.
func l4Config(definitions, servers string) string {
	return fmt.Sprintf("{\n guard {\n%s\n }\n layer4 {\n%s\n }\n}\n", definitions, servers)
}

// l4Route is a layer4 server with one route.
func l4Route(address, handlers string) string {
	return fmt.Sprintf("%s {\n route {\n%s\n }\n}\n", address, handlers)
}

// l4Backend is a TCP upstream. It greets, reads to the end of the stream, and
// only then answers with what it read.
type l4Backend struct {
	address string
	// proxy is the handler that leads to it.
	proxy string
	dials atomic.Int64
}

const l4Greeting = "hello"

func startL4Backend(t *testing.T) *l4Backend {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { listener.Close() })
	backend := &l4Backend{address: listener.Addr().String(), proxy: "\nproxy " + listener.Addr().String()}
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			backend.dials.Add(1)
			go func() {
				defer conn.Close()
				_, _ = io.WriteString(conn, l4Greeting)
				received, _ := io.ReadAll(conn)
				_, _ = conn.Write(received)
			}()
		}
	}()
	return backend
}

func (b *l4Backend) wantDials(t *testing.T, want int64) {
	t.Helper()
	if got := b.dials.Load(); got != want {
		t.Errorf("the upstream was dialled %d times, want %d", got, want)
	}
}

// l4Outcome is how a TCP client was received.
type l4Outcome string

const (
	l4Served l4Outcome = "served"
	l4Reset  l4Outcome = "reset"
	l4Closed l4Outcome = "closed in order"
)

// l4Client connects from a loopback source, and sends its fragments in turn.
type l4Client struct {
	address, source string
	fragments       []string
}

func l4To(c *ct.Caddy, port string) l4Client {
	return l4Client{address: c.Address(port), source: "127.0.0.1"}
}

func (c l4Client) from(source string) l4Client { c.source = source; return c }

func (c l4Client) sending(fragments ...string) l4Client { c.fragments = fragments; return c }

// open connects and reads the greeting. The connection stays open.
func (c l4Client) open(t *testing.T) (*net.TCPConn, l4Outcome) {
	t.Helper()
	dialer := net.Dialer{LocalAddr: &net.TCPAddr{IP: net.ParseIP(c.source)}}
	conn, err := dialer.Dial("tcp", c.address)
	if err == nil {
		t.Cleanup(func() { conn.Close() })
		_ = conn.SetDeadline(time.Now().Add(ct.Patience))
	}
	for i := 0; err == nil && i < len(c.fragments); i++ {
		if i > 0 {
			time.Sleep(10 * time.Millisecond) // so that each arrives by itself
		}
		_, err = io.WriteString(conn, c.fragments[i])
	}
	greeting := make([]byte, len(l4Greeting))
	if err == nil {
		_, err = io.ReadFull(conn, greeting)
	}
	switch {
	case err == nil && string(greeting) == l4Greeting:
		return conn.(*net.TCPConn), l4Served
	case errors.Is(err, io.EOF):
		return conn.(*net.TCPConn), l4Closed
	case errors.Is(err, syscall.ECONNRESET), errors.Is(err, syscall.EPIPE):
		return nil, l4Reset
	}
	t.Fatalf("connecting to %s: read %q: %v", c.address, greeting, err)
	return nil, ""
}

// hold returns a connection that must be served.
func (c l4Client) hold(t *testing.T) *net.TCPConn {
	t.Helper()
	conn, outcome := c.open(t)
	if outcome != l4Served {
		t.Fatalf("the connection was %s", outcome)
	}
	return conn
}

// want connects once for each outcome, and leaves the connections open.
func (c l4Client) want(t *testing.T, outcomes ...l4Outcome) {
	t.Helper()
	var got []l4Outcome
	for range outcomes {
		_, outcome := c.open(t)
		got = append(got, outcome)
	}
	if !slices.Equal(got, outcomes) {
		t.Errorf("from %s: connections were %q, want %q", c.source, got, outcomes)
	}
}

// l4Finish sends a last text, half-closes, and checks all that the backend read.
func l4Finish(t *testing.T, conn *net.TCPConn, last, want string) {
	t.Helper()
	_, _ = io.WriteString(conn, last)
	_ = conn.CloseWrite()
	if got, err := io.ReadAll(conn); string(got) != want || err != nil {
		t.Errorf("after a half-close: read %.40q, %v; want %.40q", got, err, want)
	}
}

// l4ProxyHeader is a version 2 PROXY header.
func l4ProxyHeader(t *testing.T, source string, tlvs ...proxyproto.TLV) string {
	t.Helper()
	from := net.TCPAddrFromAddrPort(netip.AddrPortFrom(netip.MustParseAddr(source), 4000))
	header := proxyproto.HeaderProxyFromAddrs(2, from, from)
	if err := header.SetTLVs(tlvs); err != nil {
		t.Fatal(err)
	}
	encoded, err := header.Format()
	if err != nil {
		t.Fatal(err)
	}
	return string(encoded)
}

// l4ClientHello is the first flight of Go's TLS client.
func l4ClientHello(serverName string) string {
	client, server := net.Pipe()
	defer server.Close()
	go func() { _ = tls.Client(client, &tls.Config{ServerName: serverName}).Handshake() }()
	flight := make([]byte, 16<<10)
	n, _ := server.Read(flight)
	return string(flight[:n])
}

// l4Fragments cuts a ClientHello inside its record header, and three times more.
func l4Fragments(hello string) []string {
	return []string{hello[:3], hello[3:9], hello[9:60], hello[60:200], hello[200:]}
}

// l4AwaitDecisions waits for a count that no answer to a client announces.
func l4AwaitDecisions(t *testing.T, c *ct.Caddy, want float64, labels ...string) {
	t.Helper()
	ct.Eventually(t, fmt.Sprint(want, " decisions with ", labels), func() bool {
		return c.Metric("caddy_guard_decisions_total", labels...) >= want
	})
	c.WantDecisions(want, labels...)
}
