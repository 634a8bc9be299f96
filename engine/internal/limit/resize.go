package limit

import (
	"cmp"
	"iter"
	"slices"
)

// Resize changes how many keys the table has room for, while it is in use. No count
// is lost: a table that holds more keys than that is full until enough have gone.
func (b *Buckets) Resize(now int64, maxKeys int) {
	if b.maxKeys.Swap(int64(maxKeys)) != int64(maxKeys) {
		b.rebuild(b.time(micros(now)))
	}
}

func (b *Buckets) shardsNeeded() int { return shardsFor(max(b.MaxKeys(), b.Len()/2)) }

// eachShard yields the shards that have been made. If the table is resized meanwhile,
// it goes on to all the new ones.
func (t *table) eachShard() iter.Seq[*shard] {
	return func(yield func(*shard) bool) {
		var done *shardSet
		for set := t.shards.Load(); set != done; done, set = set, t.shards.Load() {
			for i := range *set {
				if s := (*set)[i].Load(); s != nil && !yield(s) {
					return
				}
			}
		}
	}
}

// rebuild moves every key to shards that suit the table's size. Events wait meanwhile.
func (b *Buckets) rebuild(now int64) {
	b.listing.Lock()
	defer b.listing.Unlock()
	set := *b.shards.Load()
	old := make([]*shard, len(set))
	for i := range set {
		old[i] = b.makeShard(&set[i], len(set))
	}
	slices.SortFunc(old, func(a, b *shard) int { return cmp.Compare(a.order, b.order) })
	for _, s := range old {
		s.Lock()
	}
	defer unlock(old)

	next := make(shardSet, b.shardsNeeded())
	home := func(fingerprint uint64) *shard {
		place := &next[next.indexOf(fingerprint)]
		if s := place.Load(); s != nil {
			return s
		}
		return b.makeShard(place, len(next))
	}
	for _, s := range old {
		s.retire(home)
	}
	for i := range next {
		if s := next[i].Load(); s != nil && b.algorithm == FixedWindow {
			b.assignSparePlaces(now, s)
		}
	}
	b.activity.init(b.MaxKeys())
	b.shards.Store(&next)
}

// retire moves all that the shard has of each key to the key's new home.
func (s *shard) retire(home func(fingerprint uint64) *shard) {
	for position := range s.entries {
		if !s.taken(position) {
			continue
		}
		e := s.entries[position]
		to := home(e.fingerprint)
		// The new shard's share may be far below what it is given, and growing past that is slow.
		if (to.len+1)*100 > len(to.entries)*97 && to.len > to.share {
			to.resize(to.len + to.len/4 + groupLen)
		}
		*to.insert(e.fingerprint) = e
	}
	for fingerprint, log := range s.logs {
		put(&home(fingerprint).logs, fingerprint, log)
	}
	for fingerprint, others := range s.others {
		put(&home(fingerprint).others, fingerprint, others)
	}
	for fingerprint, l := range s.links {
		put(&home(fingerprint).links, fingerprint, l)
	}
	for key, d := range s.debts {
		put(&home(key.fingerprint()).debts, key, d)
	}
	for key, noted := range s.changed {
		put(&home(key.fingerprint()).changed, key, noted)
	}
	for _, key := range s.keys {
		to := home(key.fingerprint())
		to.keys = append(to.keys, key)
	}
	s.retired, s.len, s.tags, s.entries = true, 0, nil, nil
	s.logs, s.others, s.links, s.debts, s.changed, s.keys = nil, nil, nil, nil, nil, nil
}

// put is for the maps that a shard makes only when it needs them.
func put[M ~map[K]V, K comparable, V any](m *M, key K, value V) {
	if *m == nil {
		*m = M{}
	}
	(*m)[key] = value
}

// assignSparePlaces leaves the shard its share of the places that are never evicted.
// Keys that had one come first, and then those that have used most.
func (b *Buckets) assignSparePlaces(now int64, s *shard) {
	entries := make([]*entry, 0, s.len)
	for position := range s.entries {
		if s.taken(position) {
			entries = append(entries, &s.entries[position])
		}
	}
	safe := len(entries)
	if b.Len() > b.MaxKeys() {
		safe = int(int64(safe) * int64(b.MaxKeys()) / int64(b.Len()))
		slices.SortFunc(entries, func(x, y *entry) int {
			return cmp.Or(cmp.Compare(x.extra&isSpare, y.extra&isSpare), cmp.Compare(b.bucket(s, y).fixedLargest(now), b.bucket(s, x).fixedLargest(now)))
		})
	}
	for i, e := range entries {
		if e.extra &^= isSpare; i >= safe {
			e.extra |= isSpare
		}
	}
}
