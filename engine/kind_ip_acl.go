package engine

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"github.com/caddyguard/caddy-guard/engine/api"
	"github.com/caddyguard/caddy-guard/engine/internal/control"
	"github.com/caddyguard/caddy-guard/engine/internal/feed"
	"github.com/caddyguard/caddy-guard/engine/internal/fetch"
	"github.com/caddyguard/caddy-guard/engine/internal/forwarded"
	"github.com/caddyguard/caddy-guard/engine/internal/ipacl"
	"github.com/caddyguard/caddy-guard/engine/internal/limiter"
	"github.com/caddyguard/caddy-guard/engine/internal/setting"
	"github.com/caddyguard/caddy-guard/engine/internal/verdict"
)

var ipACLKind = kindRow{
	kind:    KindIPACL,
	example: "ip_acl allow private",
	defined: func(c Config) []namedPolicy { return byName(c.IPACLs) },
	entryAsName: func(name string) error {
		if _, err := ipacl.ParseEntry(name); err != nil {
			return nil
		}
		return fmt.Errorf("%q is an address, not the name of a list: write `ip_acl allow %[1]s` or `ip_acl deny %[1]s`", name)
	},
}

// IPACL allows or denies clients by address.
type IPACL struct {
	Common
	// The entries of a list in which the longest prefix wins.
	IPRule
	// The entries of a list in which the first match wins. Each rule has
	// exactly one of its fields.
	Rules []IPRule `json:"rules,omitempty"`
	// "longest" (the default), or "ordered", which `rules` implies.
	Match string `json:"match,omitempty"`
	// The verdict on an address that matches nothing: "deny" (the default)
	// or "allow". A list with only deny entries must set it, unless it denies "all".
	Default string `json:"default,omitempty"`
	// The address to judge: "client_ip" (the default); "remote_ip" for Caddy's
	// remote address, which no forwarding header changes; or "peer" for the
	// socket's, on the listener wrapper and on layer4.
	Source string `json:"source,omitempty"`
	// "reject" (the default), "drop" to hang up without an answer, or "challenge".
	Action Action `json:"action,omitempty"`
	// Skip the lines of a file that do not parse, with one warning.
	SkipBadLines bool `json:"skip_bad_lines,omitempty"`
	// The parts of the files to use: paths in JSON, in gjson's syntax, names
	// of a firewall's sets, or files in an archive.
	Select List `json:"select,omitempty"`
	Watch
	Fetch
}

// IPRule lists addresses, CIDRs, ranges, "private" and "all", files and URLs of
// them, or DNS names to follow.
type IPRule struct {
	Allow     List `json:"allow,omitempty"`
	Deny      List `json:"deny,omitempty"`
	AllowFile List `json:"allow_file,omitempty"`
	DenyFile  List `json:"deny_file,omitempty"`
	AllowURL  List `json:"allow_url,omitempty"`
	DenyURL   List `json:"deny_url,omitempty"`
	AllowHost List `json:"allow_host,omitempty"`
	DenyHost  List `json:"deny_host,omitempty"`
}

// ipVerb is one field of an [IPRule].
type ipVerb struct {
	option string
	args   List
}

// verbs returns the fields that are set.
func (r IPRule) verbs() []ipVerb {
	return slices.DeleteFunc([]ipVerb{
		{"allow", r.Allow}, {"allow_file", r.AllowFile}, {"allow_url", r.AllowURL}, {"allow_host", r.AllowHost},
		{"deny", r.Deny}, {"deny_file", r.DenyFile}, {"deny_url", r.DenyURL}, {"deny_host", r.DenyHost},
	}, func(v ipVerb) bool { return len(v.args) == 0 })
}

// parts gives "allow" or "deny", and "file", "url", "host" or "".
func (v ipVerb) parts() (verdict, from string) {
	verdict, from, _ = strings.Cut(v.option, "_")
	return verdict, from
}

var dnsName = regexp.MustCompile(`^([\w-]+\.)*[\w-]*[A-Za-z][\w-]*\.?$|\{`)

func (v ipVerb) check() error {
	verdict, from := v.parts()
	if from == "" {
		return feed.CheckAddresses(v.option, v.args)
	}
	for _, arg := range v.args {
		var problem string
		switch {
		case from != "url" && fetch.IsURL(arg):
			problem = "is a URL: fetch it with " + verdict + "_url"
		case from == "url" && !feed.MayBeURL(arg):
			problem = "is not a URL: start it with https://, or for a file write " + verdict + "_file"
		case from == "host" && !dnsName.MatchString(arg):
			problem = "is not a DNS name: write one such as home.example.com, or for an address write " + verdict
		default:
			continue
		}
		return setting.BadValue(v.option, arg, fmt.Errorf("%q %s", fetch.Redact(arg), problem))
	}
	return nil
}

func (v ipVerb) appendRules(rules []ipacl.Rule, remotes *feed.Remotes) (_ []ipacl.Rule, err error) {
	verdict, from := v.parts()
	rule := ipacl.Rule{Allow: verdict == "allow"}
	if from == "" {
		rule.Entries = v.args
		return append(rules, rule), nil
	}
	for _, arg := range v.args {
		switch from {
		case "file":
			rule.File, err = remotes.Expand(arg, arg)
		case "url":
			rule.Remote, err = remotes.List(v.option, arg)
		default:
			rule.Remote, err = remotes.Host(v.option, arg)
		}
		if err != nil {
			return nil, err
		}
		rules = append(rules, rule)
	}
	return rules, nil
}

// IPACLDirective attaches ip_acls.
type IPACLDirective struct {
	Attachment
	IPACL
}

func (d IPACLDirective) parts() (Attachment, policyConfig, bool) {
	return d.Attachment, d.IPACL, !reflect.DeepEqual(d.IPACL, IPACL{Common: Common{Origin: d.Origin}})
}

func (IPACL) kind() Kind { return KindIPACL }

func (c IPACL) rules() []IPRule { return append([]IPRule{c.IPRule}, c.Rules...) }

// Check finds the mistakes that show without reading a file.
func (c IPACL) Check() error {
	if err := firstError(
		c.checkForList(),
		oneOf("match", c.Match, "longest", "ordered"),
		oneOf("default", c.Default, "deny", "allow"),
		oneOf("source", c.Source, "client_ip", "remote_ip", "peer"),
		oneOf("action", c.Action, ActionReject, ActionDrop, ActionChallenge),
		c.checkDrop(c.Action),
	); err != nil {
		return err
	}
	switch {
	case len(c.verbs()) > 0 && (len(c.Rules) > 0 || c.Match == "ordered"):
		return optionError("rules", `an ordered list takes only "rules": move allow, deny, allow_file and the like into it`)
	case len(c.Rules) > 0 && c.Match == "longest":
		return optionError("rules", `"rules" is for match "ordered": change match, or use allow, deny, allow_file and the like directly`)
	}
	for i, rule := range c.Rules {
		if len(rule.verbs()) != 1 {
			return optionError("rules", fmt.Sprintf("rule %d must have exactly one of allow, deny, allow_file and the like", i+1))
		}
	}
	has := map[string]bool{}
	for _, rule := range c.rules() {
		for _, verb := range rule.verbs() {
			if err := verb.check(); err != nil {
				return err
			}
			_, from := verb.parts()
			has[from] = true
		}
	}
	const noList = "it applies to files and URLs, as in deny_file or deny_url, and there is neither: remove it"
	switch {
	case has["file"] || has["url"]:
	case c.SkipBadLines:
		return optionError("skip_bad_lines", noList)
	case len(c.Select) > 0:
		return optionError("select", noList)
	}
	if slices.Contains(c.Select, "") {
		return optionError("select", "a path is empty: write one such as hooks, or remove it")
	}
	return firstError(c.CheckWatch(has["file"], has["url"] || has["host"]), c.CheckFetch(has["url"], has["host"]), c.checkDefault())
}

// checkDefault refuses a list that reads as "refuse these" and would refuse everybody.
func (c IPACL) checkDefault() error {
	var inline List
	has := map[string]bool{}
	for _, rule := range c.rules() {
		for _, verb := range rule.verbs() {
			verdict, _ := verb.parts()
			has[verdict] = true
		}
		inline = append(inline, rule.Deny...)
	}
	if c.Default != "" || has["allow"] || !has["deny"] || ipacl.CoversEveryAddress(inline) {
		return nil
	}
	return errors.New("it has only deny entries and no default, so it would refuse everybody: " +
		"add `default allow` to refuse only those entries, or `default deny` if that is what you want")
}

func (c IPACL) build(e *Engine, p *Policy) error {
	options := ipacl.Options{
		Ordered:        len(c.Rules) > 0,
		DefaultAllow:   c.Default == "allow",
		SkipBadLines:   c.SkipBadLines,
		Select:         c.Select,
		ExemptsPrivate: slices.ContainsFunc(splitEntries(c.Exempt), func(entry string) bool { return entry == "private" || entry == privateRanges }),
		IsProxy:        e.host.IsProxy,
		Watch:          c.Watching(),
	}
	remotes := &feed.Remotes{Fetch: c.Fetch, Expand: e.expand}
	for _, rule := range c.rules() {
		for _, verb := range rule.verbs() {
			var err error
			if options.Rules, err = verb.appendRules(options.Rules, remotes); err != nil {
				return err
			}
		}
	}
	list, err := ipacl.Begin(e.files, p.Log, options)
	if err != nil {
		return err
	}
	if list.Waits() {
		e.files.Defer(list.Finish, p.wrap)
	}
	p.Action = cmp.Or(c.Action, ActionReject)
	p.addresses = &addressList{listRules: listRules{p}, list: list, byPeer: c.Source == "peer", byRemote: c.Source == "remote_ip", defaultAllow: options.DefaultAllow}
	p.addresses.favours = slices.ContainsFunc(options.Rules, func(rule ipacl.Rule) bool { return rule.Allow })
	p.rules = p.addresses
	return nil
}

// addressList is a compiled ip_acl.
type addressList struct {
	listRules
	list         *ipacl.List
	proxies      *ipacl.Proxies // set if a server trusts what the list allows
	byPeer       bool
	byRemote     bool
	defaultAllow bool
	// favours is false for a list that only denies, which owes no client anything for its address.
	favours bool
}

var remoteAttribute = &Attribute{Kind: AttributeRemoteAddress}

// addressOf is the address that the list's source names.
func (l *addressList) addressOf(ev *Event) netip.Addr {
	switch {
	case l.byPeer:
		return ev.Peer
	case l.byRemote:
		remote, _ := ev.Read(remoteAttribute) // without one, the list denies
		return ParseAddress(remote)
	}
	return ev.Client
}

func (l *addressList) judge(ev *Event, mode Mode, d *Decision) {
	l.judgeAddress(l.addressOf(ev), ev, mode, d)
}

func (l *addressList) judgeAddress(address netip.Addr, ev *Event, mode Mode, d *Decision) {
	// The other sources are meant to judge a proxy.
	lends := func(passes func(netip.Addr) bool) bool {
		return !l.byPeer && !l.byRemote && !forwarded.AllPass(address, ev.Attributes, passes)
	}
	switch exempt := &l.policy.exempt; {
	case !address.IsValid():
		d.Object(verdict.ReasonInvalidAddress, mode)
	case exempt.Covers(address) && !lends(exempt.Covers), exempt.Crawlers != nil && exempt.VouchedBy(ev) != "":
		d.Result = verdict.Exempt
	case !l.list.Allows(address):
		d.Object(verdict.ReasonAddressDenied, mode)
	case l.favours && lends(func(other netip.Addr) bool { return l.list.Allows(other) || exempt.Covers(other) }):
		d.Object(verdict.ReasonAddressDenied, mode)
	}
}

func (l *addressList) fits(at Placement) error {
	if l.byPeer && at.Plane == PlaneHTTP && at.Scope != ScopeListener {
		return errors.New("`source peer` judges a socket as it is accepted: attach it in the guard listener wrapper or on layer4, " +
			"or write `source remote_ip` here")
	}
	return nil
}

func (l *addressList) explain(q control.Question, t *tuning, d *Decision, v *api.Verdict) {
	address := q.Address
	if l.byPeer || l.byRemote {
		address = q.Peer
	}
	if !address.IsValid() {
		v.Result, v.Needs = api.VerdictUnknown, "the peer"
		v.Note = "it judges the address that the connection comes from, which may be a proxy's: give --peer <address>"
		return
	}
	l.judgeAddress(address, limiter.EventOf(q.Answers(nil)), t.Mode, d)
	l.policy.liftForPass(limiter.EventOf(q.Answers(nil)), t.Mode, true, d)
	match := l.list.Explain(address)
	verb := "deny"
	if match.Allowed {
		verb = "allow"
	}
	if v.Rule = verb + " " + match.Entry; match.Entry == "" {
		v.Rule = "default " + verb
	}
	if match.Allowed && d.Reason == verdict.ReasonAddressDenied && d.Result != Passed {
		v.Note = "it forwards for an address that the list denies: if it is your proxy, add it to trusted_proxies"
	}
	if match.File != "" {
		v.File, v.Line = match.File, match.Line
	}
}
