package caddymodule

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"
	"github.com/caddyserver/caddy/v2/caddyconfig/httpcaddyfile"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	guardfile "github.com/caddyguard/caddy-guard/caddyfile"
	"github.com/caddyguard/caddy-guard/caddymodule/internal/host"
	"github.com/caddyguard/caddy-guard/engine"
)

func init() {
	httpcaddyfile.RegisterGlobalOption("guard", parseGlobalOption)

	// Each goes directly before redir, so they run in this order.
	registerDirective(engine.KindAbuseDefense, func(d *caddyfile.Dispenser) (parsed, error) {
		directive, err := guardfile.AbuseDefense(d)
		h := &AbuseDefense{AbuseDefenseDirective: directive}
		return parsed{h, h.Name, &h.Origin}, err
	})
	registerDirective(engine.KindIPACL, func(d *caddyfile.Dispenser) (parsed, error) {
		directive, err := guardfile.IPACL(d)
		h := &IPACL{IPACLDirective: directive}
		return parsed{h, h.Name, &h.Origin}, err
	})
	registerDirective(engine.KindGeoACL, func(d *caddyfile.Dispenser) (parsed, error) {
		directive, err := guardfile.GeoACL(d)
		h := &GeoACL{GeoACLDirective: directive}
		return parsed{h, h.Name, &h.Origin}, err
	})
	registerDirective(engine.KindBotACL, func(d *caddyfile.Dispenser) (parsed, error) {
		directive, err := guardfile.BotACL(d)
		h := &BotACL{BotACLDirective: directive}
		return parsed{h, h.Name, &h.Origin}, err
	})
	registerShorthand("ban_scanners", guardfile.BanScanners)
	registerShorthand("protect_login", guardfile.ProtectLogin)
	registerDirective(engine.KindRateLimit, func(d *caddyfile.Dispenser) (_ parsed, err error) {
		h := new(RateLimit)
		if hasZones(d) {
			h.Origin, err = h.unmarshalZones(d)
		} else {
			h.RateLimitDirective, err = guardfile.RateLimit(d)
		}
		return parsed{h, h.Name, &h.Origin}, err
	})
	registerDirective(engine.KindLoadShed, func(d *caddyfile.Dispenser) (parsed, error) {
		directive, err := guardfile.LoadShed(d)
		h := &LoadShed{LoadShedDirective: directive}
		return parsed{h, h.Name, &h.Origin}, err
	})
}

// parsed is a directive's handler, with the parts that its site fills in or checks.
type parsed struct {
	handler caddyhttp.MiddlewareHandler
	name    string
	origin  *engine.Origin
}

func registerDirective(kind engine.Kind, parse func(*caddyfile.Dispenser) (parsed, error)) {
	httpcaddyfile.RegisterDirectiveOrder(string(kind), httpcaddyfile.Before, "redir")
	httpcaddyfile.RegisterDirective(string(kind), func(h httpcaddyfile.Helper) ([]httpcaddyfile.ConfigValue, error) {
		h.Next()
		var matcher string
		if h.NextArg() {
			if strings.HasPrefix(h.Val(), "/") || strings.HasPrefix(h.Val(), "@") {
				matcher = h.Val()
			}
			h.Prev()
		}
		matcherSet, err := h.ExtractMatcherSet()
		if err != nil {
			return nil, err
		}
		if strings.HasPrefix(matcher, "/") {
			// Caddy sorts directives by their path matcher, so that stays, and widenRoute replaces it at load.
			// Caddy also joins neighbours whose matchers are the same bytes. The space keeps other handlers out of the route.
			matcherSet["path"] = append(matcherSet["path"], ' ')
		}
		directive, err := parse(h.Dispenser)
		if err != nil {
			return nil, err
		}
		directive.origin.Site, directive.origin.OtherSites, directive.origin.Matcher = siteAddress(h), otherAddresses(h), matcher
		if directive.name != "" {
			key := "guard inline policy " + directive.name
			if first, taken := h.State[key].(engine.Origin); taken {
				h.Reset() // the error belongs on the directive's first line
				h.Next()
				return nil, h.Errf("the name %q is already taken at %s: rename one, or to share a policy define it in the guard global option",
					directive.name, first)
			}
			h.State[key] = *directive.origin
		}
		return h.NewRoute(matcherSet, directive.handler), nil
	})
}

// siteAddress is the first address of the enclosing site block. Sites that
// differ only in `bind` are numbered.
func siteAddress(h httpcaddyfile.Helper) string {
	keys, err := host.SiteKeys(h)
	if err != nil && h.State[err.Error()] == nil {
		h.State[err.Error()] = true // one warning for the file
		caddy.Log().Named("guard").Warn(err.Error())
	}
	if len(keys) == 0 {
		return ""
	}
	address := strings.TrimSuffix(keys[0].Text, ",")

	stateKey := "guard sites at " + address
	sites, _ := h.State[stateKey].([]*caddyfile.Token)
	if !slices.Contains(sites, &keys[0]) {
		sites = append(sites, &keys[0])
		h.State[stateKey] = sites
	}
	if len(sites) > 1 { // sites are parsed in turn, so this one is the last
		return fmt.Sprintf("%s-%d", address, len(sites))
	}
	return address
}

// otherAddresses are the rest of the site's addresses, with spaces between.
func otherAddresses(h httpcaddyfile.Helper) string {
	keys, _ := host.SiteKeys(h) // siteAddress reports the error
	var others []string
	for _, key := range keys[min(len(keys), 1):] {
		others = append(others, strings.TrimSuffix(key.Text, ","))
	}
	return strings.Join(others, " ")
}

// parseGlobalOption has the signature that Caddy asks for; earlier is the
// result of a previous guard option, if there was one.
func parseGlobalOption(d *caddyfile.Dispenser, earlier any) (any, error) {
	var config engine.Config
	if app, ok := earlier.(httpcaddyfile.App); ok {
		if err := json.Unmarshal(app.Value, &config); err != nil {
			return nil, err
		}
	}
	if err := guardfile.Global(withShorthands(d), &config); err != nil {
		return nil, err
	}
	encoded, err := json.Marshal(config)
	return httpcaddyfile.App{Name: "guard", Value: encoded}, err
}

// withShorthands expands placeholders such as {host}, which Caddy does only
// in site blocks.
func withShorthands(d *caddyfile.Dispenser) *caddyfile.Dispenser {
	var tokens caddyfile.Segment
	for d.Next() {
		tokens = append(tokens, d.Token())
	}
	httpcaddyfile.NewShorthandReplacer().ApplyToSegment(&tokens)
	return caddyfile.NewDispenser(tokens)
}
