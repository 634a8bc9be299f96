package l4module

import (
	"encoding/json"
	"time"

	"github.com/caddyserver/caddy/v2"
	"github.com/mholt/caddy-l4/layer4"
	_ "github.com/mholt/caddy-l4/modules/l4tls" // reads the ClientHello
	"go.uber.org/zap"
)

// noHelloVar marks a connection whose client left or stayed silent while its
// ClientHello was awaited.
const noHelloVar = "guard.no_client_hello"

// helloReader reads ahead to the end of a ClientHello. It is a route that
// matches TLS and has no handler.
type helloReader layer4.RouteList

func newHelloReader(ctx caddy.Context) (helloReader, error) {
	routes := layer4.RouteList{{MatcherSetsRaw: []caddy.ModuleMap{{"tls": json.RawMessage("{}")}}}}
	return helloReader(routes), routes.Provision(ctx)
}

// await returns once the server name is known, or known to be missing.
func (r helloReader) await(cx *layer4.Connection) {
	if _, seen := serverName(cx); seen || helloFailed(cx) {
		return
	}
	arrived := false
	settled := layer4.HandlerFunc(func(*layer4.Connection) error { arrived = true; return nil })
	// These fail only on a closed socket.
	_ = layer4.RouteList(r).Compile(zap.NewNop(), layer4.MatchingTimeoutDefault, settled).Handle(cx)
	if !arrived {
		cx.SetVar(noHelloVar, true)
		_ = cx.SetReadDeadline(time.Time{})
	}
}

func helloFailed(cx *layer4.Connection) bool { return cx.GetVar(noHelloVar) != nil }
