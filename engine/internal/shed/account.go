package shed

import (
	"container/heap"

	"github.com/caddyguard/caddy-guard/engine/internal/limit"
)

// The tiers of a tree of accounts.
const (
	rootTier = iota
	networkTier
	subnetTier
	clientTier
)

func isIPv4(client limit.Key) bool { return client.Hi == 0 && client.Lo>>32 == 0xffff }

// isCustomer reports whether a key is a hash, which belongs to no network.
func isCustomer(client limit.Key) bool { return client.Hi>>56 == 0xff }

// The lengths of the prefixes that make a network and a subnet.
const networkV4, networkV6, subnetV4, subnetV6 = 16, 32, 24, 48

func networkOf(client limit.Key) limit.Key { return widen(client, networkV4, networkV6) }
func subnetOf(client limit.Key) limit.Key  { return widen(client, subnetV4, subnetV6) }

func widen(client limit.Key, v4, v6 int) limit.Key {
	switch {
	case isCustomer(client):
		return client
	case isIPv4(client):
		return limit.Key{Lo: client.Lo &^ (1<<(32-v4) - 1)}
	}
	return limit.Key{Hi: client.Hi &^ (1<<(64-v6) - 1)}
}

type accountName struct {
	key   limit.Key
	group group
	tier  uint8
}

// account is the upstream's time that a client, a subnet, a network or a whole group has used.
type account struct {
	name   accountName
	parent *account
	// used fades. So do asked and requests, which also count those that got no place,
	// and are kept only for trusted clients.
	used, asked, requests int64
	// These count requests, those of the accounts below included, and the accounts directly below.
	flying, waiting, children int
	// next has the accounts below that have waiters, and at is this one's index in its parent's.
	next byUse
	at   int
	// order decides between accounts that have used the same.
	order int64
	// waiters are a client's.
	waiters requests
}

// byUse is a heap with the account that has used least on top.
type byUse []*account

func (h byUse) Len() int { return len(h) }

func (h byUse) Less(i, j int) bool {
	if h[i].used != h[j].used {
		return h[i].used < h[j].used
	}
	return h[i].order < h[j].order
}

func (h byUse) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].at, h[j].at = i, j
}

func (h *byUse) Push(x any) {
	a := x.(*account)
	a.at, *h = len(*h), append(*h, a)
}

func (h *byUse) Pop() any {
	last := len(*h) - 1
	a := (*h)[last]
	(*h)[last], *h = nil, (*h)[:last]
	return a
}

// charge adds to an account and to those above it. A refund is negative.
func (a *account) charge(amount int64) {
	for ; a != nil; a = a.parent {
		a.used = max(a.used+amount, 0)
		if a.waiting > 0 && a.parent != nil {
			heap.Fix(&a.parent.next, a.at)
		}
	}
}

func (a *account) addFlying(change int) {
	for ; a != nil; a = a.parent {
		a.flying += change
	}
}

func (a *account) addWaiter(r *Request, order int64) {
	a.waiters.push(r)
	for ; a != nil; a = a.parent {
		a.waiting++
		if a.waiting == 1 && a.parent != nil {
			a.order = order
			heap.Push(&a.parent.next, a)
		}
	}
}

func (a *account) removeWaiter(r *Request) {
	a.waiters.unlink(r)
	for ; a != nil; a = a.parent {
		a.waiting--
		if a.waiting == 0 && a.parent != nil {
			heap.Remove(&a.parent.next, a.at)
		}
	}
}

// first is the waiter whose turn is next, below an account that has some.
func (a *account) first() *Request {
	for a.name.tier != clientTier {
		a = a.next[0]
	}
	return a.waiters.oldest
}

// last is a waiter whose turn is far off. It looks only at the end of each heap.
func (a *account) last() *Request {
	const lookedAt = 32
	for a.name.tier != clientTier {
		candidates := a.next[max(len(a.next)-lookedAt, 0):]
		a = candidates[0]
		for _, other := range candidates[1:] {
			if other.waiting > a.waiting || other.waiting == a.waiting && other.used > a.used {
				a = other
			}
		}
	}
	return a.waiters.newest
}

func (a *account) isIdle() bool { return a.flying == 0 && a.waiting == 0 && a.children == 0 }
