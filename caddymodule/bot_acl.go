package caddymodule

import (
	"cel.dev/cel-go/cel"
	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"

	guardfile "github.com/caddyguard/caddy-guard/caddyfile"
	"github.com/caddyguard/caddy-guard/engine"
)

func init() {
	caddy.RegisterModule(new(BotACL))
	caddy.RegisterModule(new(MatchBotACL))
}

// BotACL is a handler that allows or denies crawlers.
type BotACL struct {
	engine.BotACLDirective
	guard
}

// CaddyModule implements [caddy.Module].
func (*BotACL) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "http.handlers.bot_acl", New: func() caddy.Module { return new(BotACL) }}
}

// Provision implements [caddy.Provisioner].
func (h *BotACL) Provision(ctx caddy.Context) error {
	return h.provision(ctx, h.BotACLDirective, h.Origin)
}

// MatchBotACL matches the requests that its bot_acls allow.
// In an expression: `bot_acl('allow', 'search')`.
type MatchBotACL struct {
	engine.BotACLDirective
	gateMatcher
}

// CaddyModule implements [caddy.Module].
func (*MatchBotACL) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "http.matchers.bot_acl", New: func() caddy.Module { return new(MatchBotACL) }}
}

// UnmarshalCaddyfile implements [caddyfile.Unmarshaler].
func (m *MatchBotACL) UnmarshalCaddyfile(d *caddyfile.Dispenser) (err error) {
	m.BotACLDirective, err = guardfile.BotACL(d)
	m.Origin.Matcher = matcherName(d)
	return err
}

// Provision implements [caddy.Provisioner].
func (m *MatchBotACL) Provision(ctx caddy.Context) error {
	return m.provision(ctx, m.BotACLDirective, m.Origin)
}

// CELLibrary implements [caddyhttp.CELLibraryProducer].
func (*MatchBotACL) CELLibrary(ctx caddy.Context) (cel.Library, error) {
	return celLibrary(ctx, engine.KindBotACL, func(args []string) engine.Directive {
		var d engine.BotACLDirective
		switch args[0] {
		case "allow":
			d.Allow = args[1:]
		case "deny":
			d.Deny = args[1:]
		default:
			d.Policies = args
		}
		return d
	})
}

var (
	_ handler = (*BotACL)(nil)
	_ matcher = (*MatchBotACL)(nil)
)
