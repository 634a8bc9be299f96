package shed

import (
	"cmp"
	"maps"
	"slices"

	"github.com/caddyguard/caddy-guard/engine/internal/limit"
)

// Change is the beginning or the end of shedding.
type Change struct {
	Began bool
	// Capacity is the limit on the requests in flight.
	Capacity int
	// Lasted and Refused are those of the shedding that has ended.
	Lasted  int64
	Refused uint64
}

func (s *Shedder) announce(now int64) {
	if e := s.episode; e.sheddingSince == 0 {
		e.sheddingSince = now
		s.report(true)
	}
}

func (s *Shedder) report(began bool) {
	const mostKept = 16
	e := s.episode
	s.lastCapacity = e.capacity.reported()
	change := Change{Began: began, Capacity: s.lastCapacity, Lasted: max(e.busyAt-e.sheddingSince, 0), Refused: e.refused}
	s.changes = append(s.changes[max(len(s.changes)-mostKept+1, 0):], change)
}

// Status is the state of a [Shedder].
type Status struct {
	// SheddingSince is zero unless it is shedding.
	SheddingSince int64
	// Capacity is the limit that it found when it last shed, and zero if it never has.
	Capacity          int
	InFlight, Waiting int
	// These are each group's part of the upstream's recent time, while it is shedding.
	Trusted, Returning, Newcomers float64
}

// Status is cheap.
func (s *Shedder) Status() Status {
	s.mu.Lock()
	defer s.mu.Unlock()
	status := Status{Capacity: s.lastCapacity, InFlight: s.flight.count}
	if e := s.episode; e != nil {
		status.SheddingSince, status.Waiting = e.sheddingSince, e.line.waiting()
		if e.sheddingSince != 0 {
			status.Capacity = e.capacity.reported()
			share := func(g group) float64 { return float64(e.line.roots[g].used) / float64(max(e.line.used(), 1)) }
			status.Trusted, status.Returning, status.Newcomers = share(trusted), share(returning), share(newcomers)
		}
	}
	return status
}

// Taker is a network, a subnet or a client that has the upstream's time.
type Taker struct {
	Key limit.Key
	// Bits is the length of a network's or a subnet's prefix, and zero for a client.
	Bits int
	// Share is its part of all recent use, from 0 to 1.
	Share             float64
	InFlight, Waiting int
}

// Takers returns the networks that have used most while it is shedding. One whose use is
// nearly all a single subnet's or client's is given as that.
func (s *Shedder) Takers(most int) []Taker {
	type place struct {
		key  limit.Key
		tier uint8
	}
	sums := map[place]Taker{}
	s.mu.Lock()
	if e := s.episode; e != nil && e.sheddingSince != 0 {
		all := float64(max(e.line.used(), 1))
		for name, a := range e.line.accounts {
			if at := (place{name.key, name.tier}); a.used*negligible > e.line.used() {
				sum := sums[at]
				sums[at] = Taker{name.key, prefixBits(name), sum.Share + float64(a.used)/all, sum.InFlight + a.flying, sum.Waiting + a.waiting}
			}
		}
	}
	s.mu.Unlock()

	narrowest := map[limit.Key]Taker{}
	for tier := uint8(networkTier); tier <= clientTier; tier++ {
		for at, taker := range sums {
			if network := networkOf(at.key); at.tier == tier && taker.Share >= 0.9*sums[place{network, networkTier}].Share && taker.Share > 0 {
				narrowest[network] = taker
			}
		}
	}
	takers := slices.SortedFunc(maps.Values(narrowest), func(a, b Taker) int {
		return cmp.Or(cmp.Compare(b.Share, a.Share), cmp.Compare(a.Key.Hi, b.Key.Hi), cmp.Compare(a.Key.Lo, b.Key.Lo))
	})
	return takers[:min(len(takers), most)]
}

func prefixBits(name accountName) int {
	bits := [...]int{networkTier: networkV6, subnetTier: subnetV6, clientTier: 0}
	if isIPv4(name.key) {
		bits = [...]int{networkTier: networkV4, subnetTier: subnetV4, clientTier: 0}
	}
	return bits[name.tier]
}

// Standing is how a client's next request would fare.
type Standing struct {
	// Trusted is set for a regular, or the holder of a pass, who does not flood. Flooded is set for one who has.
	Trusted, Flooded bool
	// NetworkShare is its network's part of all recent use.
	NetworkShare float64
	// MustWait is set if it would find no place free, and Heavy if others would then keep going before it.
	MustWait, Heavy bool
}

// Standing changes nothing.
func (s *Shedder) Standing(client limit.Key, hasPass bool, now int64) (standing Standing) {
	s.mu.Lock()
	defer s.mu.Unlock()
	e := s.episode
	if e == nil {
		isRegular, _ := s.regulars.standing(client, now-onsetMargin, now)
		return Standing{Trusted: isRegular || hasPass}
	}
	g, _ := s.groupOf(client, hasPass, now)
	until, _ := e.barred.get(client)
	standing.Trusted, standing.Flooded = g == trusted, now < until
	var own int64
	for other := range groups {
		if a := e.line.accounts[accountName{networkOf(client), other, networkTier}]; a != nil {
			standing.NetworkShare += float64(a.used) / float64(max(e.line.used(), 1))
			if other == g {
				own = a.used
			}
		}
	}
	rank := e.line.rankFor(g, own)
	standing.Heavy = g != trusted && standing.NetworkShare*heavyShare > 1
	standing.MustWait = s.flight.atOrAbove(rank) >= e.capacity.placesFor(rank) || rank == heavy && e.line.waiting() > 0
	return standing
}
