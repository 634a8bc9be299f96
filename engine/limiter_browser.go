package engine

import (
	"cmp"
	"net/http"
	"slices"

	"github.com/caddyguard/caddy-guard/engine/internal/browser"
	"github.com/caddyguard/caddy-guard/engine/internal/key"
	"github.com/caddyguard/caddy-guard/engine/internal/limit"
)

// A page can make its visitors' browsers send requests. Those must not use up what
// the visitor, or another program at the address, needs. Yet an abuser who forges a
// browser's headers must get no more for it.

// subresourceRoom is how many missing parts of pages weigh as much as one missing page.
const subresourceRoom = 10

// purpose is what a limiter is evidently for, which decides how it counts a browser's requests.
type purpose uint8

const (
	// againstVolume counts all requests, or those that succeed.
	againstVolume purpose = iota
	// againstGuessing counts failures, such as wrong passwords.
	againstGuessing
	// againstScanning counts missing pages.
	againstScanning
)

func (l *limiter) findPurpose() purpose {
	switch counted := l.counted; {
	case counted == nil || counted.Has(http.StatusOK):
		return againstVolume
	case counted.Has(http.StatusNotFound) && (counted.After || !counted.Has(http.StatusUnauthorized)):
		return againstScanning
	}
	return againstGuessing
}

// openApart comes before the core gets its ban, since no ban in a store falls on these counts.
func (l *limiter) openApart(e *Engine) {
	apart := func(name string) *limit.Limiter {
		core := new(l.core)
		core.BucketSpace += " " + name
		core.Buckets = e.buckets(core.BucketSpace, l.core.Buckets.Algorithm(), cmp.Or(l.config.MaxKeys, defaultMaxKeys))
		return core
	}
	if l.purpose = l.findPurpose(); l.purpose == againstScanning || l.config.Ban != 0 {
		l.spared = apart("spared")
	}
	if l.purpose == againstScanning {
		l.subresources = apart("subresources")
	}
	l.readsSigns = l.purpose != againstVolume || l.config.Ban != 0
}

// countsApart are the counts that a key can have beside its own.
func (l *limiter) countsApart() []*limit.Limiter {
	return slices.DeleteFunc([]*limit.Limiter{l.spared, l.subresources}, func(core *limit.Limiter) bool { return core == nil })
}

// allowForBrowser points the charge of an induced request at the count and the part
// of the quota that it may draw on.
func (l *limiter) allowForBrowser(ev *Event, d *Decision, charge *limit.Charge) preparation {
	switch {
	case l.purpose == againstGuessing && browser.IsPreflight(ev.Attributes):
		d.Result = Exempt
		return settled
	case l.purpose == againstScanning && d.signs.Has(browser.Subresource):
		charge.Limiter = l.subresources
		charge.Quota.Events = min(subresourceRoom*charge.Quota.Events, limit.MaxEvents)
		charge.Quota.Burst = min(subresourceRoom*charge.Quota.Burst, limit.MaxEvents)
	case l.purpose == againstScanning && !d.signs.Has(browser.Foreign):
		charge.Limiter = l.spared
	}
	// A key that has no address in it can be spent by whoever knows it, without a browser.
	if !l.core.CountOnly && (l.keys.AlwaysHasAddress() || !key.IsHashed(charge.Key)) {
		d.firstHalf = d.signs.Has(browser.Foreign) || l.purpose == againstGuessing && d.signs.Has(browser.Planted)
	}
	return toCharge
}

// syncMethods are those with which a client that mirrors files meets the ones that are gone.
var syncMethods = []string{http.MethodDelete, "PROPFIND", "PROPPATCH", "MOVE", "COPY", "LOCK", "UNLOCK", "REPORT"}

func (l *limiter) forgivesMissing(ev *Event) bool {
	method, _ := key.Read(ev.Attributes, key.Method) // a record without it has none
	return l.purpose == againstScanning && slices.Contains(syncMethods, method)
}

// secondHalf is the part of a charge's quota that is kept from requests which a stranger can send.
func secondHalf(charge *limit.Charge) int64 {
	size := cmp.Or(charge.Quota.Burst, charge.Quota.Events)
	if charge.Cost == 0 || charge.Cost >= size {
		return 0
	}
	return size - max(size/2, charge.Cost)
}

// takeWithinHalves is take for a group in which some charges keep to the first half.
// One that does not fit there is put to its limiter with the second half as part of
// its cost, so that the limiter refuses it as it would any other. Charging that much
// at once would be simpler, but would leave no room while the excess is given back.
func takeWithinHalves(ev *Event, charges []limit.Charge, decisions Decisions, positions []int, take func()) {
	added := make([]int64, len(charges))
	addIf := func(reachesSecondHalf func(c limit.Charge, half int64) bool) (found bool) {
		for i := range charges {
			if half := secondHalf(&charges[i]); decisions[positions[i]].firstHalf && added[i] == 0 && half > 0 && reachesSecondHalf(charges[i], half) {
				added[i], found = half, true
			}
		}
		return found
	}
	takeWithAdded := func() {
		for i := range charges {
			charges[i].Cost += added[i]
		}
		take()
		for i := range charges {
			cost := charges[i].Cost - added[i]
			if added[i] > 0 && charges[i].Spent {
				limit.Correct(ev.Time, &charges[i], cost) // room was made meanwhile
			}
			charges[i].Cost = cost
		}
	}
	addIf(func(c limit.Charge, half int64) bool {
		c.Cost += half
		_ = limit.Peek(ev.Time, &c) // the verdict is then that of on_store_error
		return c.Verdict == limit.OverRate
	})
	takeWithAdded()
	// Parallel requests may all have seen the same room.
	if addIf(func(c limit.Charge, half int64) bool { return c.Spent && c.Remaining < half }) {
		for i := range charges {
			limit.Undo(ev.Time, &charges[i])
		}
		takeWithAdded()
	}
}
