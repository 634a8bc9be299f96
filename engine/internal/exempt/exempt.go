// Package exempt says which clients `exempt` and `never_ban` name.
package exempt

import (
	"net/netip"
	"slices"

	"github.com/caddyguard/caddy-guard/engine/internal/bots"
	"github.com/caddyguard/caddy-guard/engine/internal/forwarded"
	"github.com/caddyguard/caddy-guard/engine/internal/ipacl"
	"github.com/caddyguard/caddy-guard/engine/internal/iprange"
	"github.com/caddyguard/caddy-guard/engine/internal/verdict"
)

// Set is the clients that some entries name. The zero value has none.
type Set struct {
	// Addresses holds the entries that are written out. It may be nil.
	Addresses *iprange.Table
	// Lists stay separate because their files are replaced while serving.
	Lists []List
	// Crawlers depend on the request too, so [Set.Covers] leaves them out.
	Crawlers []Crawlers
}

// Crawlers is a bot_acl that lends the verified crawlers which it allows.
type Crawlers struct {
	Name string
	*bots.List
}

// List is an ip_acl that lends the addresses which it allows.
type List struct {
	Name string
	*ipacl.List
}

// Covers reports whether the set has the address.
func (s *Set) Covers(address netip.Addr) bool {
	if s.Addresses != nil && s.Addresses.Lookup(address) != 0 {
		return true
	}
	for _, list := range s.Lists {
		if list.Allows(address) {
			return true
		}
	}
	return false
}

// Admits is Covers for the client of an event, which may be a private proxy, or a crawler.
func (s *Set) Admits(ev *verdict.Event) bool {
	return s.Covers(ev.Client) && forwarded.AllPass(ev.Client, ev.Attributes, s.Covers) || s.Crawlers != nil && s.VouchedBy(ev) != ""
}

// VouchedBy names the first bot_acl that allows the event's crawler, if any. It starts the lookup that a proof lacks.
func (s *Set) VouchedBy(ev *verdict.Event) string {
	for _, list := range s.Crawlers {
		if list.Vouches(ev.Time, ev.Client, ev.Attributes) {
			return list.Name
		}
	}
	return ""
}

// Spares is Covers for bans, which fall on addresses. It adds those known to be a crawler's, whatever they send.
func (s *Set) Spares(address netip.Addr) bool {
	return s.Covers(address) || slices.ContainsFunc(s.Crawlers, func(list Crawlers) bool { return list.Owns(address) })
}

// Names are those of the set's ip_acls and bot_acls.
func (s *Set) Names() (names []string) {
	for _, list := range s.Lists {
		names = append(names, list.Name)
	}
	for _, list := range s.Crawlers {
		names = append(names, list.Name)
	}
	return names
}

// Named returns the list of this name among the set's, or nil.
func (s *Set) Named(name string) *ipacl.List {
	if i := slices.IndexFunc(s.Lists, func(list List) bool { return list.Name == name }); i >= 0 {
		return s.Lists[i].List
	}
	return nil
}
