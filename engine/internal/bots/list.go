package bots

import (
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"slices"
	"strings"

	"github.com/caddyguard/caddy-guard/engine/api"
	"github.com/caddyguard/caddy-guard/engine/internal/browser"
	"github.com/caddyguard/caddy-guard/engine/internal/clock"
	"github.com/caddyguard/caddy-guard/engine/internal/key"
	"github.com/caddyguard/caddy-guard/engine/internal/setting"
	"github.com/caddyguard/caddy-guard/engine/internal/verdict"
)

const impostor = string(api.ProofImpostor)

func isEntry(entry string) bool { return entry == impostor || len(named(entry)) > 0 }

// IsEntry reports whether a word is a category, a crawler or "impostor", in any case.
func IsEntry(word string) bool { return isEntry(strings.ToLower(word)) }

// Entries are the options of a bot_acl, as they were written.
type Entries struct {
	Allow, Deny []string
	// Default is "allow", "deny", or empty if the entries are to imply it.
	Default string
}

// Check finds the mistakes that show without the option `crawlers`.
func (e Entries) Check() error {
	_, _, err := e.parse()
	return err
}

// parse returns whether each entry is allowed.
func (e Entries) parse() (entries map[string]bool, byDefault bool, err error) {
	entries = map[string]bool{}
	for i, written := range slices.Concat(e.Allow, e.Deny) {
		entry, allow, option := strings.ToLower(written), i < len(e.Allow), "deny"
		if allow {
			option = "allow"
		}
		switch earlier, repeated := entries[entry]; {
		case !isEntry(entry):
			err = unknownEntry(written, impostor)
		case allow && entry == impostor:
			err = errors.New("an impostor is a false claim, and only proof is allowed: write `deny impostor`")
		case repeated && earlier != allow:
			err = fmt.Errorf("%s is also allowed: keep one of the two", written)
		}
		if err != nil {
			return nil, false, setting.BadValue(option, written, err)
		}
		entries[entry] = allow
	}
	switch {
	case len(entries) == 0:
		return nil, false, setting.Problem("deny", "no crawler is listed: add a line such as `deny ai` or `allow search`")
	case e.Default != "":
		return entries, e.Default == "allow", nil
	case onlyExceptions(entries, true):
		return entries, true, nil
	case onlyExceptions(entries, false):
		return entries, false, nil
	}
	return nil, false, errors.New("it both allows and denies, which leaves open what becomes of browsers: add `default allow` to serve them, or `default deny`")
}

// onlyExceptions reports whether every entry with this verdict is a crawler whose category has the other.
func onlyExceptions(entries map[string]bool, allowed bool) bool {
	for entry, allow := range entries {
		if allow != allowed {
			continue
		}
		i := slices.IndexFunc(table, func(c *crawler) bool { return c.name == entry })
		if i < 0 {
			return false
		}
		if other, listed := entries[table[i].category]; !listed || other == allow {
			return false
		}
	}
	return true
}

// List is a compiled bot_acl. It is safe for concurrent use.
type List struct {
	*Directory
	entries   map[string]bool
	byDefault bool
	// allowed are the crawlers that it allows once they are verified.
	allowed []*crawler
	// needs are the checks that its entries depend on.
	needs []*check
}

// NewList opens the sources that the entries need.
func (d *Directory) NewList(e Entries) (*List, error) {
	entries, byDefault, err := e.parse()
	if err != nil {
		return nil, err
	}
	for _, written := range e.Allow {
		if entry := strings.ToLower(written); !slices.ContainsFunc(named(entry), d.options.canVerify) {
			return nil, setting.BadValue("allow", written, fmt.Errorf("nothing can verify %s, and anyone can send its name: "+
				"give its addresses with `ranges %[1]s <file or URL>` in the `crawlers` block of the guard global option, or remove it", entry))
		}
	}
	l := &List{Directory: d, entries: entries, byDefault: byDefault}
	_, deniesImpostors := entries[impostor]
	if deniesImpostors && !slices.ContainsFunc(table, d.options.canRefute) {
		return nil, setting.BadValue("deny", impostor, errors.New("`crawlers` turns off all ranges and resolvers, so no claim can be checked: turn one on, or remove impostor"))
	}
	for _, c := range table {
		allowed := d.options.canVerify(c) && l.allowsByEntry(c.with(api.ProofRanges))
		if allowed {
			l.allowed = append(l.allowed, c)
		}
		if allowed || deniesImpostors && d.options.canRefute(c) {
			k, err := d.openCheck(c)
			if err != nil {
				return nil, err
			}
			l.needs = append(l.needs, k)
		}
	}
	d.inUse = true
	d.Upkeep()
	if l.deniesAI() {
		return l, d.openCatalog()
	}
	return l, nil
}

func (l *List) deniesAI() bool {
	allow, listed := l.entries[ai]
	return listed && !allow
}

// decide returns the entry that decides on a client, or "" for the default. c is nil for one that claims nothing.
func (l *List) decide(c *api.Crawler) (entry string, allowed bool) {
	if c == nil {
		return "", l.byDefault
	}
	if _, listed := l.entries[impostor]; listed && c.Proof == api.ProofImpostor {
		return impostor, false
	}
	for _, entry := range [...]string{c.Name, c.Category} {
		if allow, listed := l.entries[entry]; listed && (!allow || c.Proof.Verifies()) {
			return entry, allow
		}
	}
	return "", l.byDefault
}

func (l *List) allowsByEntry(c *api.Crawler) bool {
	entry, allowed := l.decide(c)
	return allowed && entry != ""
}

// mayYetAllow reports a crawler that lacks only a proof which may be on its way.
func (l *List) mayYetAllow(c *api.Crawler) bool {
	return c.Proof == api.ProofPending && slices.ContainsFunc(l.allowed, func(other *crawler) bool { return other.name == c.Name })
}

// ChecksAddresses reports whether any entry depends on a proof.
func (l *List) ChecksAddresses() bool { return len(l.needs) > 0 }

// AllowsAny reports whether the list can vouch for anyone.
func (l *List) AllowsAny() bool { return len(l.allowed) > 0 }

// Vouches reports whether a request is from a verified crawler that an entry allows. The default has no say.
func (l *List) Vouches(now int64, client netip.Addr, request key.Attributes) bool {
	// A limiter's recent requests are kept without their User-Agent.
	if _, recorded := request.(browser.Recorded); recorded {
		return l.Owns(client)
	}
	return l.allowsByEntry(l.Identify(now, client, request))
}

// Owns reports whether an address is known to be that of a crawler which an entry allows.
// It is for bans, which fall on addresses, and starts no lookup.
func (l *List) Owns(address netip.Addr) bool {
	var host string
	if l.hosts != nil {
		// A replay's answers are dated by its log.
		if name, known := l.hosts.of(clock.Now(), address, false); known || l.host.Patient {
			host = name
		}
	}
	return slices.ContainsFunc(l.allowed, func(c *crawler) bool {
		k := l.checks[c.id]
		return k.ranges != nil && k.ranges.Allows(address) || host != "" && k.byDNS && c.hasDomainOf(host)
	})
}

// Sources names the files and URLs that the list depends on, and those of them that have no data yet.
func (l *List) Sources() (all, missing []string) {
	for _, k := range l.needs {
		if k.ranges != nil {
			_, lacking := k.ranges.Sources()
			all, missing = append(all, k.sources...), append(missing, lacking...)
		}
	}
	if l.deniesAI() && l.catalog != nil {
		if all = append(all, l.catalog.Name()); l.catalog.Missing() {
			missing = append(missing, l.catalog.Name())
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(all))), slices.Compact(slices.Sorted(slices.Values(missing)))
}

// Outage says why DNS cannot verify the list's crawlers, or is empty.
func (l *List) Outage() string {
	if !slices.ContainsFunc(l.needs, func(k *check) bool { return k.byDNS }) {
		return ""
	}
	return l.outage()
}

// Objection is why the list turns a client away, if it does. With tellsRobots, a crawler that
// asks for robots.txt gets a reason of its own, unless a proof on its way would let it in:
// it would go by that answer for a day.
func (l *List) Objection(c *api.Crawler, request key.Attributes, tellsRobots bool) verdict.Reason {
	switch entry, allowed := l.decide(c); {
	case allowed:
		return verdict.ReasonNone
	case c != nil && tellsRobots && !l.mayYetAllow(c) && asksForRobots(request):
		return verdict.ReasonRobotsTxt
	case entry == impostor:
		return verdict.ReasonImpostor
	case entry == "":
		return verdict.ReasonNoAllowedCrawler
	}
	return verdict.ReasonCrawlerDenied
}

func asksForRobots(request key.Attributes) bool {
	// What a log lacks reads as empty.
	method, _ := key.Read(request, key.Method)
	path, _ := key.Read(request, key.Path)
	return path == "/robots.txt" && (method == http.MethodGet || method == http.MethodHead)
}

// Explain words the rule that decides on a client, and what could change that.
func (l *List) Explain(c *api.Crawler) (rule, note string) {
	entry, allowed := l.decide(c)
	verb := map[bool]string{true: "allow", false: "deny"}[allowed]
	if rule = verb + " " + entry; entry == "" {
		rule = "default " + verb
	}
	if c != nil && !allowed && l.mayYetAllow(c) {
		note = "it allows " + c.Name + " once that is verified, which takes its ranges or DNS, and a client's public address"
	}
	return rule, note
}
