package host

import (
	"context"
	"encoding/json"
	"errors"
	"net"
	"sync"
	"time"

	"github.com/caddyserver/caddy/v2"
	"github.com/mholt/caddy-l4/layer4"
	"go.uber.org/zap"

	"github.com/caddyguard/caddy-guard/internal/socket"
	"github.com/caddyguard/caddy-guard/internal/unexported"
)

const (
	// probeNetwork is a network in memory, so the probe opens no socket.
	probeNetwork = "guard-probe"
	// probePatience is generous, as only a changed caddy-l4 reaches it.
	probePatience = 30 * time.Second
)

// probeKey holds the probe's handler in the context of its load.
type probeKey struct{}

func init() {
	caddy.RegisterNetwork(probeNetwork, func(ctx context.Context, _, _, _ string, _ uint, _ net.ListenConfig) (any, error) {
		if ctx.Value(probeKey{}) == nil {
			return nil, errors.New(probeNetwork + " is internal to caddy-guard: listen on tcp or udp")
		}
		return &oneDatagram{closed: make(chan struct{})}, nil
	})
	caddy.RegisterModule(new(probeHandler))
}

// probeHandler is for caddy-guard's own use. It gets the one flow of the probe.
type probeHandler struct{ handle layer4.HandlerFunc }

// CaddyModule implements [caddy.Module].
func (*probeHandler) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "layer4.handlers.guard_probe", New: func() caddy.Module { return new(probeHandler) }}
}

// Provision implements [caddy.Provisioner].
func (h *probeHandler) Provision(ctx caddy.Context) error {
	h.handle, _ = ctx.Value(probeKey{}).(layer4.HandlerFunc)
	if h.handle == nil {
		return errors.New("guard_probe is internal to caddy-guard: remove it")
	}
	return nil
}

// Handle implements [layer4.NextHandler].
func (h *probeHandler) Handle(cx *layer4.Connection, _ layer4.Handler) error { return h.handle(cx) }

// checkFlows finds out at load whether flows can be inspected.
var checkFlows = sync.OnceValue(func() error {
	return probeFlow(func(flow net.Conn) error {
		_, err := InspectFlow(flow)
		return err
	})
})

// probeFlow has a server of caddy-l4 open one flow, and puts it to check. The
// type of a flow is unexported, and there is no other way to get hold of one.
func probeFlow(check func(flow net.Conn) error) error {
	checked := make(chan error, 1)
	app, err := startProbe(func(cx *layer4.Connection) error {
		checked <- check(socket.Of(cx))
		return nil
	})
	if err != nil {
		return unexported.Layer4.Unsupported(guardingUDP, err)
	}
	defer func() { _ = app.Stop() }() // closing memory cannot fail
	select {
	case err := <-checked:
		return err
	case <-time.After(probePatience):
		return unexported.Layer4.Unsupported(guardingUDP, errors.New("a datagram opens no flow"))
	}
}

func startProbe(handle layer4.HandlerFunc) (*layer4.App, error) {
	ctx, _ := caddy.NewContext(caddy.Context{Context: context.WithValue(context.Background(), probeKey{}, handle)}) // no module has anything to clean up
	app, server := new(layer4.App), &layer4.Server{
		Listen: []string{probeNetwork + "/memory:0"},
		Routes: layer4.RouteList{{HandlersRaw: []json.RawMessage{json.RawMessage(`{"handler": "guard_probe"}`)}}},
	}
	// The server is added afterwards, so that it gets a silent logger.
	if err := errors.Join(app.Provision(ctx), server.Provision(ctx, zap.NewNop())); err != nil {
		return nil, err
	}
	app.Servers = map[string]*layer4.Server{"probe": server}
	return app, app.Start()
}

// oneDatagram is a listener that receives one datagram in its life.
type oneDatagram struct {
	received bool
	closed   chan struct{}
}

func (c *oneDatagram) ReadFrom(p []byte) (int, net.Addr, error) {
	if c.received {
		<-c.closed
		return 0, nil, net.ErrClosed
	}
	c.received = true
	return copy(p, "probe"), new(net.UDPAddr), nil
}

func (c *oneDatagram) Close() error {
	close(c.closed)
	return nil
}

func (*oneDatagram) WriteTo(p []byte, _ net.Addr) (int, error) { return len(p), nil }
func (*oneDatagram) LocalAddr() net.Addr                       { return new(net.UDPAddr) }
func (*oneDatagram) SetDeadline(time.Time) error               { return nil }
func (*oneDatagram) SetReadDeadline(time.Time) error           { return nil }
func (*oneDatagram) SetWriteDeadline(time.Time) error          { return nil }
