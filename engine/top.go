package engine

import (
	"cmp"
	"slices"
	"time"

	"github.com/caddyguard/caddy-guard/engine/internal/hitters"
)

const (
	defaultTopClients = 20
	mostTopClients    = 1000
)

// listClients groups the clients of an access list as a limiter does by default.
var listClients = keySpec{v4Bits: 32, v6Bits: 64}

// noteHitter enters an objection in the policy's summary.
func (p *Policy) noteHitter(ev *Event, d *Decision) {
	address := ev.Client
	if !address.IsValid() || p.addresses != nil && p.addresses.byPeer {
		address = ev.Peer
	}
	spec := &listClients
	if p.limiter != nil {
		spec = &p.limiter.keys
	}
	key := d.key
	// Where all share one bucket, it is still of interest who they are.
	if !d.keyed || key == everyoneKey {
		if !address.IsValid() {
			return
		}
		key = spec.addressKey(address)
	}
	summary := p.stats.hitters.Load()
	if summary == nil {
		p.stats.hitters.CompareAndSwap(nil, hitters.New())
		summary = p.stats.hitters.Load()
	}
	bits := spec.v6Bits
	if key.Hi == 0 && key.Lo>>32 == 0xffff { // IPv4-mapped
		bits = spec.v4Bits
	}
	summary.Add(hitters.Hit{Key: key, Address: address, Time: ev.Time, Bits: uint8(bits), Reason: uint8(d.Reason), Refused: d.Refused})
}

func heavierFirst(a, b hitters.Hitter) int {
	return cmp.Or(cmp.Compare(b.Refusals+b.Others, a.Refusals+a.Others), cmp.Compare(b.Time, a.Time))
}

// Top lists the clients that one policy, or for "" every policy, has objected
// to most. With most zero it lists 20.
func (e *Engine) Top(policy string, most int) (Top, error) {
	policies, err := e.policiesNamed(policy)
	if err = firstError(err, between("limit", most, 1, mostTopClients)); err != nil {
		return Top{}, err
	}
	most = cmp.Or(most, defaultTopClients)
	type row struct {
		hitters.Hitter
		policy string
	}
	var rows []row
	for _, p := range policies {
		for _, hitter := range p.stats.hitters.Load().All() {
			rows = append(rows, row{hitter, p.name})
		}
		slices.SortStableFunc(rows, func(a, b row) int { return heavierFirst(a.Hitter, b.Hitter) })
		rows = rows[:min(len(rows), most)]
	}

	top := Top{Clients: make([]TopClient, len(rows))}
	for i, r := range rows {
		// The prefix is the hit's own: the summary outlives a change of config.
		spec := keySpec{v4Bits: int(r.Bits), v6Bits: int(r.Bits)}
		top.Clients[i] = TopClient{
			Policy: r.policy, Client: spec.show(r.Key), Blocked: r.Refusals, WouldBlock: r.Others,
			Reason: Reason(r.Reason).String(), FirstSeen: wallTime(r.First), LastSeen: wallTime(r.Time),
		}
		if r.Address.IsValid() {
			top.Clients[i].Address = r.Address.String()
		}
	}
	return top, nil
}

// wallTime is a reading of [Now] as a date, whatever the system's clock has
// done since the process started.
func wallTime(at int64) time.Time {
	return time.Now().Add(time.Duration(at - Now())).Truncate(time.Second).UTC()
}
