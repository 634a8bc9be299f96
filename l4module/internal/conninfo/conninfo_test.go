package conninfo

import (
	"crypto/tls"
	"net"
	"net/netip"
	"testing"

	"github.com/mholt/caddy-l4/layer4"
	"github.com/pires/go-proxyproto"
	"go.uber.org/zap"
)

// socket is an accepted connection with a chosen peer.
type socket struct {
	pipe
	peer net.Addr
}

type pipe = net.Conn

func (s *socket) RemoteAddr() net.Addr { return s.peer }

// embedding wraps a connection as the throttle handler does.
type embedding struct{ net.Conn }

func tcpAddr(text string) *net.TCPAddr {
	return net.TCPAddrFromAddrPort(netip.MustParseAddrPort(text))
}

func TestFactsUnderWrappers(t *testing.T) {
	client, server := net.Pipe()
	defer client.Close()
	header := proxyproto.HeaderProxyFromAddrs(2, tcpAddr("192.0.2.7:4000"), tcpAddr("192.0.2.1:443"))
	if err := header.SetTLVs([]proxyproto.TLV{{Type: 0xEA, Value: []byte("first")}, {Type: 0xEA, Value: []byte("second")}}); err != nil {
		t.Fatal(err)
	}
	go func() { _, _ = header.WriteTo(client) }()

	accepted := &socket{server, tcpAddr("127.0.0.9:5000")}
	cx := layer4.WrapConnection(accepted, nil, zap.NewNop())
	if got := ProxyTLV(cx, 0xEA); got != "" {
		t.Errorf("TLV %q before any header", got)
	}
	cx = cx.Wrap(proxyproto.NewConn(cx))
	cx = cx.Wrap(embedding{tls.Server(cx, new(tls.Config))})

	if got := Socket(cx); got != accepted {
		t.Errorf("socket is a %T", got)
	}
	if client, peer := RemoteIP(cx).String(), RemoteIP(Socket(cx)).String(); client != "192.0.2.7" || peer != "127.0.0.9" {
		t.Errorf("client %s, peer %s", client, peer)
	}
	if present, absent := ProxyTLV(cx, 0xEA), ProxyTLV(cx, 0xEB); present != "first" || absent != "" {
		t.Errorf("TLVs %q and %q", present, absent)
	}
	if name, seen := ServerName(cx); seen {
		t.Errorf("server name %q before the handshake", name)
	}
	cx.Replacer().Set("l4.tls.server_name", "db.example.com")
	if name, seen := ServerName(cx); name != "db.example.com" || !seen {
		t.Errorf("server name %q, %t", name, seen)
	}
}

func TestRemoteIP(t *testing.T) {
	for want, peer := range map[string]net.Addr{
		"192.0.2.7":  tcpAddr("[::ffff:192.0.2.7]:1"),
		"fe80::1":    &net.UDPAddr{IP: net.ParseIP("fe80::1"), Zone: "eth0"},
		"invalid IP": &net.UnixAddr{Name: "@"},
	} {
		if got := RemoteIP(&socket{peer: peer}).String(); got != want {
			t.Errorf("%s: got %s, want %s", peer, got, want)
		}
	}
}
