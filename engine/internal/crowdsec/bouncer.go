package crowdsec

import (
	"iter"
	"net/netip"
	"strconv"
	"time"

	"github.com/caddyguard/caddy-guard/engine/internal/bans"
	"github.com/caddyguard/caddy-guard/engine/internal/clock"
	"github.com/caddyguard/caddy-guard/engine/internal/ipacl"
)

// Name stands for CrowdSec where a policy's name, its kind or a ban's reason would.
const Name = "crowdsec"

// Bouncer applies a feed's decisions under one config. A nil Bouncer has none.
type Bouncer struct {
	*Feed
	// Spares reports a client on which no decision falls.
	Spares func(netip.Addr) bool
}

// Ban returns how long the client stays banned, or zero.
func (b *Bouncer) Ban(now int64, client netip.Addr) time.Duration { return b.left(now, client, ban) }

// Captcha reports whether the client needs a pass.
func (b *Bouncer) Captcha(now int64, client netip.Addr) bool { return b.left(now, client, captcha) > 0 }

func (b *Bouncer) left(now int64, client netip.Addr, r remedy) time.Duration {
	if b == nil {
		return 0
	}
	x := b.current.Load()
	place := x.every[r].Lookup(client)
	if place != 0 && ipacl.IsPrivate(client) {
		place = x.manual[r].Lookup(client)
	}
	if place == 0 || b.Spares(client) {
		return 0
	}
	return time.Duration(max(x.all[place-1].end-now, 0))
}

// fallsOn is for a client inside the decision's network. A private address may be a
// gateway with every visitor behind it, so only an operator's own decision falls on one.
func (b *Bouncer) fallsOn(x *index, d *decision, client netip.Addr) bool {
	return !b.Spares(client) && (x.isManual(d) || !ipacl.IsPrivate(client))
}

// Running yields the decisions that hold, in no order. With a valid client they are those
// that fall on it. A captcha comes as a doubtful ban, and the id as the policy.
func (b *Bouncer) Running(now int64, client netip.Addr) iter.Seq[bans.Ban] {
	return func(yield func(bans.Ban) bool) {
		if b == nil {
			return
		}
		x, skew := b.current.Load(), int64(clock.Skew().Round(time.Second))
		wall := func(at int64) bans.Millis { return bans.Millis((at + skew) / int64(time.Millisecond)) }
		running := x.running(now)
		for i := range running {
			d := &running[i]
			if d.remedy == ignored {
				continue
			}
			if client.IsValid() {
				if !d.target.Network().Contains(client) || !b.fallsOn(x, d, client) {
					continue
				}
			} else if addresses := d.target.Range(); !b.fallsOn(x, d, addresses.First) && !b.fallsOn(x, d, addresses.Last) {
				continue
			}
			why := &x.causes[d.cause]
			if !yield(bans.Ban{
				Scope: bans.Scope{Policy: strconv.FormatInt(d.id, 10), Bits: d.target.Bits, Everywhere: true, Doubtful: d.remedy == captcha},
				Key:   d.target.Key, Reason: Name, Origin: why.origin, Scenario: why.scenario, Start: wall(d.start), End: wall(d.end),
			}) {
				return
			}
		}
	}
}

// Edition is equal to an earlier one only if no decision has changed since.
type Edition struct{ index *index }

// Edition is that of the decisions now.
func (b *Bouncer) Edition() Edition {
	if b == nil {
		return Edition{}
	}
	return Edition{b.current.Load()}
}

// Bans yields the network and the end, on the events' clock, of every ban, whomever it spares.
func (e Edition) Bans() iter.Seq2[bans.Target, int64] {
	return func(yield func(bans.Target, int64) bool) {
		if e.index == nil {
			return
		}
		for _, d := range e.index.all {
			if d.remedy == ban && !yield(d.target, d.end) {
				return
			}
		}
	}
}
