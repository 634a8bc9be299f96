package caddymodule

import (
	"encoding/json"
	"slices"
	"strconv"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/caddyguard/caddy-guard/engine"
	"github.com/caddyguard/caddy-guard/internal/suggest"
)

// This grammar embeds Caddy's matcher and storage modules, so unlike our own
// it cannot be read into the engine's config by package caddyfile.
var (
	zonesKeywords       = []string{"zone", "jitter", "sweep_interval", "log_key", "disable_metrics", "distributed", "storage"}
	zoneKeywords        = []string{"match", "key", "events", "window", "ipv4_prefix", "ipv6_prefix"}
	distributedKeywords = []string{"read_interval", "write_interval", "purge_age"}
)

// hasZones reports whether a rate_limit is written for mholt/caddy-ratelimit.
func hasZones(d *caddyfile.Dispenser) bool {
	defer d.Reset()
	d.Next()
	d.RemainingArgs()
	for d.NextBlock(0) {
		if slices.Contains(zonesKeywords, d.Val()) {
			return true
		}
		d.NextSegment()
	}
	return false
}

// unmarshalZones parses:
//
//	rate_limit {
//		zone <name> {
//			match { <matchers> }
//			key <text>
//			events <n>
//			window <duration>
//			ipv4_prefix|ipv6_prefix <bits>
//		}
//		jitter <fraction>
//		sweep_interval <duration>
//		log_key
//		disable_metrics
//		distributed [{ read_interval|write_interval|purge_age <duration> }]
//		storage <module> ...
//	}
func (z *Zones) unmarshalZones(d *caddyfile.Dispenser) (engine.Origin, error) {
	d.Next()
	origin := engine.Origin{File: d.File(), Line: d.Line()}
	if d.NextArg() {
		return origin, d.Errf("%q cannot be mixed with zones: use a second rate_limit", d.Val())
	}
	z.RateLimits = map[string]*Zone{}
	return origin, eachOption(d, "a rate_limit with zones", zonesKeywords, func(option string) (err error) {
		switch option {
		case "zone":
			return z.unmarshalZone(d)
		case "jitter":
			z.Jitter, err = argument(d, "<fraction>", parseJitter)
		case "sweep_interval":
			z.SweepInterval, err = durationArgument(d)
		case "log_key":
			z.LogKey = true
		case "disable_metrics":
			z.DisableMetrics = true
		case "distributed":
			z.Distributed = new(Distributed)
			intervals := []*caddy.Duration{&z.Distributed.ReadInterval, &z.Distributed.WriteInterval, &z.Distributed.PurgeAge}
			return eachOption(d, option, distributedKeywords, func(interval string) (err error) {
				*intervals[slices.Index(distributedKeywords, interval)], err = durationArgument(d)
				return err
			})
		case "storage":
			if !d.NextArg() {
				return d.Err("storage has no module: remove the line, since zones do not use it")
			}
			// The module need not be in this build, because it is never loaded.
			z.Storage = caddyconfig.JSON(map[string]string{"module": d.Val()}, nil)
			d.NextSegment()
		}
		return err
	})
}

func (z *Zones) unmarshalZone(d *caddyfile.Dispenser) error {
	if !d.NextArg() {
		return d.Err("the zone has no name: write `zone <name> { ... }`")
	}
	name, zone, hasEvents := d.Val(), new(Zone), false
	if z.RateLimits[name] != nil {
		return d.Errf("zone %q is written twice here: rename one", name)
	}
	z.RateLimits[name] = zone
	start := caddyfile.NewDispenser([]caddyfile.Token{d.Token()})
	start.Next()
	err := eachOption(d, "zone", zoneKeywords, func(option string) (err error) {
		switch option {
		case "match":
			var set map[string]json.RawMessage
			set, err = caddyhttp.ParseCaddyfileNestedMatcherSet(d)
			zone.MatcherSetsRaw = append(zone.MatcherSetsRaw, set)
		case "key":
			zone.Key, err = argument(d, "<text>", func(text string) (string, error) { return text, nil })
		case "events":
			hasEvents = true
			zone.MaxEvents, err = argument(d, "<number>", func(text string) (int64, error) { return strconv.ParseInt(text, 10, 64) })
		case "window":
			zone.Window, err = durationArgument(d)
		case "ipv4_prefix":
			zone.IPv4Prefix, err = argument(d, "<bits>", strconv.Atoi)
		case "ipv6_prefix":
			zone.IPv6Prefix, err = argument(d, "<bits>", strconv.Atoi)
		}
		return err
	})
	if err == nil && (!hasEvents || zone.Window == 0) {
		return start.Errf("zone %q needs both events and window: add lines such as `events 100` and `window 1m`", name)
	}
	return err
}

// eachOption calls read for each line of a block, and refuses unknown and
// repeated options and stray arguments.
func eachOption(d *caddyfile.Dispenser, owner string, keywords []string, read func(option string) error) error {
	if d.NextArg() {
		return d.Errf("unexpected %q: %s takes its options in a block, one a line", d.Val(), owner)
	}
	seen := map[string]bool{}
	for nesting := d.Nesting(); d.NextBlock(nesting); {
		option := d.Val()
		if !slices.Contains(keywords, option) {
			return d.Errf("%s has no option %q: %s", owner, option, suggest.Fix(option, keywords))
		}
		if seen[option] && option != "zone" && option != "match" {
			return d.Errf("%s is already set: keep one of them", option)
		}
		seen[option] = true
		if err := read(option); err != nil {
			return err
		}
		if d.NextArg() {
			return d.Errf("unexpected %q after %s: write one option a line", d.Val(), option)
		}
	}
	return nil
}

func argument[T any](d *caddyfile.Dispenser, form string, parse func(string) (T, error)) (value T, err error) {
	option := d.Val()
	if !d.NextArg() {
		return value, d.Errf("%s has no value: write `%[1]s %s`", option, form)
	}
	if value, err = parse(d.Val()); err != nil {
		return value, d.Errf("%s cannot be %q: write `%[1]s %[3]s`", option, d.Val(), form)
	}
	return value, nil
}

// parseJitter also refuses NaN and infinity, which JSON could not carry.
func parseJitter(text string) (float64, error) {
	fraction, err := strconv.ParseFloat(text, 64)
	if err == nil && !validJitter(fraction) {
		err = strconv.ErrRange
	}
	return fraction, err
}

func durationArgument(d *caddyfile.Dispenser) (caddy.Duration, error) {
	length, err := argument(d, "<duration, such as 1m>", caddy.ParseDuration)
	return caddy.Duration(length), err
}
