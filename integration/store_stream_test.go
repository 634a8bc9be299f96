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
