// Package succession says which limiter of an earlier config a new one continues, when
// their names or the spellings of their keys differ. An unnamed limiter is named from its
// site, its window and its key, so an edit that means nothing to its counts can rename it.
//
// The heir keeps its counts under the earlier name, and hashes its keys by the earlier
// spelling. The price is a document in storage that remembers this across restarts.
package succession

import (
	"time"

	"github.com/caddyguard/caddy-guard/engine/internal/limit"
)

// Place is where an inline limiter is written. It is zero for one that is defined by name.
type Place struct {
	// Site is the site's first address, and Route the rest of the label.
	Site  string `json:"site,omitempty"`
	Route string `json:"route,omitempty"`
	// OtherSites are the site's further addresses.
	OtherSites []string `json:"other_sites,omitempty"`
	Inline     bool     `json:"inline,omitempty"`
	// Unnamed means that the name is derived.
	Unnamed bool `json:"unnamed,omitempty"`
}

// routes names the place under each of the site's addresses.
func (p *Place) routes() (routes []string) {
	if !p.Inline {
		return nil
	}
	for _, site := range append([]string{p.Site}, p.OtherSites...) {
		routes = append(routes, site+" "+p.Route)
	}
	return routes
}

// Entry is what is remembered of a limiter. It is stored, so a change needs a new version.Limiters.
type Entry struct {
	Name string `json:"name"`
	Place
	// Reads is the key however it is spelled, with its prefixes, and Counting the algorithm and window.
	Reads    string `json:"reads"`
	Counting string `json:"counting"`
	// CountsAs is the name under which its counts are kept, and Spelling that by which its keys are hashed.
	CountsAs string `json:"counts_as"`
	Spelling string `json:"spelling"`
	// Quota is set for counts that last a day or more, and Bans for the option `ban`.
	Quota bool `json:"quota,omitempty"`
	Bans  bool `json:"bans,omitempty"`
	// Saved is the identity of its counts in storage, if they persist.
	Saved string `json:"saved,omitempty"`
	// Seen is the last day on which a running config had it.
	Seen time.Time `json:"seen"`
}

// id tells entries apart. A name has one for each key that it has counted by, so that an edit of the key can be undone.
type id struct{ name, reads string }

func (e *Entry) id() id { return id{e.Name, e.Reads} }

// counts identifies the tables that the entry uses.
type counts struct{ name, reads, counting string }

func (e *Entry) counts() counts { return counts{e.CountsAs, e.Reads, e.Counting} }

// Limiter is a limiter of a config that is loading or running.
type Limiter struct {
	Entry
	// Written is how the config spells the key.
	Written string
	// Persists is set if its counts are saved, and Shared if other nodes must hash its keys alike.
	Persists, Shared bool
	// Wrap puts its place in the config around an error.
	Wrap func(error) error
	// Reopen is called if CountsAs changes after [Load.Add] has returned.
	Reopen func()
	// Tables are its tables by their identities, and Main is that of the keys' own counts.
	Tables map[string]*limit.Buckets
	Main   *limit.Buckets
	// LeaveStore, if it has copies of a store's counts, brings them up to date.
	LeaveStore func()

	// options are the earlier limiters that it may continue, best first, and follows the one that it does.
	options []option
	follows option
}

// option is an earlier limiter. running is nil if that is known only from storage.
type option struct {
	*Entry
	running *Limiter
}

// strength decides between two limiters that would have the same counts.
func (l *Limiter) strength() int {
	switch {
	case l.follows.Entry == nil:
		return 0
	case l.follows.Name != l.Name:
		return 1
	}
	return 2
}

// isRemembered reports a limiter whose counts or bans are worth following.
func (l *Limiter) isRemembered() bool { return l.Quota || l.Bans }

// isSaved reports a limiter that leaves something in storage.
func (l *Limiter) isSaved() bool { return l.Persists || l.Bans }

// change names the option that keeps a limiter from having an earlier one's counts.
func change(earlier, later *Entry) string {
	switch {
	case earlier.Reads != later.Reads:
		return "its key or prefixes changed"
	case earlier.Counting != later.Counting:
		return "its window, algorithm or `persist` changed, or the number of a rolling rate without `persist`"
	}
	return "its name or place, or the spelling of its key, changed"
}
