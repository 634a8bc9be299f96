package l4module

import (
	"log/slog"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/mholt/caddy-l4/layer4"
	"go.uber.org/zap"

	"github.com/caddyguard/caddy-guard/engine"
)

type brokenConn struct{ net.Conn }

func (brokenConn) RemoteAddr() net.Addr { panic("broken") }

func newConnection(t *testing.T) *layer4.Connection {
	client, server := net.Pipe()
	t.Cleanup(func() { client.Close() })
	return layer4.WrapConnection(server, nil, zap.NewNop())
}

func TestAPanicIsCountedAndFollowsKindAndMode(t *testing.T) {
	list := func(mode engine.Mode) engine.Directive {
		return engine.IPACLDirective{IPACL: engine.IPACL{IPRule: engine.IPRule{Deny: engine.List{"192.0.2.1"}}, Default: "allow", Common: engine.Common{Mode: mode}}}
	}
	for want, directive := range map[engine.Result]engine.Directive{
		engine.Blocked:    list(engine.ModeEnforce),
		engine.WouldBlock: list(engine.ModeLogOnly),
		engine.FailOpen:   engine.RateLimitDirective{RateLimit: engine.RateLimit{Concurrent: 1, Keys: engine.KeyList{}}},
	} {
		var log strings.Builder
		e, err := engine.New(engine.Config{}, engine.Host{Log: slog.New(slog.NewTextHandler(&log, nil))})
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { e.Close() })
		attached, err := e.Attach(directive, engine.Placement{Plane: engine.PlaneStream})
		if err != nil {
			t.Fatal(err)
		}
		cx := newConnection(t)
		cx.Conn = brokenConn{cx.Conn}
		served, serves := false, want != engine.Blocked
		next := layer4.HandlerFunc(func(*layer4.Connection) error { served = true; return nil })
		if err := (&handler{gate: attached.Gate}).Handle(cx, next); served != serves || err != nil {
			t.Errorf("%s: the handler served %t, %v", want, served, err)
		}
		for range 3 {
			if matched, err := (&matcher{gate: attached.Gate}).Match(cx); matched != serves || err != nil {
				t.Errorf("%s: the matcher said %t, %v", want, matched, err)
			}
		}
		var counted uint64
		for _, decisions := range e.Metrics(time.Now()).Decisions {
			if decisions.Result == want {
				counted += decisions.Count
			}
		}
		if counted != 2 || !strings.Contains(log.String(), "panic: broken") {
			t.Errorf("%s: counted %d of 2 faults, and logged %q", want, counted, log.String())
		}
	}
}
