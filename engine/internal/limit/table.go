package limit

import (
	"math/bits"
	"math/rand/v2"
	"sync/atomic"
)

// A table is split into shards of at least minShardKeys when full, so that
// each holds close to its share, and of few enough keys to be rebuilt
// without a pause.
const (
	minShardKeys = 1 << 12
	maxShards    = 1 << 12
)

var (
	seed = [4]uint64{rand.Uint64(), rand.Uint64(), rand.Uint64(), rand.Uint64() | 1}
	// shardsMade numbers the shards, which gives their locks one order.
	shardsMade atomic.Uint64
)

// fingerprint stands for a key in the tables, at half its size. Clients do not
// know the seed, so two keys share a bucket only by a chance of 2^-64.
func (k Key) fingerprint() uint64 {
	hi, lo := bits.Mul64(k.Hi^seed[0], k.Lo^seed[1])
	hi, lo = bits.Mul64(hi^seed[2], lo^seed[3])
	return hi ^ lo
}

// Fingerprint is that hash, for other tables that clients must not be able to aim at.
func (k Key) Fingerprint() uint64 { return k.fingerprint() }

// table holds up to maxKeys entries. Shards are made on first use.
type table struct {
	// shards is replaced when the table is resized.
	shards  atomic.Pointer[shardSet]
	maxKeys atomic.Int64
	// The padding keeps what new keys write off the line that all events read.
	_    [64]byte
	keys atomic.Int64
}

type shardSet []atomic.Pointer[shard]

func shardsFor(keys int) int { return min(max(keys/minShardKeys, 1), maxShards) }

func (t *table) init(maxKeys int) {
	t.maxKeys.Store(int64(maxKeys))
	t.shards.Store(new(make(shardSet, shardsFor(maxKeys))))
}

func (set shardSet) indexOf(fingerprint uint64) int {
	return int((fingerprint >> 32) * uint64(len(set)) >> 32)
}

// shard returns where a key is. By the time that it is locked, it may be retired.
func (t *table) shard(fingerprint uint64) *shard {
	set := *t.shards.Load()
	place := &set[set.indexOf(fingerprint)]
	if s := place.Load(); s != nil {
		return s
	}
	return t.makeShard(place, len(set))
}

// lock returns a key's shard, locked.
func (t *table) lock(fingerprint uint64) *shard {
	for {
		s := t.shard(fingerprint)
		s.Lock()
		if !s.retired {
			return s
		}
		s.Unlock()
	}
}

func (t *table) makeShard(place *atomic.Pointer[shard], shards int) *shard {
	place.CompareAndSwap(nil, &shard{events: rand.Uint64(), order: shardsMade.Add(1), share: t.MaxKeys() / shards, searchAt: never})
	return place.Load()
}

// MaxKeys returns how many keys the table has room for.
func (t *table) MaxKeys() int { return int(t.maxKeys.Load()) }

func (t *table) full() bool { return t.keys.Load() >= t.maxKeys.Load() }

// claim counts one more key, if there is room for it.
func (t *table) claim() bool { return addBelow(&t.keys, t.maxKeys.Load()) }

// addBelow adds one to a counter that is below limit, and reports whether it did.
func addBelow(counter *atomic.Int64, limit int64) bool {
	for {
		n := counter.Load()
		if n >= limit {
			return false
		}
		if counter.CompareAndSwap(n, n+1) {
			return true
		}
	}
}
