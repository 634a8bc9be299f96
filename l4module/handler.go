package l4module

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/caddyserver/caddy/v2"
	"github.com/mholt/caddy-l4/layer4"
	"go.uber.org/zap"

	"github.com/caddyguard/caddy-guard/engine"
	"github.com/caddyguard/caddy-guard/internal/socket"
	"github.com/caddyguard/caddy-guard/l4module/internal/closewatch"
	"github.com/caddyguard/caddy-guard/l4module/internal/contain"
	"github.com/caddyguard/caddy-guard/l4module/internal/host"
	"github.com/caddyguard/caddy-guard/l4module/internal/pgcancel"
	"github.com/caddyguard/caddy-guard/l4module/internal/refusal"
	"github.com/caddyguard/caddy-guard/l4module/internal/udpflow"
)

// What refused clients can occupy, in the whole process.
const (
	maxRefusalsAtOnce = 1024
	maxRefusedFlows   = 2048
	// maxWaitingFlows is for flows none of whose datagrams has been admitted.
	maxWaitingFlows  = 256
	maxCancelsAtOnce = 256
)

// These belong to the process because connections outlive their config.
var (
	refuser      = refusal.NewRefuser(maxRefusalsAtOnce)
	refusedFlows = udpflow.NewDiscarder(maxRefusedFlows)
	waitingFlows = udpflow.NewDiscarder(maxWaitingFlows)
	cancels      = pgcancel.NewAllowance(maxCancelsAtOnce)
	slotHolders  closewatch.Watcher
)

// handler applies one directive to connections and flows. Every handler is one.
type handler struct {
	// gate judges a connection or a flow, and datagrams each datagram. One of
	// them may be nil.
	gate, datagrams    *engine.Gate
	refuseAs           refusal.Protocol
	limits, inListener bool
	// matchedPostgres is set in a route that only PostgreSQL clients enter.
	matchedPostgres bool
	// hello is set when a key needs the ClientHello.
	hello helloReader
	// config ends when the config is unloaded.
	config      context.Context
	idleTimeout time.Duration
}

func (h *handler) provision(ctx caddy.Context, d engine.Directive, refuseAs string, origin engine.Origin) error {
	here, err := locate(ctx)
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
	for i, config := range slices.Backward(here.Handlers()) {
		if isWritten(d, config) {
			here.CutBefore(i)
			break
		}
	}
	attached, err := attach(ctx, d, here, engine.Placement{Label: here.Label(nil)})
	if err != nil {
		return err
	}
	*h = handler{
		gate: attached.Gate, datagrams: attached.Datagrams,
		refuseAs: refusal.Protocol(refuseAs), limits: isLimiter(attached), inListener: here.InListener, config: lifeOf(ctx),
		idleTimeout:     here.IdleTimeout,
		matchedPostgres: here.Matches("postgres"),
	}
	if needsClientHello(h.gate) {
		h.hello, err = newHelloReader(ctx)
	}
	return err
}

// passage is what a handler made of a connection or flow.
type passage struct {
	// onward is what the next handler gets, or nil if the client goes no further.
	onward *layer4.Connection
	socket net.Conn
	// flow is nil for a connection.
	flow *udpflow.Flow
	// refusal is the decision to carry out, if there is one.
	refusal *engine.Decision
	// release, if set, runs when the connection or flow ends.
	release func()
}

// Handle implements [layer4.NextHandler]. A refusal is no error, because
// caddy-l4 would log each one.
func (h *handler) Handle(cx *layer4.Connection, next layer4.Handler) error {
	growStack(false)
	p := passage{onward: cx}
	if err := h.judge(&p); err != nil {
		return err
	}
	if h.carryOut(&p); p.onward == nil {
		return nil
	}
	if p.release != nil && p.flow == nil {
		// next also returns at the end of the route, with the connection open.
		defer releaseOnClose(p.socket, p.release)
	}
	return next.Handle(p.onward)
}

var warnedOfSocket sync.Once

func releaseOnClose(accepted net.Conn, release func()) {
	if slotHolders.OnClose(accepted, release) {
		return
	}
	warnedOfSocket.Do(func() {
		caddy.Log().Named("guard").Warn("the socket under this listener's connections cannot be reached, so a `concurrent` slot is freed "+
			"when its route ends: put rate_limit in the route that serves the connection", zap.String("connection", fmt.Sprintf("%T", accepted)))
	})
}

func (h *handler) judge(p *passage) (err error) {
	defer contain.Fault(func(cause error) {
		if cmp.Or(h.gate, h.datagrams).Fault(cause) {
			p.onward = nil
		}
	})
	cx := p.onward
	if h.inListener {
		// A copy, because the listener wrapper goes on to read the counters of
		// its own Connection while the HTTP server is writing them.
		cx = cx.Wrap(cx.Conn)
		host.DetachBuffer(cx)
		p.onward = cx
	}
	if p.socket = socketOf(cx); host.IsFlow(p.socket) {
		if p.flow, err = udpflow.Adopt(h.config, cx, p.socket, h.idleTimeout); err != nil {
			return err
		}
	} else if h.hello != nil && !h.gate.Off() {
		h.hello.await(cx)
	}
	if h.limits {
		slotHolders.Sweep(time.Now())
	}
	if h.gate != nil {
		var hold *engine.Hold
		if p.refusal, hold = decide(h.gate, cx); hold != nil {
			p.release = hold.Release
		}
	}
	return nil
}

// carryOut acts on a decision that is already counted, and stands after a panic.
func (h *handler) carryOut(p *passage) {
	defer contain.Panic(nil)
	cx := p.onward
	switch {
	case p.refusal != nil && p.flow != nil:
		p.onward = nil
		discard(p.flow, p.refusal)
	case p.refusal != nil:
		p.onward = nil
		if cancel := h.refuse(cx, p.refusal); cancel != nil {
			p.onward, p.release = pgcancel.Only(cx, cancel), cancels.Done
		}
	case p.flow != nil:
		if p.release != nil {
			p.flow.OnEnd(p.release)
		}
		if h.datagrams != nil {
			p.onward = waitingFlows.UntilAdmitted(p.flow, cx, admitDatagrams(h.datagrams, cx))
		}
	}
}

// discard drops a refused flow's datagrams until the refusal ends.
func discard(flow *udpflow.Flow, refused *engine.Decision) {
	var until time.Time // a denial lasts as long as the flow
	if refused.Wait > 0 {
		until = time.Now().Add(refused.Wait)
	}
	refusedFlows.Discard(flow, until)
}

// refuse turns a connection away, unless it brings a PostgreSQL cancel request
// that may pass. That request is returned.
func (h *handler) refuse(cx *layer4.Connection, refused *engine.Decision) (cancel []byte) {
	protocol, atCap := h.refuseAs, refused.Reason == engine.ReasonConcurrency
	if atCap && h.matchedPostgres && refusal.StartsPostgresCancel(cx.MatchingBytes()) {
		protocol = refusal.Postgres
	}
	switch answer := refused.Refusal(); {
	case protocol != "":
		// Drivers retry after "too many connections", but not after "not allowed".
		passing := refused.Reason.IsLimit() || refused.Reason == engine.ReasonStoreDown
		refuser.Explain(cx, protocol, refusal.Notice{
			Message: cx.Replacer().ReplaceKnown(answer.Message, ""), OverLimit: passing,
			TakeCancel: func(request []byte) bool {
				if atCap && cancels.Take(refused.Policy.Name()+" "+refused.Key(), time.Now()) {
					cancel = request
				}
				return cancel != nil
			},
		})
	case answer.Action == engine.ActionDrop || answer.Action == engine.ActionClose:
		refuser.Close(cx)
	default:
		socket.Reset(cx)
	}
	return cancel
}
