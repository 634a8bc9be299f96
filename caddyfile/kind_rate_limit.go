package caddyfile

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"unicode"

	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"
	"github.com/dustin/go-humanize"

	"github.com/caddyguard/caddy-guard/engine"
)

var rateLimitKind = kindOf(engine.KindRateLimit, func(c *engine.Config) *map[string]engine.RateLimit { return &c.RateLimiters },
	func(p *engine.RateLimit) *engine.Origin { return &p.Origin }, rateLimitOptions, readRateLimit)

// RateLimit parses a directive or matcher whose matcher token has been removed:
//
//	rate_limit <name>... [{ cost <n>|<source>...; estimate <n>; peek; path <pattern> <name>...|none }]
//	rate_limit [<rate>] [{ <options and paths> }]
func RateLimit(d *caddyfile.Dispenser) (engine.RateLimitDirective, error) {
	return parse(d, rateLimitDirective)
}

func rateLimitDirective(l *line) (d engine.RateLimitDirective, err error) {
	d.Origin = l.origin()
	beside := priceOptions(&d.RateLimit).with(options{"peek": flag(&d.Peek)})
	attaches := attachmentOptions(&d.Attachment).with(beside)
	onlyAttaches := !slices.ContainsFunc(l.block, func(o *line) bool { _, ok := attaches[o.keyword]; return !ok })
	if len(l.args) == 0 && onlyAttaches || len(l.args) > 0 && !engine.LooksLikeRate(l.args[0]) {
		return d, readNames(l, &d.Attachment, beside, nil)
	}
	return d, readRateLimit(l, l.args, &d.RateLimit, attachmentOptions(&d.Attachment).with(options{"peek": beside["peek"]}))
}

func rateLimitOptions(c *engine.RateLimit) options {
	return commonOptions(&c.Common).with(priceOptions(c)).with(options{
		"rate":      rate(&c.Rate),
		"algorithm": word(&c.Algorithm, "sliding_window|token_bucket|sliding_log|fixed_window"),
		"timezone":  word(&c.Timezone, "<IANA name>"),
		"persist": {read: func(l *line) error {
			if c.Persist = new(len(l.args) == 0); !*c.Persist && !slices.Equal(l.args, []string{"off"}) {
				return l.usage("[off]")
			}
			return nil
		}},
		"burst":           number(&c.Burst),
		"key":             {read: list((*engine.List)(&c.Keys), "<attribute>...|none").read},
		"label":           word(&c.Label, "<attribute>"),
		"ipv4_prefix":     number(&c.IPv4Prefix),
		"ipv6_prefix":     number(&c.IPv6Prefix),
		"missing_key":     word(&c.MissingKey, "client_ip|exempt|shared"),
		"max_keys":        number(&c.MaxKeys),
		"max_keys_action": word(&c.MaxKeysAction, "allow|reject|evict"),
		"action":          word(&c.Action, "reject|count|close|challenge"),
		"policy_headers":  word(&c.PolicyHeaders, "none|ietf|legacy"),
		"unit":            word(&c.Unit, "requests|connections|sessions|datagrams"),
		"concurrent":      number(&c.Concurrent),
		"wait":            duration(&c.Wait),
		"max_waiting":     number(&c.MaxWaiting),
		"count_status":    words(&c.CountStatus, "<status>..."),
		"clear_status":    words(&c.ClearStatus, "<status>..."),
		"trust_status":    words(&c.TrustStatus, "<status>..."),
		"distinct":        word(&c.Distinct, "<attribute>"),
		"ban":             {read: func(l *line) error { return readBan(l, c) }},
		"forget":          duration(&c.Forget),
		"tier":            {opensBlock: true, read: func(l *line) error { return readTier(l, c) }},
		"rate_from":       word(&c.RateFrom, "header:<name>|{placeholder}"),
		"max_body": single("<size>", func(arg string) error {
			size, err := humanize.ParseBytes(arg)
			if err != nil || size == 0 {
				return fmt.Errorf("%q is not a size: write one such as 64KiB or 1MB", arg)
			}
			c.MaxBody = int64(min(size, math.MaxInt64))
			return nil
		}),
		"store":          word(&c.Store, "<name>"),
		"on_store_error": word(&c.OnStoreError, "local|allow|deny"),
	})
}

func priceOptions(c *engine.RateLimit) options {
	return options{
		"estimate": single("<n>", func(arg string) (err error) {
			if c.Estimate, err = engine.ParseCount(arg); err == nil && c.Estimate == 0 {
				return errors.New("0 would make hanging up free: write what one call may cost, or leave the option out")
			}
			return err
		}),
		"cost": {read: func(l *line) error {
			if len(l.args) > 0 && strings.IndexFunc(l.args[0], unicode.IsLetter) == 0 {
				c.CostFrom = l.args
				return nil
			}
			return number(&c.Cost).read(l)
		}},
	}
}

func readRateLimit(l *line, shortForm []string, c *engine.RateLimit, extra options) error {
	c.Origin.OneLine = len(l.block) == 0
	if err := readShortRate(l, shortForm, &c.Rate); err != nil {
		return err
	}
	if err := rateLimitOptions(c).with(extra).read(l.keyword, l.block); err != nil {
		return err
	}
	if c.Keys == nil {
		c.Keys = engine.KeyList{"client_ip"}
	} else if slices.Equal(c.Keys, engine.KeyList{"none"}) {
		c.Keys = engine.KeyList{}
	}
	return nil
}

func readShortRate(l *line, args []string, target *engine.Rate) (err error) {
	if len(args) == 0 {
		return nil
	}
	if *target, err = engine.ParseRate(args[0]); err != nil {
		return l.blame(l.keyword, err)
	}
	if len(args) > 1 {
		return l.blame(l.keyword, fmt.Errorf("unexpected %q after the rate: options go in a block, one a line, and a second rate in a second limiter", args[1]))
	}
	return nil
}

// readBan reads:
//
//	ban <duration>... [everywhere]
func readBan(l *line, c *engine.RateLimit) error {
	durations := l.args
	if last := len(durations) - 1; last >= 0 && durations[last] == "everywhere" {
		durations, c.BanEverywhere = durations[:last], true
	}
	if len(durations) == 0 || slices.Contains(durations, "everywhere") {
		return l.usage("<duration>... [everywhere]")
	}
	for i, text := range durations {
		parsed, err := engine.ParseDuration(text)
		switch {
		case err != nil && i > 0:
			return l.fail(fmt.Errorf("ban: %w; the last word may also be everywhere", err))
		case err != nil:
			return l.fail(fmt.Errorf("ban: %w", err))
		case i == 0:
			c.Ban = parsed
		default:
			c.LaterBans = append(c.LaterBans, parsed)
		}
	}
	return nil
}

// readTier reads:
//
//	tier <attribute> {
//		<value> [<rate>|unlimited] [burst <n>] [concurrent <n>]
//	}
func readTier(l *line, c *engine.RateLimit) error {
	if len(l.args) != 1 {
		return l.usage("<attribute> { <value> <rate>|unlimited }")
	}
	c.Tier = &engine.Tier{Attribute: l.args[0], Rates: map[string]string{}, Bursts: map[string]int64{}, Concurrent: map[string]int64{}}
	for _, plan := range l.block {
		if c.Tier.Rates[plan.keyword] != "" || c.Tier.Concurrent[plan.keyword] != 0 {
			return plan.fail(errors.New("tier: this value already has a rate: keep one of them"))
		}
		if err := readPlan(plan, c.Tier); err != nil {
			return err
		}
	}
	return nil
}

func readPlan(plan *line, tier *engine.Tier) error {
	const form = "<rate>|unlimited [burst <n>] [concurrent <n>]"
	args := plan.args
	if len(args) == 0 || len(plan.block) > 0 {
		return plan.usage(form)
	}
	if args[0] != "concurrent" {
		tier.Rates[plan.keyword], args = args[0], args[1:]
	}
	for pair := range slices.Chunk(args, 2) {
		numbers := map[string]map[string]int64{"burst": tier.Bursts, "concurrent": tier.Concurrent}[pair[0]]
		if numbers == nil || len(pair) < 2 || numbers[plan.keyword] != 0 {
			return plan.usage(form)
		}
		number, err := parseNumber[int64](pair[1])
		if err != nil {
			return plan.blame("tier: "+pair[0], err)
		}
		numbers[plan.keyword] = number
	}
	return nil
}
