package shed

import (
	"container/heap"

	"github.com/caddyguard/caddy-guard/engine/internal/limit"
)

const (
	// MaxWaiting is the most requests that wait for one upstream.
	MaxWaiting = 4096
	// With more than manyAccounts, those that hold next to nothing are closed at once.
	manyAccounts = 32_768
	// An account holds next to nothing if it has under one part in negligible of all use.
	negligible = 4096
	// Every second, use fades by one part in horizon.
	horizon = 8

	// A network is heavy if it has over one part in heavyShare of all use.
	heavyShare = 8
	// Newcomers are due one place for every newcomersDue that returning clients get.
	newcomersDue = 3
)

// group is the tree of accounts that a request is charged to.
type group uint8

const (
	// trusted are the regulars and the holders of a pass.
	trusted group = iota
	// returning clients have asked before in this episode.
	returning
	// newcomers ask for the first time. Each has used nothing, so they take turns with
	// the returning as one network: else a new address for each request would always win.
	newcomers
	groups
)

// rank says whose requests count against the limit for a request: only those of its
// own rank and of better ones. So no client waits for the answers to heavier ones.
type rank uint8

const (
	foremost rank = iota
	light
	heavy
	ranks
)

// line holds the waiters of an episode, and what each client has used.
type line struct {
	roots    [groups]account
	accounts map[accountName]*account
	fadedAt  int64
}

func (l *line) waiting() int {
	return l.roots[trusted].waiting + l.roots[returning].waiting + l.roots[newcomers].waiting
}

func (l *line) used() int64 {
	return l.roots[trusted].used + l.roots[returning].used + l.roots[newcomers].used
}

// open returns a client's account.
func (l *line) open(g group, client limit.Key) *account {
	if a := l.accounts[accountName{client, g, clientTier}]; a != nil {
		return a
	}
	a := &l.roots[g]
	for i, key := range [...]limit.Key{networkOf(client), subnetOf(client), client} {
		name := accountName{key, g, uint8(networkTier + i)}
		below := l.accounts[name]
		if below == nil {
			below = &account{name: name, parent: a}
			a.children++
			l.accounts[name] = below
		}
		a = below
	}
	return a
}

// closeSpent closes an idle account that has used no more than some amount, and so on upwards.
func (l *line) closeSpent(a *account, amount int64) {
	for ; a.parent != nil && a.isIdle() && max(a.used, a.asked) <= amount; a = a.parent {
		delete(l.accounts, a.name)
		a.parent.children--
	}
}

func (l *line) release(r *Request) {
	amount := int64(0)
	if len(l.accounts) > manyAccounts {
		amount = max(l.used()/negligible, r.account.asked)
	}
	l.closeSpent(r.account, amount)
	r.account = nil
}

// remove takes out a waiter that gets no place.
func (l *line) remove(r *Request) {
	r.account.removeWaiter(r)
	l.release(r)
}

// prepay charges a request that is admitted, so that a client cannot take every
// place before its first answer has come.
func (l *line) prepay(r *Request, cost, now int64) {
	r.paidUntil = now + cost
	r.account.addFlying(1)
	r.account.charge(cost)
}

// accrue charges a request for the time that it has taken beyond what is paid.
func (l *line) accrue(r *Request, now int64) {
	if owed := now - r.paidUntil; owed > 0 {
		r.paidUntil = now
		r.account.charge(owed)
		if r.account.name.group == trusted {
			r.account.asked += owed
		}
	}
}

// settle charges a request exactly, as it gives up its place.
func (l *line) settle(r *Request, now int64) {
	l.accrue(r, now)
	r.account.charge(now - r.paidUntil)
	r.account.addFlying(-1)
	l.release(r)
}

func (l *line) rankOf(client *account) rank {
	return l.rankFor(client.name.group, client.parent.parent.used)
}

// rankFor goes by the use of the client's network, and for a newcomer by that of them all.
func (l *line) rankFor(g group, networkUsed int64) rank {
	switch g {
	case trusted:
		return foremost
	case newcomers:
		networkUsed = l.roots[newcomers].used
	}
	if networkUsed*heavyShare > l.used() {
		return heavy
	}
	return light
}

// first is the waiter whose turn is next, or nil.
func (l *line) first() *Request {
	known, unknown := &l.roots[returning], &l.roots[newcomers]
	switch {
	case l.roots[trusted].waiting > 0:
		return l.roots[trusted].first()
	case known.waiting > 0 && (unknown.waiting == 0 || unknown.used > max(known.next[0].used, known.used/newcomersDue)):
		return known.first()
	case unknown.waiting > 0:
		return unknown.first()
	}
	return nil
}

// last is the waiter to turn away when there are too many.
func (l *line) last() *Request {
	fullest := &l.roots[trusted]
	for g := returning; g < groups; g++ {
		if l.roots[g].waiting >= fullest.waiting {
			fullest = &l.roots[g]
		}
	}
	return fullest.last()
}

// fade lets old use count for less, and closes the accounts that hold next to nothing.
func (l *line) fade(now int64) {
	if now-l.fadedAt < second {
		return
	}
	l.fadedAt = now
	for g := range l.roots {
		l.roots[g].used -= l.roots[g].used / horizon
	}
	for _, a := range l.accounts {
		a.used -= a.used / horizon
		a.asked -= a.asked / horizon
		a.requests -= (a.requests + horizon - 1) / horizon
	}
	amount := l.used() / negligible
	for g := range l.roots {
		heap.Init(&l.roots[g].next) // rounding can make two accounts equal
	}
	for _, a := range l.accounts {
		heap.Init(&a.next)
		l.closeSpent(a, amount)
	}
}
