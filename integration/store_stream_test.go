package integration

import (
	"bufio"
	"fmt"
	"net"
	"testing"
	"time"

	ct "github.com/caddyguard/caddy-guard/internal/caddytest"
	"github.com/caddyguard/caddy-guard/internal/redistest"
)

// storeConnection sends a request on a new connection, which it leaves open,
// and reports whether a line came back: an echo, or a status line.
func storeConnection(t *testing.T, address string) (conn net.Conn, served bool) {
	t.Helper()
	conn, err := net.Dial("tcp", address)
	if err != nil {
		return nil, false // a refusal's reset can overtake the handshake
	}
	t.Cleanup(func() { conn.Close() })
	_ = conn.SetDeadline(time.Now().Add(ct.Patience))
	fmt.Fprint(conn, "GET / HTTP/1.1\r\nHost: example.com\r\n\r\n")
	_, err = bufio.NewReader(conn).ReadString('\n')
	return conn, err == nil
}

func wantStoreConnection(t *testing.T, c *ct.Caddy, port string, want bool) net.Conn {
	t.Helper()
	conn, served := storeConnection(t, c.Address(port))
	if served != want {
		t.Fatalf("a connection to %s: served = %t, want %t", port, served, want)
	}
	return conn
}

func TestStoreCapsConnectionsToAFleetsListeners(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t, redistest.Options{})
	fleet := startStoreFleet(t, 2, `{
		guard {
			`+storeAt(server.URL(), "")+storedLimiter("edge", "unit connections\nconcurrent 1")+`
		}
		servers {
			listener_wrappers {
				guard {
					rate_limit edge
				}
			}
		}
	}
	:$PORT {
		respond ok
	}`)
	held := wantStoreConnection(t, fleet[0], "PORT", true)
	wantStoreConnection(t, fleet[1], "PORT", false)
	held.Close()
	ct.Eventually(t, "the slot on the other node", func() bool {
		_, served := storeConnection(t, fleet[1].Address("PORT"))
		return served
	})
}

func TestStoreOnLayer4(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t, redistest.Options{})
	fleet := startStoreFleet(t, 2, l4Config(storeAt(server.URL(), "")+
		storedLimiter("rate 3/d", "")+
		storedLimiter("other 3/d", "on_store_error allow")+
		storedLimiter("cap", "concurrent 1\non_store_error deny"),
		l4Route("127.0.0.1:$PORT_RATE", "rate_limit rate\necho")+l4Route("127.0.0.1:$PORT_CAP", "rate_limit cap\necho")+
			l4Route("127.0.0.1:$PORT_OTHER", "rate_limit other\necho")))
	for i, want := range []bool{true, true, true, false, false} {
		fleet[i%2].ExpectError(storeDownLine)
		wantStoreConnection(t, fleet[i%2], "PORT_RATE", want)
	}
	fleet[1].WantDecisions(1, "policy=rate", "plane=stream", "result=blocked")

	held := wantStoreConnection(t, fleet[0], "PORT_CAP", true)
	wantStoreConnection(t, fleet[1], "PORT_CAP", false)
	held.Close()
	ct.Eventually(t, "the slot on the other node", func() bool {
		_, served := storeConnection(t, fleet[1].Address("PORT_CAP"))
		return served
	})

	server.Kill()
	wantStoreConnection(t, fleet[0], "PORT_CAP", false)
	wantStoreConnection(t, fleet[0], "PORT_RATE", false)
	wantStoreConnection(t, fleet[0], "PORT_OTHER", true)
	fleet[0].WantDecisions(1, "policy=other", "plane=stream", "result=fail_open")
}
