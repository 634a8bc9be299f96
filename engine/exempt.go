package engine

import (
	"fmt"
	"log/slog"
	"net/netip"
	"slices"
	"strings"

	"github.com/caddyguard/caddy-guard/engine/internal/bots"
	"github.com/caddyguard/caddy-guard/engine/internal/control"
	"github.com/caddyguard/caddy-guard/engine/internal/exempt"
	"github.com/caddyguard/caddy-guard/engine/internal/feed"
	"github.com/caddyguard/caddy-guard/engine/internal/ipacl"
	"github.com/caddyguard/caddy-guard/engine/internal/key"
)

// namesList tells the name of an ip_acl from an address, even a mistyped one.
func namesList(entry string) bool { return CheckName(entry) == nil && !key.LooksLikeAddress(entry) }

// splitEntries takes apart entries that have commas between them. One that is
// only commas stays, to be reported.
func splitEntries(written List) (entries List) {
	for _, text := range written {
		before := len(entries)
		for entry := range strings.SplitSeq(text, ",") {
			if entry = strings.TrimSpace(entry); entry != "" {
				entries = append(entries, entry)
			}
		}
		if len(entries) == before {
			entries = append(entries, text)
		}
	}
	return entries
}

// exemptingEntry is the entry of the policy's `exempt` that covers an address.
func (p *Policy) exemptingEntry(address netip.Addr) string {
	return firstEntry(splitEntries(p.config.common().Exempt), func(entry string) bool {
		if list := p.exempt.Named(entry); list != nil {
			return list.Allows(address)
		}
		return control.CoversAddress(entry, address)
	})
}

func checkExemptions(option string, entries List) error {
	for _, entry := range splitEntries(entries) {
		if namesList(entry) {
			continue
		}
		if err := feed.CheckAddresses(option, List{entry}); err != nil {
			return err
		}
	}
	return nil
}

// CheckNeverBan finds the mistakes in the option that show without the rest of the config.
func CheckNeverBan(entries List) error { return checkExemptions("never_ban", entries) }

func (e *Engine) resolveFriends(entries List) (err error) {
	if err := CheckNeverBan(entries); err != nil {
		return err
	}
	if *e.friends, err = e.compileExemptions(entries, e.host.Log.With("option", "never_ban")); err != nil {
		return fmt.Errorf("never_ban: %w", err)
	}
	return nil
}

func (e *Engine) resolveExemptions(p *Policy) (err error) {
	if p.exempt, err = e.compileExemptions(p.config.common().Exempt, p.Log); err != nil {
		return p.wrap(fmt.Errorf("exempt: %w", err))
	}
	if slices.Contains(p.exempt.Names(), p.Name()) {
		return p.wrap(optionError("exempt", "a list cannot exempt itself: remove its own name"))
	}
	return nil
}

func (e *Engine) compileExemptions(entries List, log *slog.Logger) (x exempt.Set, err error) {
	var addresses []string
	for _, entry := range splitEntries(entries) {
		if !namesList(entry) || entry == privateRanges && e.policies[entry] == nil {
			addresses = append(addresses, entry)
			continue
		}
		if other := e.policies[entry]; other != nil && other.crawlers != nil && !other.inline() {
			if !other.crawlers.AllowsAny() {
				return x, fmt.Errorf("%s has no `allow`, so it exempts nobody: name one such as `bot_acl search allow search`", other)
			}
			x.Crawlers = append(x.Crawlers, exempt.Crawlers{Name: entry, List: other.crawlers.List})
			continue
		} else if other == nil && bots.IsEntry(entry) {
			return x, fmt.Errorf("no ip_acl or bot_acl is named %q: for those crawlers, add `bot_acl %[1]s allow %[1]s` to the guard global option", entry)
		}
		other, err := e.named(KindIPACL, entry)
		if err != nil {
			return x, err
		}
		if other.addresses.defaultAllow {
			log.Warn("exempt names an ip_acl that allows by default, so everyone it does not deny is exempt: name a list of the clients to exempt",
				"ip_acl", entry)
		}
		x.Lists = append(x.Lists, exempt.List{Name: entry, List: other.addresses.list})
	}
	if len(addresses) > 0 {
		x.Addresses, err = ipacl.NewSet(addresses)
	}
	return x, err
}
