package host

import (
	"context"
	"errors"
	"net"
	"strings"
	"testing"

	"github.com/caddyserver/caddy/v2"
	"github.com/mholt/caddy-l4/layer4"
	"go.uber.org/zap"
)

func wantError(t *testing.T, err error, texts ...string) {
	t.Helper()
	for _, text := range texts {
		if err == nil || !strings.Contains(err.Error(), text) {
			t.Errorf("got %v, want an error with %q", err, text)
		}
	}
}

func TestThePinnedVersionsPassEveryCheck(t *testing.T) {
	if err := errors.Join(checkFlows(), checkReadAhead(new(layer4.Connection))); err != nil {
		t.Error(err)
	}
}

// flowWith stands in for the flow of another caddy-l4.
type flowWith[Queue, Unread, Closes any] struct {
	*net.UDPConn
	readCh     Queue
	lastPacket Unread
	closeCh    Closes
}

func TestAChangedFlowFailsTheLoad(t *testing.T) {
	same := &flowWith[chan *int, *int, chan string]{readCh: nil, lastPacket: nil, closeCh: nil}
	if conn, err := InspectFlow(same); err != nil || conn.HasUnread() {
		t.Fatalf("an unchanged flow: %+v, %v", conn, err)
	}
	for want, standIn := range map[string]net.Conn{
		"has no field readCh":            new(net.UDPConn),
		"readCh has the type []*int":     new(flowWith[[]*int, *int, chan string]),
		"cannot receive from its readCh": new(flowWith[chan<- *int, *int, chan string]),
		"lastPacket has the type int":    new(flowWith[chan *int, int, chan string]),
		"closeCh has the type chan int":  new(flowWith[chan *int, *int, chan int]),
	} {
		err := probeFlow(func(net.Conn) error {
			_, err := InspectFlow(standIn)
			return err
		})
		wantError(t, err, "guarding UDP does not work with caddy-l4 ", want, "build with caddy-l4 v0.1.2")
	}
}

func TestAConfigCannotListenOnTheProbeNetwork(t *testing.T) {
	_, err := caddy.NetworkAddress{Network: probeNetwork}.Listen(context.Background(), 0, net.ListenConfig{})
	wantError(t, err, "internal to caddy-guard")
	wantError(t, new(probeHandler).Provision(caddy.Context{Context: context.Background()}), "internal to caddy-guard")
}

func TestAChangedBufferFailsTheLoad(t *testing.T) {
	const feature = "guarding the layer4 listener wrapper does not work with caddy-l4 "
	wantError(t, checkReadAhead(&struct{ buffer []byte }{nil}), feature, "has no field buf")
	wantError(t, checkReadAhead(&struct{ buf []rune }{nil}), feature, "buf has the type []int32")
}

// serverWith stands in for the server of another caddy-l4.
type serverWith[Logger any] struct {
	logger     Logger
	routesLeft bool
}

func inProgress[Logger any](servers map[string]*serverWith[Logger]) (string, error) {
	return serverInProgress(servers, func(s *serverWith[Logger]) bool { return s.routesLeft })
}

func TestServerInProgress(t *testing.T) {
	type server = serverWith[*zap.Logger]
	done, loading, waiting := &server{zap.NewNop(), false}, &server{zap.NewNop(), true}, &server{nil, true}
	if name, err := inProgress(map[string]*server{"a": done, "b": loading, "c": waiting, "d": nil}); name != "b" || err != nil {
		t.Errorf("got %q, %v", name, err)
	}
	failure := func(_ string, err error) error { return err }
	wantError(t, failure(inProgress(map[string]*server{"a": loading, "b": loading})), "one by one")
	wantError(t, failure(inProgress(map[string]*server{"a": done, "b": waiting})), "one by one")
	wantError(t, failure(serverInProgress(map[string]*struct{}{"a": {}}, nil)), "has no field logger")
	wantError(t, failure(inProgress(map[string]*serverWith[*zap.SugaredLogger]{"a": {}})), "logger has the type")
}

func TestAModuleInNoKnownServerFailsTheLoad(t *testing.T) {
	_, err := Locate(caddy.Context{Context: context.Background()}, func(err error) { t.Error(err) })
	wantError(t, err, "attaching a policy to a layer4 server does not work with caddy-l4 ")
}

func TestAChangedContextNamesCaddy(t *testing.T) {
	const feature = "naming inline layer4 policies after their routes, and checking what runs before them, does not work with Caddy "
	_, err := writtenServer(&struct{ config *caddy.Config }{nil}, "s")
	wantError(t, err, feature, "has no field cfg")
	_, err = writtenServer(&struct{ cfg *caddy.Config }{new(caddy.Config)}, "s")
	wantError(t, err, feature, "does not keep an app's JSON")
}

func TestDetachedBytesSurviveReuseOfThePooledBuffer(t *testing.T) {
	pooled := []byte("GET /mine")
	conn, _ := net.Pipe()
	cx := layer4.WrapConnection(conn, pooled, zap.NewNop())
	DetachBuffer(cx)
	copy(pooled, "GET /else")
	if got := string(cx.MatchingBytes()); got != "GET /mine" {
		t.Errorf("got %q", got)
	}
}
