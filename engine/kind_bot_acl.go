package engine

import (
	"cmp"
	"errors"
	"fmt"
	"reflect"

	"github.com/caddyguard/caddy-guard/engine/api"
	"github.com/caddyguard/caddy-guard/engine/internal/bots"
	"github.com/caddyguard/caddy-guard/engine/internal/control"
	"github.com/caddyguard/caddy-guard/engine/internal/feed"
	"github.com/caddyguard/caddy-guard/engine/internal/key"
	"github.com/caddyguard/caddy-guard/engine/internal/limiter"
	"github.com/caddyguard/caddy-guard/engine/internal/pool"
	"github.com/caddyguard/caddy-guard/engine/internal/replay"
	"github.com/caddyguard/caddy-guard/engine/internal/source"
	"github.com/caddyguard/caddy-guard/engine/internal/verdict"
)

var botACLKind = kindRow{
	kind:    KindBotACL,
	example: "bot_acl deny ai",
	defined: func(c Config) []namedPolicy { return byName(c.BotACLs) },
	entryAsName: func(name string) error {
		if !bots.IsEntry(name) {
			return nil
		}
		return fmt.Errorf("no bot_acl is named %q: define it in the guard global option, or write `bot_acl deny %[1]s`", name)
	},
}

// BotACL allows or denies crawlers. A deny goes by the User-Agent, and an allow needs proof.
type BotACL struct {
	Common
	// Categories, such as "search" or "ai", and crawlers, such as "googlebot".
	Allow List `json:"allow,omitempty"`
	// The same, and "impostor" for a claim that was checked and is false.
	Deny List `json:"deny,omitempty"`
	// The verdict on everyone else: "allow" for a list that denies, and "deny" for one that
	// allows. A list that does both must set it, unless one side has only exceptions to the other.
	Default string `json:"default,omitempty"`
	// "reject" (the default), "drop", "challenge", or "count" to serve the request
	// with the header X-Guard-Bot-Denied.
	Action Action `json:"action,omitempty"`
}

// Crawlers says how every bot_acl knows and verifies crawlers. Every field is optional.
type Crawlers struct {
	// The file or URL of ai.robots.txt's robots.json, whose crawlers join the category "ai".
	Catalog string `json:"catalog,omitempty"`
	// Files or URLs, or "off", in place of the published addresses of a crawler, a category or "all".
	Ranges map[string]List `json:"ranges,omitempty"`
	// The DNS servers to ask in turn, as host:port, or "off". The default is the system's.
	Resolvers List `json:"resolvers,omitempty"`
	// Where this was written. The Caddyfile adapter fills it in.
	Origin Origin `json:"origin,omitzero"`
}

func (c Crawlers) options() bots.Options {
	options := bots.Options{Catalog: c.Catalog, Ranges: map[string][]string{}, Resolvers: c.Resolvers}
	for name, sources := range c.Ranges {
		options.Ranges[name] = sources
	}
	return options
}

// Check finds the mistakes that show without reading a file.
func (c Crawlers) Check() error { return c.options().Check() }

func (e *Engine) loadCrawlers(c Crawlers) error {
	if err := c.Check(); err != nil {
		return c.Origin.Wrap("crawlers", err)
	}
	e.crawlers = bots.NewDirectory(c.options(), bots.Host{
		Files: e.files, Leases: e.leases, Log: e.host.Log, Watch: Watch{}.Watching(), IsProxy: e.host.IsProxy, Offline: e.host.Offline, Patient: e.rehearses,
		Locate: func(option, written string) (source.Location, error) {
			return (&feed.Remotes{Fetch: Fetch{Refresh: feed.ListRefresh}, Expand: e.expand}).Location(option, written)
		},
	})
	return nil
}

// BotACLDirective attaches bot_acls.
type BotACLDirective struct {
	Attachment
	BotACL
}

func (d BotACLDirective) parts() (Attachment, policyConfig, bool) {
	return d.Attachment, d.BotACL, !reflect.DeepEqual(d.BotACL, BotACL{Common: Common{Origin: d.Origin}})
}

func (BotACL) kind() Kind { return KindBotACL }

func (c BotACL) entries() bots.Entries {
	return bots.Entries{Allow: splitEntries(c.Allow), Deny: splitEntries(c.Deny), Default: c.Default}
}

// Check finds the mistakes that show without the option `crawlers`.
func (c BotACL) Check() error {
	return firstError(
		c.checkForList(),
		oneOf("default", c.Default, "allow", "deny"),
		oneOf("action", c.Action, ActionReject, ActionDrop, ActionCount, ActionChallenge),
		c.checkDrop(c.Action),
		c.entries().Check(),
	)
}

func (c BotACL) build(e *Engine, p *Policy) error {
	list, err := e.crawlers.NewList(c.entries())
	if err != nil {
		return err
	}
	p.Action = cmp.Or(c.Action, ActionReject)
	p.crawlers = &crawlerList{listRules{p}, list, pool.Zero[bots.Census](e.leases, "census", p.String())}
	p.rules = p.crawlers
	return nil
}

// crawlerList is a compiled bot_acl.
type crawlerList struct {
	listRules
	*bots.List
	census *bots.Census
}

func (l *crawlerList) judge(ev *Event, mode Mode, dryRun bool, d *Decision) {
	d.Crawler = l.Identify(ev.Time, ev.Client, ev.Attributes)
	if l.policy.exempt.Admits(ev) {
		d.Result = verdict.Exempt
	} else if reason := l.Objection(d.Crawler, ev.Attributes, !l.policy.MarksRequests()); reason != verdict.ReasonNone {
		d.Object(reason, mode)
		l.policy.liftForPass(ev, mode, dryRun, d)
	}
	if d.Crawler != nil && !dryRun {
		l.census.Add(ev.Time, d.Crawler, 1, d.Objected())
	}
}

func (*crawlerList) fits(at Placement) error {
	if at.Plane != PlaneHTTP {
		return errors.New("a bot_acl reads the User-Agent, and layer4 has none: use an ip_acl")
	}
	return nil
}

func (l *crawlerList) explain(q control.Question, t *tuning, d *Decision, v *api.Verdict) {
	answers := q.Answers(nil)
	l.judge(limiter.EventOf(answers), t.Mode, true, d)
	v.Rule, v.Note = l.Explain(d.Crawler)
	if missing := answers.Missing(*key.UserAgent); missing != "" && d.Result != verdict.Exempt {
		v.Result, v.Rule, v.Needs, v.Note = api.VerdictUnknown, "by the User-Agent", "header:User-Agent", missing
	}
}

func (*crawlerList) unrecorded(ev *Event) string {
	return replay.WhyUnrecorded(ev.Attributes, key.UserAgent)
}

// identify waits for DNS, so that an explanation shows what the client will meet.
func (e *Engine) identify(q control.Question) *api.Crawler {
	return e.crawlers.Await(Now(), q.Address, q.Answers(nil))
}
