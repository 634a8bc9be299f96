package caddymodule

import (
	"encoding/json"
	"fmt"
	"strings"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"
	"github.com/caddyserver/caddy/v2/caddyconfig/httpcaddyfile"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	guardfile "github.com/caddyguard/caddy-guard/caddyfile"
)

// registerShorthand adds a directive that exists only in the Caddyfile, and stands for routes of rate_limit handlers.
func registerShorthand(name string, expand func(*caddyfile.Dispenser, guardfile.Site) ([]guardfile.Route, error)) {
	httpcaddyfile.RegisterDirectiveOrder(name, httpcaddyfile.Before, "redir")
	httpcaddyfile.RegisterDirective(name, func(h httpcaddyfile.Helper) (values []httpcaddyfile.ConfigValue, err error) {
		at := guardfile.Site{Address: siteAddress(h), OtherAddresses: otherAddresses(h), Claim: func(wanted string) string { return claimName(h, name, wanted) }}
		var matcherSet caddy.ModuleMap
		if h.Next() && h.NextArg() && strings.HasPrefix(h.Val(), "@") {
			at.Matcher = h.Val()
			h.Prev()
			if matcherSet, err = h.ExtractMatcherSet(); err != nil {
				return nil, err
			}
		}
		h.Reset()
		expanded, err := expand(h.Dispenser, at)
		if err != nil {
			return nil, err
		}
		subroute := new(caddyhttp.Subroute)
		for _, written := range expanded {
			route := shorthandRoute(h, written)
			subroute.Routes, values = append(subroute.Routes, route), append(values, httpcaddyfile.ConfigValue{Class: "route", Value: route})
		}
		if matcherSet != nil {
			return h.NewRoute(matcherSet, subroute), nil
		}
		return values, nil
	})
}

// claimName numbers a name that the Caddyfile has used for this directive before.
func claimName(h httpcaddyfile.Helper, directive, name string) string {
	key := "guard " + directive + " " + name
	uses, _ := h.State[key].(int)
	h.State[key] = uses + 1
	if uses > 0 {
		return fmt.Sprintf("%s#%d", name, uses+1)
	}
	return name
}

func shorthandRoute(h httpcaddyfile.Helper, written guardfile.Route) (route caddyhttp.Route) {
	matchers := caddy.ModuleMap{}
	if len(written.Paths) > 0 {
		matchers["path"] = h.JSON(written.Paths)
	}
	var excepted []map[string]json.RawMessage
	if len(written.ExceptPaths) > 0 {
		excepted = append(excepted, caddy.ModuleMap{"path": h.JSON(written.ExceptPaths)})
	}
	if len(written.ExceptMethods) > 0 {
		excepted = append(excepted, caddy.ModuleMap{"method": h.JSON(written.ExceptMethods)})
	}
	if excepted != nil {
		// Caddy joins neighbours whose matchers are the same bytes. The space keeps other handlers out of the route.
		matchers["not"] = append(h.JSON(excepted), ' ')
	}
	if len(matchers) > 0 {
		route.MatcherSetsRaw = caddyhttp.RawMatcherSets{matchers}
	}
	for _, limiter := range written.Limiters {
		alone := h.NewRoute(nil, &RateLimit{RateLimitDirective: limiter})[0].Value.(caddyhttp.Route)
		route.HandlersRaw = append(route.HandlersRaw, alone.HandlersRaw...)
	}
	return route
}
