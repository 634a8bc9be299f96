package socket

import (
	"crypto/tls"
	"errors"
	"io"
	"net"
	"slices"
	"syscall"
	"testing"

	"github.com/pires/go-proxyproto"
)

// embedding wraps a connection as Caddy and caddy-l4 do.
type embedding struct{ net.Conn }

func TestSocketUnderWrappers(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	client, err := net.Dial("tcp", listener.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	defer client.Close()
	accepted, err := listener.Accept()
	if err != nil {
		t.Fatal(err)
	}
	wrapped := &embedding{tls.Server(embedding{proxyproto.NewConn(accepted)}, new(tls.Config))}

	// The client has sent nothing, so any of these would hang if it read.
	if layers := slices.Collect(Layers(wrapped)); len(layers) != 5 || Of(wrapped) != accepted {
		t.Errorf("%d layers, ending in a %T", len(layers), Of(wrapped))
	}
	if !AwaitsProxyHeader(wrapped) || AwaitsProxyHeader(embedding{accepted}) {
		t.Error("the PROXY layer is misreported")
	}
	if peer := Peer(wrapped).String(); peer != "127.0.0.1" {
		t.Errorf("peer %s", peer)
	}
	Reset(wrapped)
	if _, err := io.ReadAll(client); !errors.Is(err, syscall.ECONNRESET) {
		t.Errorf("the client got %v, want a reset", err)
	}
}

func TestAddress(t *testing.T) {
	for want, address := range map[string]net.Addr{
		"192.0.2.7":  &net.TCPAddr{IP: net.ParseIP("::ffff:192.0.2.7")},
		"fe80::1":    &net.UDPAddr{IP: net.ParseIP("fe80::1"), Zone: "eth0"},
		"invalid IP": &net.UnixAddr{Name: "@"},
	} {
		if got := Address(address).String(); got != want {
			t.Errorf("%s: got %s, want %s", address, got, want)
		}
	}
}
