package bans

import (
	"iter"
	"math"
	"math/bits"
	"slices"

	"github.com/caddyguard/caddy-guard/engine/internal/iprange"
	"github.com/caddyguard/caddy-guard/engine/internal/key"
	"github.com/caddyguard/caddy-guard/engine/internal/limit"
)

// Entry is a record during a walk over the table, and is valid until the next one.
// It has only its scope, keys, client, Start, End and Retry until [Entry.Whole] is called.
type Entry struct {
	Ban
	cell   cell
	unread bool
	// seenIn is the reading of the fleet's log that has shown the record, or zero.
	seenIn uint32
}

// Whole reads the rest of the record.
func (e *Entry) Whole() *Ban {
	if e.unread {
		e.cell.tail(&e.Ban)
		e.unread = false
	}
	return &e.Ban
}

// Entries lets bans from elsewhere be listed beside the table's.
func Entries(all iter.Seq[Ban]) iter.Seq[*Entry] {
	return func(yield func(*Entry) bool) {
		var e Entry
		for e.Ban = range all {
			if !yield(&e) {
				return
			}
		}
	}
}

// Sieve lets a walk pass over most records by their slots or their first bytes. It keeps every
// record whose key, network, bucket or client is among those that it was made of, and may keep others.
type Sieve struct {
	// first and last enclose all the addresses.
	first, last limit.Key
	keys        []limit.Key
}

// NewSieve takes addresses and hashed keys.
func NewSieve(ranges []iprange.Range, hashed []limit.Key) *Sieve {
	s := &Sieve{first: limit.Key{Hi: math.MaxUint64, Lo: math.MaxUint64}, keys: hashed}
	for _, r := range ranges {
		if first := wholeAddress.OfAddress(r.First); below(first, s.first) == 1 {
			s.first = first
		}
		if last := wholeAddress.OfAddress(r.Last); below(s.last, last) == 1 {
			s.last = last
		}
	}
	return s
}

// isStray reports a ban whose key does not cover its bucket and its client.
func (b *Ban) isStray() bool {
	network := b.Network()
	return b.Bucket != b.Key || b.Client.IsValid() && !network.Contains(b.Client) || network != network.Masked()
}

// onlyStrays says of each shard whether the sieve can keep nothing there but strays. For
// one address, the others are found by looking up each network that it lies in.
func (s *Sieve) onlyStrays(t *Table) (only [shardCount]bool) {
	if below(s.first, s.last) == 1 {
		return only
	}
	for i := range only {
		only[i] = true
	}
	keys := slices.Clip(s.keys)
	if address := addressOf(s.first); s.first == s.last {
		for length := range address.BitLen() + 1 {
			keys = append(keys, key.Prefixes{V4: length, V6: length}.OfAddress(address))
		}
	}
	for _, k := range keys {
		if len(t.Of(k)) > 0 {
			only[shardOf(k.Fingerprint())] = false
		}
	}
	return only
}

// below is 1 if a is less than b, and otherwise 0.
func below(a, b limit.Key) uint64 {
	_, borrow := bits.Sub64(a.Lo, b.Lo, 0)
	_, borrow = bits.Sub64(a.Hi, b.Hi, borrow)
	return borrow
}

func (s *Sieve) keeps(c *cell) bool {
	banned, bucket, client := c.parties()
	hostBits := 128 - uint(c.data[1])
	if isIPv4(banned) {
		hostBits -= 96
	}
	switch {
	case key.IsHashed(bucket) && slices.Contains(s.keys, bucket), client != banned && s.reaches(client, 0):
		return true
	case key.IsHashed(banned):
		return slices.Contains(s.keys, banned) || s.reaches(banned, 0)
	}
	return s.reaches(banned, hostBits)
}

// reaches reports whether a network shares an address with those from first to last. It
// does not ask first on which side the network lies, which a processor could not predict.
func (s *Sieve) reaches(network limit.Key, hostBits uint) bool {
	last := limit.Key{Hi: network.Hi | (1<<(max(hostBits, 64)-64) - 1), Lo: network.Lo | (1<<hostBits - 1)}
	return below(last, s.first)|below(s.last, network) == 0
}

// walk yields the records that end after a time and that keeps picks, or for nil all of those. It
// reads a copy of each shard, which is quick to make and is then in the processor's
// cache. No lock is held while the caller runs, so it may be slow, and may change the table.
func (t *Table) walk(endAfter Millis, onlyStrays [shardCount]bool, keeps func(*cell) bool) iter.Seq[*Entry] {
	return func(yield func(*Entry) bool) {
		var copied shardCopy
		var e Entry
		for i := range t.shards {
			copied.take(&t.shards[i], onlyStrays[i])
			e.cell.texts = copied.texts
			for _, at := range copied.slots {
				e.cell.data = copied.cells[at.place():]
				if keeps != nil && !keeps(&e.cell) {
					continue
				}
				if !e.unread {
					e.Ban, e.unread = Ban{}, true
				}
				if e.seenIn = 0; e.cell.data[0]&flagSeen != 0 {
					e.seenIn = copied.reading
				}
				e.cell.head(&e.Ban)
				if e.End > endAfter && !yield(&e) {
					return
				}
			}
		}
	}
}

// shardCopy has the cells of a shard, and the slots of those that a walk reads.
type shardCopy struct {
	slots   []slot
	cells   []byte
	texts   string
	reading uint32
}

func (c *shardCopy) take(s *shard, onlyStrays bool) {
	wanted := ^slot(0)
	if onlyStrays {
		wanted = slotStray
	}
	s.RLock()
	defer s.RUnlock()
	// This loop compiles without a branch. Whether a slot is empty cannot be predicted.
	slots, used := append(c.slots[:0], s.slots...), 0
	for _, at := range slots {
		slots[used] = at
		if at&wanted != 0 {
			used++
		}
	}
	if c.slots = slots[:used]; used > 0 {
		c.cells, c.texts, c.reading = append(c.cells[:0], s.cells...), s.texts.all.String(), s.reading
	}
}

func (t *Table) sift(endAfter Millis, sieve *Sieve) iter.Seq[*Entry] {
	if sieve == nil {
		return t.walk(endAfter, [shardCount]bool{}, nil)
	}
	return t.walk(endAfter, sieve.onlyStrays(t), sieve.keeps)
}

// Walk yields the records that a sieve keeps, those of ended bans too, in no order. A nil sieve keeps all.
func (t *Table) Walk(sieve *Sieve) iter.Seq[*Entry] { return t.sift(math.MinInt64, sieve) }

// WalkRunning is [Table.Walk] for the bans that have not ended.
func (t *Table) WalkRunning(now int64, sieve *Sieve) iter.Seq[*Entry] {
	return t.sift(t.Wall(now), sieve)
}

// pick yields the whole of each entry that is wanted.
func pick(entries iter.Seq[*Entry], wanted func(*Entry) bool) iter.Seq[Ban] {
	return func(yield func(Ban) bool) {
		for e := range entries {
			if wanted(e) && !yield(*e.Whole()) {
				return
			}
		}
	}
}

func always(*Entry) bool { return true }

// All yields every record, those of ended bans too, in no order.
func (t *Table) All() iter.Seq[Ban] { return pick(t.Walk(nil), always) }

// Running yields the bans that have not ended, in no order.
func (t *Table) Running(now int64) iter.Seq[Ban] { return pick(t.WalkRunning(now, nil), always) }
