package redisstore

import (
	"math/bits"
	"sync"
	"sync/atomic"
	"time"
)

// fullFor is how long a store is reported as full after a key found no room.
const fullFor = time.Minute

// census estimates how many buckets the fleet has in the store. DBSIZE would not
// do: it counts other programs' keys too, and only those of one shard.
//
// Buckets expire unseen, so they are counted by the second in which they will.
// The script tells a node whenever it changes an expiry, and with each probe the
// node adds what it was told to one key that the fleet shares. A node that dies
// loses a second's changes, and every error ends when its buckets expire.
type census struct {
	// buckets is the fleet's last total, and this node's changes since.
	buckets atomic.Int64
	// fullUntil is the uptime until which the store is reported as full.
	fullUntil atomic.Int64

	mu sync.Mutex
	// expiring holds the changes that are not yet reported, by Unix second.
	expiring map[int64]int64
}

// expirySecond returns the second by which a bucket is gone, or zero if it is
// already. Far ones are rounded up by as much as a sixteenth of the time left,
// which keeps the census to a few hundred entries.
func expirySecond(now time.Duration, idleAtMicros int64) int64 {
	second := (idleAtMicros+keyGrace.Microseconds())/1e6 + 1
	left := second - int64(now/time.Second)
	if left <= 0 {
		return 0
	}
	step := int64(1) << max(bits.Len64(uint64(left))-5, 0)
	return (second + step - 1) &^ (step - 1)
}

// note counts the moves in the replies of a batch.
func (c *census) note(now time.Duration, batch []*request) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.expiring == nil {
		c.expiring = map[int64]int64{}
	}
	var added int64
	for _, r := range batch {
		if r.err != nil || !r.op.movesExpiry() {
			continue
		}
		for moves := r.reply[r.replyBytes:]; len(moves) >= moveBytes; moves = moves[moveBytes:] {
			from, to := expirySecond(now, numberAt(moves, 0)), expirySecond(now, numberAt(moves, 1))
			if from != to && from != 0 {
				c.expiring[from]--
				added--
			}
			if from != to && to != 0 {
				c.expiring[to]++
				added++
			}
		}
	}
	c.buckets.Add(added)
}

// report returns a request that hands this node's changes to the fleet.
func (c *census) report(n namespace) *request {
	c.mu.Lock()
	defer c.mu.Unlock()
	r := &request{op: opCensus, keys: []string{n.censusKey()}, replyBytes: numberBytes}
	for second, count := range c.expiring {
		if count != 0 {
			r.body = appendNumbers(r.body, second, count)
		}
	}
	clear(c.expiring)
	return r
}

// adopt takes the fleet's total from the answer to a report.
func (c *census) adopt(report *request) {
	if report.err != nil {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	total := numberAt(report.reply, 0)
	for _, count := range c.expiring {
		total += count
	}
	c.buckets.Store(total)
}

func (s *Store) isFull() bool { return s.census.buckets.Load() >= s.settings.MaxKeys }

// noteOverflow records that a new key found no room, and logs the first of a spell.
func (s *Store) noteOverflow() {
	now := s.uptime()
	if until := s.census.fullUntil.Swap(int64(now + fullFor)); now >= time.Duration(until) {
		s.log.Warn("store is full; each node counts new keys by itself until old ones expire: "+
			"raise the store's max_keys, or limit by address before a key that clients can invent", "max_keys", s.settings.MaxKeys)
	}
}
