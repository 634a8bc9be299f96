// Package crowdsec follows the decisions of CrowdSec's local API. A [Feed] asks in the
// background and outlives a config, and a [Bouncer] is what one config makes of it.
//
// Decisions are kept apart from the table of bans, because CrowdSec owns them: they
// are never saved or shared, and a whole copy replaces them all. The protocol is one
// GET. CrowdSec's own client would bring in the module of its whole engine for that.
package crowdsec

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"time"

	"go4.org/netipx"

	"github.com/caddyguard/caddy-guard/engine/internal/bans"
	"github.com/caddyguard/caddy-guard/engine/internal/iprange"
	"github.com/caddyguard/caddy-guard/internal/nat64"
)

const (
	// maxDecisions is some ten times the largest of CrowdSec's lists together.
	maxDecisions = 1 << 20
	// maxText is the most bytes that are kept of an origin, a scenario, a scope or a type.
	maxText = 128
	// slack is how far two answers may differ on an end that has not changed, since
	// each gives it as a duration from the time when it was written.
	slack = 5 * time.Second
	// manualOrigin marks the decisions that an operator has typed.
	manualOrigin = "cscli"
)

// remedy is what a decision asks for.
type remedy uint8

const (
	ban remedy = iota
	captcha
	ignored
)

// cause is the texts of a decision, which thousands of others have too.
type cause struct {
	origin, scenario string
	// unheeded says why the decision is ignored, as in "scope Country".
	unheeded string
}

// decision has no pointer, so a large list costs the garbage collector nothing.
type decision struct {
	id int64
	// start is when this process first saw it. Both are times of the events' clock.
	start, end int64
	target     bans.Target
	// cause is an index into the causes of its set.
	cause  uint32
	remedy remedy
}

// set is the decisions that a feed holds, by their id.
type set struct {
	byID    map[int64]decision
	causes  []cause
	indexes map[cause]uint32
	// changed means that the latest index was compiled from other decisions.
	changed bool
}

func newSet() *set { return &set{byID: map[int64]decision{}, indexes: map[cause]uint32{}} }

// add enters a decision that was read at a time. One that known has already keeps its
// start, and is no change. It reports whether there was room.
func (s *set) add(now int64, w *wireDecision, known *set) bool {
	earlier, isKnown := known.byID[w.ID]
	if _, held := s.byID[w.ID]; !held && len(s.byID) >= maxDecisions {
		return false
	}
	d, why := w.decision(now)
	if d.end <= now {
		return true
	}
	index, ok := s.indexes[why]
	if !ok {
		index = uint32(len(s.causes))
		s.causes, s.indexes[why] = append(s.causes, why), index
	}
	if isKnown && earlier.target == d.target && earlier.remedy == d.remedy && known.causes[earlier.cause] == why &&
		time.Duration(d.end-earlier.end).Abs() <= slack {
		d = earlier
	} else {
		s.changed = true
	}
	d.cause = index
	s.byID[d.id] = d
	return true
}

func (s *set) remove(id int64) {
	if _, held := s.byID[id]; held {
		delete(s.byID, id)
		s.changed = true
	}
}

func (s *set) expire(now int64) {
	before := len(s.byID)
	maps.DeleteFunc(s.byID, func(_ int64, d decision) bool { return d.end <= now })
	s.changed = s.changed || len(s.byID) < before
}

// wireDecision is a decision as the API spells it.
type wireDecision struct {
	ID       int64  `json:"id"`
	Origin   string `json:"origin"`
	Scenario string `json:"scenario"`
	Scope    string `json:"scope"`
	Type     string `json:"type"`
	Value    string `json:"value"`
	Duration string `json:"duration"`
}

// decision never fails. What cannot be enforced is kept as ignored, so that it is counted.
func (w *wireDecision) decision(now int64) (decision, cause) {
	const century = 100 * 365 * 24 * time.Hour
	d := decision{id: w.ID, start: now, remedy: ignored}
	why := cause{origin: bans.Printable(w.Origin, maxText), scenario: bans.Printable(w.Scenario, maxText)}
	left, err := time.ParseDuration(w.Duration)
	network := networkOf(w.Value)
	switch {
	case err != nil:
		left, why.unheeded = century, "an unreadable duration"
	case !strings.EqualFold(w.Scope, "ip") && !strings.EqualFold(w.Scope, "range"):
		why.unheeded = "scope " + bans.Printable(w.Scope, maxText)
	case !network.IsValid():
		why.unheeded = "an unreadable address"
	case strings.EqualFold(w.Type, "ban"):
		d.remedy, d.target = ban, bans.TargetOf(network)
	case strings.EqualFold(w.Type, "captcha"):
		d.remedy, d.target = captcha, bans.TargetOf(network)
	default:
		why.unheeded = "type " + bans.Printable(w.Type, maxText)
	}
	d.end = now + int64(min(left, century))
	return d, why
}

// networkOf reads an address or a network under either scope, as CrowdSec does.
func networkOf(value string) netip.Prefix {
	if !strings.Contains(value, "/") {
		address, _ := netip.ParseAddr(value)
		address = nat64.Client(address.WithZone("").Unmap())
		return netip.PrefixFrom(address, address.BitLen())
	}
	network, _ := netip.ParsePrefix(value)
	if network = network.Masked(); !network.IsValid() {
		return network
	}
	first, last := nat64.Range(network.Addr(), netipx.PrefixLastIP(network))
	network, _ = netipx.IPRangeFrom(first.Unmap(), last.Unmap()).Prefix()
	return network
}

// index is the decisions at one moment, ready for lookups. It is immutable.
type index struct {
	// all has the decision that ends last first, and those that are ignored too.
	all    []decision
	causes []cause
	// The tables have, by remedy, the place in all of an address's longest decision,
	// counted from 1. manual has only an operator's own.
	every, manual [ignored]*iprange.Table
}

func (s *set) compile() *index {
	x := &index{all: slices.AppendSeq(make([]decision, 0, len(s.byID)), maps.Values(s.byID)), causes: slices.Clip(s.causes)}
	slices.SortFunc(x.all, func(a, b decision) int { return cmp.Compare(b.end, a.end) })
	var every, manual [ignored]iprange.Builder
	for i := range x.all {
		d := &x.all[i]
		if d.remedy == ignored {
			continue
		}
		addresses := d.target.Range()
		every[d.remedy].Add(addresses, uint32(i+1))
		if x.isManual(d) {
			manual[d.remedy].Add(addresses, uint32(i+1))
		}
	}
	for remedy := range ignored {
		x.every[remedy], x.manual[remedy] = every[remedy].FirstMatch(), manual[remedy].FirstMatch()
	}
	s.changed = false
	return x
}

func (x *index) isManual(d *decision) bool { return x.causes[d.cause].origin == manualOrigin }

// running returns the decisions that have not ended.
func (x *index) running(now int64) []decision {
	count, _ := slices.BinarySearchFunc(x.all, now, func(d decision, now int64) int { return cmp.Compare(now, d.end) })
	return x.all[:count]
}
