package bots

import (
	"hash/maphash"
	"net/netip"
	"time"
)

const (
	// A network is an IPv4 /16, or one of as many groups of IPv6 /32s.
	networks = 2 << 16
	// These bound what waits. Each network always has room for one lookup.
	mostOfNetwork, mostOfNeighbourhood, mostWaiting, mostNeighbours = 8, 2, 8192, 1024
	// turnsLast is how long a network is remembered to have had a turn.
	turnsLast = time.Hour
)

// lookup is an address that has claimed to be a crawler's, and when.
type lookup struct {
	address netip.Addr
	at      int64
}

// queue orders lookups so that false claims cannot starve a real crawler. The neighbours of
// confirmed addresses go first. Then each network gets one lookup at a time, and those that
// have not had a turn go before those that have. So a flood, however fast it sends and however
// slowly its own DNS answers, delays a new crawler by at most one lookup for each network that
// it controls. The zero value is ready.
type queue struct {
	neighbours []lookup
	// lines has an entry for each network that waits or is being served.
	lines   map[network][]lookup
	waiting int
	// fresh and again are the networks that wait and are not being served.
	fresh, again []network
	hadTurn      *[networks / 64]uint64
	forgetTurns  int64
}

type network uint32

var networkSeed = maphash.MakeSeed()

func networkOf(address netip.Addr) network {
	if address.Is4() {
		bytes := address.As4()
		return network(bytes[0])<<8 | network(bytes[1])
	}
	bytes := address.As16()
	return 1<<16 | network(uint16(maphash.Bytes(networkSeed, bytes[:4])))
}

func neighbourhoodOf(address netip.Addr) netip.Prefix {
	bits := 48
	if address.Is4() {
		bits = 24
	}
	prefix, _ := address.Prefix(bits) // the length fits the family
	return prefix
}

// add reports whether there was room. If not, the client's next request asks again.
func (q *queue) add(l lookup, neighbour bool) bool {
	if neighbour && len(q.neighbours) < mostNeighbours {
		q.neighbours = append(q.neighbours, l)
		return true
	}
	n := networkOf(l.address)
	line, present := q.lines[n]
	if !q.hasRoom(line, l) {
		return false
	}
	if q.lines == nil {
		q.lines = map[network][]lookup{}
	}
	if q.hadTurn == nil || l.at >= q.forgetTurns {
		q.hadTurn, q.forgetTurns = new([networks / 64]uint64), l.at+int64(turnsLast)
	}
	q.lines[n] = append(line, l)
	q.waiting++
	switch {
	case present:
	case q.hadTurn[n/64]&(1<<(n%64)) == 0:
		q.fresh = append(q.fresh, n)
	default:
		q.again = append(q.again, n)
	}
	return true
}

func (q *queue) hasRoom(line []lookup, l lookup) bool {
	near, own := 0, neighbourhoodOf(l.address)
	for _, other := range line {
		if own.Contains(other.address) {
			near++
		}
	}
	return len(line) == 0 || len(line) < mostOfNetwork && near < mostOfNeighbourhood && q.waiting < mostWaiting
}

// take returns the next lookup. That of a stranger must be followed by [queue.done].
func (q *queue) take(strangersToo bool) (l lookup, stranger, ok bool) {
	if len(q.neighbours) > 0 {
		return shift(&q.neighbours), false, true
	}
	lane := &q.fresh
	if len(q.fresh) == 0 {
		lane = &q.again
	}
	if !strangersToo || len(*lane) == 0 {
		return l, false, false
	}
	n := shift(lane)
	q.hadTurn[n/64] |= 1 << (n % 64)
	line := q.lines[n]
	l = shift(&line)
	q.lines[n] = line
	q.waiting--
	return l, true, true
}

func (q *queue) done(l lookup) {
	if n := networkOf(l.address); len(q.lines[n]) > 0 {
		q.again = append(q.again, n)
	} else {
		delete(q.lines, n)
	}
}

func shift[T any](list *[]T) (first T) {
	first, *list = (*list)[0], (*list)[1:]
	return first
}
