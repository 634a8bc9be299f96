package l4module

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/caddyserver/caddy/v2"
	"github.com/mholt/caddy-l4/layer4"

	"github.com/caddyguard/caddy-guard/engine"
	"github.com/caddyguard/caddy-guard/internal/socket"
	"github.com/caddyguard/caddy-guard/l4module/internal/contain"
	"github.com/caddyguard/caddy-guard/l4module/internal/host"
	"github.com/caddyguard/caddy-guard/l4module/internal/udpflow"
)

// matcher is true when its gate allows the connection or flow. Every matcher is one.
type matcher struct {
	gate       *engine.Gate
	inListener bool
	// verdictVar is the connection variable that keeps the answer. Matchers
	// that ask the same policies share it, so `@ok` and `@over not ...` charge once.
	verdictVar string
	// tls and hello are set when a key needs the ClientHello: a tls matcher
	// beside this one may run after it.
	tls   layer4.ConnMatcher
	hello helloReader
	// config ends when the config is unloaded.
	config      context.Context
	idleTimeout time.Duration
}

// verdict is a kept answer. A PROXY header changes the client, and so voids it.
type verdict struct {
	client  netip.Addr
	allowed bool
	// final is set after a fault, which is not to be met twice.
	final bool
}

func (m *matcher) provision(ctx caddy.Context, d engine.Directive, origin engine.Origin) error {
	name := caddy.GetModuleName(ctx.Module())
	here, err := locate(ctx)
	if err != nil {
		return origin.Wrap(name, err)
	}
	label := here.Label(func(module string, config json.RawMessage) bool {
		return module == name && isWritten(d, config)
	})
	here.CutBefore(0)
	attached, err := attach(ctx, d, here, engine.Placement{Matcher: true, Label: label})
	if err != nil {
		return err
	}
	*m = matcher{
		gate: attached.Gate, inListener: here.InListener,
		verdictVar: verdictVar(d, attached.Gate), config: lifeOf(ctx),
		idleTimeout: here.IdleTimeout,
	}
	if !needsClientHello(m.gate) {
		return nil
	}
	if here.Datagrams {
		return origin.Wrap(name, errSNIMatcherUDP)
	}
	if m.hello, err = newHelloReader(ctx); err != nil {
		return err
	}
	tls, err := ctx.LoadModuleByID("layer4.matchers.tls", json.RawMessage("{}"))
	m.tls, _ = tls.(layer4.ConnMatcher)
	return err
}

func verdictVar(d engine.Directive, gate *engine.Gate) string {
	var names []string
	for _, p := range gate.Policies() {
		names = append(names, p.Name())
	}
	slices.Sort(names)
	limiter, _ := d.(engine.RateLimitDirective)
	return fmt.Sprintf("guard.verdict %q %d", names, limiter.Cost)
}

// Match implements [layer4.ConnMatcher].
func (m *matcher) Match(cx *layer4.Connection) (allowed bool, err error) {
	defer contain.Fault(func(cause error) {
		allowed, err = !m.gate.Fault(cause), nil
		cx.SetVar(m.verdictVar, verdict{allowed: allowed, final: true})
	})
	kept, asked := cx.GetVar(m.verdictVar).(verdict)
	if kept.final {
		return kept.allowed, nil
	}
	client := socket.Address(cx.RemoteAddr())
	if asked && kept.client == client {
		return kept.allowed, nil
	}
	var flow *udpflow.Flow
	if accepted := socketOf(cx); host.IsFlow(accepted) {
		// A flow that matches no route ends unread, which can hang the listener.
		if flow, err = udpflow.Adopt(m.config, cx, accepted, m.idleTimeout); err != nil {
			return false, err
		}
	}
	if m.inListener {
		host.DetachBuffer(cx)
	}
	if err := m.readHello(cx); err != nil {
		return false, err
	}
	refused, _ := decide(m.gate, cx) // a matcher cannot have `concurrent`
	if refused != nil && refused.Reason.IsBan() {
		turnAway(cx, flow, refused)
		return false, errBanned
	}
	cx.SetVar(m.verdictVar, verdict{client: client, allowed: refused == nil})
	return refused == nil, nil
}

// errBanned ends the routing. To answer false would hand a banned client to the
// next route, so a client could earn a ban to get past one that turns matches away.
var errBanned = errors.New("the client is banned, and a guard matcher has refused it")

// turnAway keeps a flow for a while, since caddy-l4 logs the error of each new one.
func turnAway(cx *layer4.Connection, flow *udpflow.Flow, refused *engine.Decision) {
	if flow == nil {
		socket.Reset(cx)
	} else {
		discard(flow, refused)
	}
}

// readHello mostly fails with a request for more bytes. caddy-l4 closes a client
// that does not send them, so limiters that refuse no one do their own waiting.
func (m *matcher) readHello(cx *layer4.Connection) (err error) {
	if m.tls == nil || m.gate.Off() {
		return nil
	}
	if !m.gate.MayRefuse() {
		m.hello.await(cx)
	} else if _, seen := serverName(cx); !seen {
		_, err = m.tls.Match(cx)
	}
	return err
}
