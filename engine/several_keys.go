package engine

import (
	"net/netip"
	"slices"
)

// forEachKey returns a gate that has each limiter once for each key that the event
// has, as with a cookie that is sent twice. It returns nil for any usual event.
func (g *Gate) forEachKey(client netip.Addr, from Attributes) *Gate {
	if g.kind != KindRateLimit || !slices.ContainsFunc(g.policies, func(p *Policy) bool { return p.limiter.keys.Readings(client, from) != nil }) {
		return nil
	}
	each := g.judgingBy(g.engine, nil)
	for _, p := range g.policies {
		readings := p.limiter.keys.Readings(client, from)
		if readings == nil {
			readings = []Attributes{from}
		}
		each.policies = append(each.policies, slices.Repeat([]*Policy{p}, len(readings))...)
		each.readings = append(each.readings, readings...)
	}
	return each
}

// chargeEachKey charges a gate of [Gate.forEachKey], and keeps each limiter's gravest decision.
func (g *Gate) chargeEachKey(ev *Event, buffer []Decision) (Decisions, *Hold) {
	from := ev.Attributes
	all, hold := g.chargeSeveral(ev, buffer)
	ev.Attributes = from
	kept := all[:0]
	for _, d := range all {
		if last := len(kept) - 1; last < 0 || kept[last].Policy != d.Policy {
			kept = append(kept, d)
		} else if d.graver(&kept[last]) {
			kept[last] = d
		}
	}
	return kept, hold
}

func (d *Decision) graver(other *Decision) bool {
	switch {
	case d.Objected() != other.Objected():
		return d.Objected()
	case d.Objected():
		return d.outranks(other)
	}
	return d.Quota.Window != 0 && (other.Quota.Window == 0 || d.Quota.Remaining < other.Quota.Remaining)
}
