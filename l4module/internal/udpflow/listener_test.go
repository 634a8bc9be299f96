package udpflow

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"sync"
	"testing"
	"time"

	"github.com/caddyserver/caddy/v2"
	"github.com/mholt/caddy-l4/layer4"
)

const patience = 30 * time.Second

// scripted is a matcher and a handler that does what its test says.
type scripted struct {
	// Peek is how many bytes the matcher needs.
	Peek   int `json:"peek"`
	handle script
	config context.Context
	id     caddy.ModuleID
}

type script func(config context.Context, cx *layer4.Connection)

type (
	scriptKey struct{}
	serverKey struct{}
)

func init() {
	caddy.RegisterModule(&scripted{id: "layer4.matchers.scripted"})
	caddy.RegisterModule(&scripted{id: "layer4.handlers.scripted"})
}

func (s *scripted) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: s.id, New: func() caddy.Module { return &scripted{id: s.id} }}
}

func (s *scripted) Provision(ctx caddy.Context) error {
	s.handle, s.config = ctx.Value(scriptKey{}).(script), ctx
	return nil
}

func (s *scripted) Match(cx *layer4.Connection) (bool, error) {
	if len(cx.MatchingBytes()) < s.Peek {
		return false, layer4.ErrConsumedAllPrefetchedBytes
	}
	return true, nil
}

func (s *scripted) Handle(cx *layer4.Connection, _ layer4.Handler) error {
	s.handle(s.config, cx)
	return nil
}

// listener is caddy-l4's own UDP server, running one script for each flow.
type listener struct {
	peek int
	idle time.Duration

	address string
	stop    func()
}

func (l listener) start(t *testing.T, handle script) listener {
	t.Helper()
	probe, err := net.ListenPacket("udp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	l.address = probe.LocalAddr().String()
	probe.Close()

	var app layer4.App
	config := fmt.Sprintf(`{"servers": {"s": {"listen": ["udp/%s"], "idle_timeout": %d, "matching_timeout": "1m",
		"routes": [{"match": [{"scripted": {"peek": %d}}], "handle": [{"handler": "scripted"}]}]}}}`, l.address, l.idle, l.peek)
	if err := json.Unmarshal([]byte(config), &app); err != nil {
		t.Fatal(err)
	}
	values := context.WithValue(context.WithValue(context.Background(), scriptKey{}, handle), serverKey{}, app.Servers["s"])
	ctx, cancel := caddy.NewContext(caddy.Context{Context: values})
	if err := app.Provision(ctx); err != nil {
		t.Fatal(err)
	}
	if err := app.Start(); err != nil {
		t.Fatal(err)
	}
	l.stop = sync.OnceFunc(func() { _ = app.Stop(); cancel() })
	t.Cleanup(l.stop)
	return l
}

// send opens a flow with the datagrams.
func (l listener) send(t *testing.T, datagrams ...string) net.Conn {
	t.Helper()
	client, err := net.Dial("udp", l.address)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { client.Close() })
	write(t, client, datagrams...)
	return client
}

func write(t *testing.T, client net.Conn, datagrams ...string) {
	t.Helper()
	for _, datagram := range datagrams {
		if _, err := io.WriteString(client, datagram); err != nil {
			t.Fatal(err)
		}
	}
}

func adopt(config context.Context, cx *layer4.Connection, socket net.Conn) *Flow {
	flow, err := Adopt(config, cx, socket, time.Duration(config.Value(serverKey{}).(*layer4.Server).IdleTimeout))
	if err != nil {
		panic(err)
	}
	return flow
}

func receive[T any](t *testing.T, from <-chan T) T {
	t.Helper()
	select {
	case value := <-from:
		return value
	case <-time.After(patience):
		t.Fatal("nothing happened")
		panic("unreachable")
	}
}
