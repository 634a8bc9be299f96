package l4module

import (
	"net"
	"testing"

	"github.com/mholt/caddy-l4/layer4"
	"go.uber.org/zap"
)

type brokenConn struct{ net.Conn }

func (brokenConn) RemoteAddr() net.Addr { panic("broken") }

func newConnection(t *testing.T, readAhead []byte) *layer4.Connection {
	client, server := net.Pipe()
	t.Cleanup(func() { client.Close() })
	return layer4.WrapConnection(server, readAhead, zap.NewNop())
}

func TestOnAPanicLimitersServeAndListsRefuse(t *testing.T) {
	for _, limits := range []bool{true, false} {
		cx := newConnection(t, nil)
		cx.Conn = brokenConn{cx.Conn}
		served := false
		next := layer4.HandlerFunc(func(*layer4.Connection) error { served = true; return nil })
		if err := (&handler{limits: limits}).Handle(cx, next); served != limits || err != nil {
			t.Errorf("limiter %t: the handler served %t, %v", limits, served, err)
		}
		if matched, err := (&matcher{limits: limits}).Match(cx); matched != limits || err != nil {
			t.Errorf("limiter %t: the matcher said %t, %v", limits, matched, err)
		}
	}
}

func TestDetachedBytesSurviveReuseOfThePooledBuffer(t *testing.T) {
	pooled := []byte("GET /mine")
	cx := newConnection(t, pooled)
	detachBuffer(cx)
	copy(pooled, "GET /else")
	if got := string(cx.MatchingBytes()); got != "GET /mine" {
		t.Errorf("got %q", got)
	}
}
