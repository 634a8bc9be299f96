package limiter

import (
	"fmt"
	"strings"
	"time"

	"github.com/caddyguard/caddy-guard/engine/internal/limit"
	"github.com/caddyguard/caddy-guard/engine/internal/pool"
	"github.com/caddyguard/caddy-guard/engine/internal/succession"
)

// inherit finds the earlier limiter that this one continues, and opens the counts.
func (l *Limiter) inherit(window time.Duration) {
	l.lineage = &succession.Limiter{
		Entry: succession.Entry{
			Name: l.Policy.Name(), Place: l.Place, Reads: l.Keys.Reads(), Counting: fmt.Sprint(l.StoredAs, " ", l.Limits),
			Quota: l.isQuota(window), Bans: l.Ban != nil,
		},
		Written: l.Keys.String(), Persists: l.Persists, Shared: l.Store != nil || l.Ban != nil && l.InFleet, Wrap: l.Wrap,
		Reopen: func() { l.openCounts(window) },
	}
	l.Succession.Add(l.lineage)
	l.Keys.HashAs(l.lineage.Spelling)
	l.openCounts(window)
}

// openCounts opens all that is kept under the limiter's identity. A second call replaces it.
func (l *Limiter) openCounts(window time.Duration) {
	l.lineage.Tables, l.saved, l.keepers = map[string]*limit.Buckets{}, nil, nil
	l.home, l.named = l.spaceNamed(l.lineage.CountsAs), l.spaceNamed(l.Policy.Name())
	l.openCores(window)
	l.openSaved()
	l.openKeepers()
	l.openBook(window)
	l.lineage.Main = l.main.Buckets
	if l.Persists {
		l.lineage.Saved = l.atHome(l.main.BucketSpace)
	}
}

// spaceNamed identifies the keys of a limiter of this kind. It is stored, so it must not change.
func (l *Limiter) spaceNamed(name string) string {
	return fmt.Sprintf("%s %q %q /%d /%d", l.Policy.Kind(), name, l.Keys.String(), l.Keys.V4, l.Keys.V6)
}

// slotSpace identifies the limiter's keys. In a store that goes by its own name, which a node
// with no history has too, and the copies in memory carry the counts over to it.
func (l *Limiter) slotSpace() string {
	if l.Store != nil {
		return l.named
	}
	return l.home
}

// atHome turns one of the limiter's spaces into its identity in this process and in storage.
func (l *Limiter) atHome(space string) string {
	return l.home + strings.TrimPrefix(space, l.slotSpace())
}

// openBuckets takes over the table of the running config, or one that an earlier edit left behind.
func (l *Limiter) openBuckets(space string, algorithm limit.Algorithm, maxKeys int) *limit.Buckets {
	identity := fmt.Sprint(l.atHome(space), " ", algorithm)
	buckets := pool.Memory(l.Leases, "buckets", identity, func() *limit.Buckets {
		if retired := l.Succession.Retired(identity); retired != nil {
			return retired
		}
		return limit.NewBuckets(algorithm, maxKeys)
	})
	l.lineage.Tables[identity] = buckets
	return buckets
}
