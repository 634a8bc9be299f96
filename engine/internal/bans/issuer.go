package bans

import (
	"sync"
	"time"

	"github.com/caddyguard/caddy-guard/engine/internal/limit"
	"github.com/caddyguard/caddy-guard/engine/internal/waiting"
)

const (
	// confirmAfter is how long other nodes get to refund what they had reserved.
	confirmAfter = 500 * time.Millisecond
	// maxUnconfirmed bounds the offences that wait for that. More are not doubted.
	maxUnconfirmed = 4096
)

// Offence is an event that was over its rate.
type Offence struct {
	// Ban says who and why. Its number and its times are filled in when it is imposed.
	Ban    Ban
	Charge limit.Charge
	At     int64
	// FirstHalf means that the event was over the part of the quota that it may use.
	FirstHalf bool
}

// Issuer turns the offences of one limiter into bans.
type Issuer struct {
	Table *Table
	Terms Terms
	// Outcomes is set if the limiter counts events that it may refund later.
	Outcomes *waiting.Outcomes
	// Announce hears of each new ban. It must not block.
	Announce func(now int64, b Ban)

	mu sync.Mutex
	// unconfirmed are the offences that reservations on other nodes may excuse.
	unconfirmed map[limit.Key]*Offence
}

// Offend bans the client, now or once it is certain that what it has reserved
// counts. It returns how long the client should expect to be refused.
func (i *Issuer) Offend(o *Offence) time.Duration {
	expected := max(o.Charge.Wait, i.Terms.duration(1))
	switch {
	case i.Outcomes == nil:
	case i.Outcomes.Defer(o.Charge.Key, func(now int64) { i.imposeOnceCertain(now, o) }):
		return o.Charge.Wait
	case i.awaitOtherNodes(o):
		return expected
	case o.Charge.Limiter.Store == nil && !stillOver(o.At, o):
		return o.Charge.Wait // a refund came between the charge and this call
	}
	return max(expected, i.impose(o.At, o))
}

func stillOver(now int64, o *Offence) bool {
	charge := o.Charge
	// If the store does not answer now, its earlier answer stands.
	return limit.Peek(now, &charge) != nil || charge.Verdict == limit.OverRate || charge.Verdict == limit.Banned
}

func (i *Issuer) impose(now int64, o *Offence) (left time.Duration) {
	b, fresh := i.Table.Impose(now, o.Ban, i.Terms, o.Charge.Wait-time.Duration(now-o.At))
	if fresh {
		i.Announce(now, b)
	}
	return b.End.Sub(i.Table.Wall(now))
}

// awaitOtherNodes reports whether the offence is left to [Issuer.Confirm].
// Meanwhile the store refuses the key, unless a refund makes room.
func (i *Issuer) awaitOtherNodes(o *Offence) bool {
	if l := o.Charge.Limiter; l.Store == nil || l.Ban == 0 {
		return false
	}
	i.mu.Lock()
	defer i.mu.Unlock()
	if i.unconfirmed == nil {
		i.unconfirmed = map[limit.Key]*Offence{}
	}
	if i.unconfirmed[o.Charge.Key] == nil && len(i.unconfirmed) < maxUnconfirmed {
		i.unconfirmed[o.Charge.Key] = o
	}
	return i.unconfirmed[o.Charge.Key] != nil
}

// Confirm bans the keys that the store still refuses. It asks the store, so it
// belongs in the background.
func (i *Issuer) Confirm(now int64) {
	var due []*Offence
	i.mu.Lock()
	for k, o := range i.unconfirmed {
		if now-o.At >= int64(confirmAfter) {
			due = append(due, o)
			delete(i.unconfirmed, k)
		}
	}
	i.mu.Unlock()
	for _, o := range due {
		if stillOver(now, o) {
			i.impose(now, o)
		}
	}
}

func (i *Issuer) imposeOnceCertain(now int64, o *Offence) {
	if !i.awaitOtherNodes(o) {
		i.impose(now, o)
	}
}

// Excuse is for an event that was refunded. A ban that began while the event was in
// flight, on another node perhaps, took it for a failure and is pardoned.
func (i *Issuer) Excuse(now, reservedAt int64, would *Ban) {
	for _, b := range i.Table.Of(would.Key) {
		if b.Policy == would.Policy && b.Bucket == would.Bucket && b.Start >= i.Table.Wall(reservedAt) && !b.Lifted {
			i.Table.Pardon(now, b)
		}
	}
}
