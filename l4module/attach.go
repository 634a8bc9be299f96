// Package l4module registers ip_acl, geo_acl and rate_limit as caddy-l4
// matchers and handlers. It builds events from connections, flows and
// datagrams and carries out the engine's decisions; it decides nothing itself.
package l4module

import (
	"context"
	"encoding/json"
	"errors"
	"reflect"
	"slices"
	"strings"

	"github.com/caddyserver/caddy/v2"

	"github.com/caddyguard/caddy-guard/caddymodule"
	"github.com/caddyguard/caddy-guard/engine"
	"github.com/caddyguard/caddy-guard/l4module/internal/host"
	"github.com/caddyguard/caddy-guard/l4module/internal/site"
)

// locate returns the site of the module that is being provisioned.
func locate(ctx caddy.Context) (site.Site, error) {
	return host.Locate(ctx, func(unsupported error) { caddy.Log().Named("guard").Warn(unsupported.Error()) })
}

// lifeOf ends when the config is unloaded. Unlike ctx it does not refer to the
// config, so a flow that keeps it keeps nothing else.
func lifeOf(ctx caddy.Context) context.Context {
	life, end := context.WithCancel(context.Background())
	context.AfterFunc(ctx, end)
	return life
}

// attach attaches a directive at its site. at needs only Matcher and Label.
func attach(ctx caddy.Context, d engine.Directive, here site.Site, at engine.Placement) (*engine.Attached, error) {
	app, err := caddymodule.LoadApp(ctx)
	if err != nil {
		return nil, err
	}
	at.Plane, at.Scope, at.Server = engine.PlaneStream, engine.ScopeRoute, strings.Join(here.Listen, " ")
	switch {
	case !here.Datagrams:
		at.Units = []engine.Unit{engine.UnitConnections}
	case !here.Streams:
		at.Units = []engine.Unit{engine.UnitSessions, engine.UnitDatagrams}
	}
	attached, err := app.Engine().Attach(d, at)
	if err == nil {
		warnOfOpenProxyHeader(here, d, attached, app.IPACLs)
	}
	return attached, err
}

// isWritten reports whether config is the JSON that a directive was read from.
func isWritten(d engine.Directive, config json.RawMessage) bool {
	written := reflect.New(reflect.TypeOf(d))
	return json.Unmarshal(config, written.Interface()) == nil && reflect.DeepEqual(written.Elem().Interface(), d)
}

// needsClientHello reports whether a limiter of the gate reads something that
// is known only once the TLS ClientHello has been parsed.
func needsClientHello(gate *engine.Gate) bool {
	return gate != nil && slices.ContainsFunc(gate.Policies(), func(p *engine.Policy) bool {
		return slices.ContainsFunc(p.Attributes(), func(a engine.Attribute) bool {
			return a.Kind == engine.AttributeSNI || a.Kind == engine.AttributePlaceholder && a.Name == tlsServerName
		})
	})
}

func isLimiter(attached *engine.Attached) bool {
	return attached.Policies()[0].Kind() == engine.KindRateLimit
}

var (
	errInTee         = errors.New("a tee branch only gets a copy of the data, so it cannot refuse the client: put this handler before tee")
	errRefuseAsUDP   = errors.New("refuse_as answers on TCP, and this server has only UDP addresses: remove it")
	errSNIMatcherUDP = errors.New("on UDP only the quic matcher learns the server name, and matchers run in no fixed order: " +
		"use the rate_limit handler in a route that matches quic")
)
