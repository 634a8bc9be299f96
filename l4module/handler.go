package l4module

import (
	"context"
	"encoding/json"
	"net"
	"time"

	"github.com/caddyserver/caddy/v2"
	"github.com/mholt/caddy-l4/layer4"
	_ "github.com/mholt/caddy-l4/modules/l4tls" // reads the ClientHello for sni keys
	"go.uber.org/zap"

	"github.com/caddyguard/caddy-guard/engine"
	"github.com/caddyguard/caddy-guard/internal/socket"
	"github.com/caddyguard/caddy-guard/l4module/internal/closewatch"
	"github.com/caddyguard/caddy-guard/l4module/internal/contain"
	"github.com/caddyguard/caddy-guard/l4module/internal/refusal"
	"github.com/caddyguard/caddy-guard/l4module/internal/site"
	"github.com/caddyguard/caddy-guard/l4module/internal/udpflow"
)

// What refused clients can occupy, in the whole process.
const (
	maxRefusalsAtOnce = 1024
	maxHeldFlows      = 4096
)

// These belong to the process because connections outlive their config.
var (
	door        = refusal.NewDoor(maxRefusalsAtOnce)
	pen         = udpflow.NewPen(maxHeldFlows)
	slotHolders closewatch.Watcher
)

// handler applies one directive to connections and flows. Every handler is one.
type handler struct {
	// gate judges a connection or a flow, and datagrams each datagram. One of
	// them may be nil.
	gate, datagrams    *engine.Gate
	refuseAs           refusal.Protocol
	limits, inListener bool
	// hello is a route that matches TLS, set when a key needs the ClientHello.
	hello layer4.RouteList
	// config ends when the config is unloaded.
	config context.Context
}

func (h *handler) provision(ctx caddy.Context, d engine.Directive, refuseAs string, origin engine.Origin) error {
	here, err := site.Locate(ctx)
	switch {
	case err != nil:
	case here.InTee:
		err = errInTee
	case refuseAs != "" && !here.Streams:
		err = errRefuseAsUDP
	}
	if err != nil {
		return origin.Wrap(caddy.GetModuleName(ctx.Module()), err)
	}
	attached, err := attach(ctx, d, here, engine.Placement{Label: here.Label(nil)})
	if err != nil {
		return err
	}
	*h = handler{
		gate: attached.Gate, datagrams: attached.Datagrams,
		refuseAs: refusal.Protocol(refuseAs), limits: isLimiter(attached), inListener: here.InListener, config: ctx,
	}
	if needsClientHello(h.gate) {
		h.hello = layer4.RouteList{{MatcherSetsRaw: []caddy.ModuleMap{{"tls": json.RawMessage("{}")}}}}
		return h.hello.Provision(ctx)
	}
	return nil
}

// passage is what a handler made of a connection or flow.
type passage struct {
	// onward is what the next handler gets, or nil if the client goes no further.
	onward *layer4.Connection
	// hold is kept until socket closes.
	hold   *engine.Hold
	socket net.Conn
}

// Handle implements [layer4.NextHandler]. A refusal is no error, because
// caddy-l4 would log each one.
func (h *handler) Handle(cx *layer4.Connection, next layer4.Handler) error {
	var p passage
	if err := h.admit(cx, &p); p.onward == nil || err != nil {
		return err
	}
	if p.hold != nil {
		// next also returns at the end of the route, with the connection open.
		defer slotHolders.OnClose(p.socket, p.hold.Release)
	}
	return next.Handle(p.onward)
}

// admit fills in p as it goes, so that after a panic p is what holds so far:
// until they have decided, limiters serve and lists refuse.
func (h *handler) admit(cx *layer4.Connection, p *passage) error {
	defer contain.Panic(nil)
	if h.inListener {
		// A copy, because the listener wrapper goes on to read the counters of
		// its own Connection while the HTTP server is writing them.
		cx = cx.Wrap(cx.Conn)
		detachBuffer(cx)
	}
	if h.limits {
		p.onward = cx
		slotHolders.Sweep(time.Now())
	}
	if p.socket = socket.Of(cx); udpflow.Is(p.socket) {
		return h.admitFlow(cx, p)
	}
	if !h.awaitHello(cx) {
		p.onward = nil
		return nil
	}
	var refused *engine.Decision
	if refused, p.hold = decide(h.gate, cx); refused == nil {
		p.onward = cx
		return nil
	}
	p.onward = nil
	h.refuse(cx, refused)
	return nil
}

// awaitHello reads ahead to the end of the ClientHello, if a key needs it and
// nothing has yet. It reports false for a client that left or stayed silent:
// serving that one without a key would let a pause dodge the limit.
func (h *handler) awaitHello(cx *layer4.Connection) (arrived bool) {
	if h.hello == nil || h.gate.Off() {
		return true
	}
	if _, seen := serverName(cx); seen {
		return true
	}
	settled := layer4.HandlerFunc(func(*layer4.Connection) error { arrived = true; return nil })
	_ = h.hello.Compile(zap.NewNop(), layer4.MatchingTimeoutDefault, settled).Handle(cx) // fails only on a closed socket
	return arrived
}

func (h *handler) refuse(cx *layer4.Connection, refused *engine.Decision) {
	switch answer := refused.Refusal(); {
	case h.refuseAs != "":
		message := cx.Replacer().ReplaceKnown(answer.Message, "")
		door.Explain(cx, h.refuseAs, refusal.Notice{Message: message, OverLimit: refused.Reason.IsLimit()})
	case answer.Action == engine.ActionDrop || answer.Action == engine.ActionClose:
		door.Close(cx)
	default:
		socket.Reset(cx)
	}
}

func (h *handler) admitFlow(cx *layer4.Connection, p *passage) error {
	flow, err := udpflow.Adopt(h.config, cx, p.socket)
	if err != nil {
		return err
	}
	if h.gate != nil {
		refused, hold := decide(h.gate, cx)
		if refused != nil {
			p.onward = nil
			var until time.Time // a denial lasts as long as the flow
			if refused.Wait > 0 {
				until = time.Now().Add(refused.Wait)
			}
			pen.Hold(flow, until)
			return nil
		}
		if hold != nil {
			flow.OnEnd(hold.Release)
		}
	}
	p.onward = cx
	if h.datagrams != nil {
		p.onward = flow.Filter(cx, admitDatagrams(h.datagrams, cx))
	}
	return nil
}
