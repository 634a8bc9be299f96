package persist

import (
	"hash/maphash"
	"iter"
	"slices"
	"strings"
	"sync"

	"github.com/caddyguard/caddy-guard/engine/internal/durable"
	"github.com/caddyguard/caddy-guard/engine/internal/garbage"
	"github.com/caddyguard/caddy-guard/engine/internal/limit"
)

// pile holds records compressed, so that those of a million keys take less memory than their table.
type pile struct {
	packed [][]byte
	loose  []record
}

var pileFormat = &durable.Format[record]{Name: "counts", Valid: func(record) bool { return true }}

func (p *pile) add(r record) {
	if p.loose = append(p.loose, r); len(p.loose) == 256 {
		p.packed, p.loose = append(p.packed, slices.Clone(pileFormat.Encode(p.loose))), p.loose[:0]
	}
}

// drain yields the records of some piles in turn, and lets go of them.
func drain(piles []pile) iter.Seq[record] {
	return func(yield func(record) bool) {
		var job garbage.Job
		for i := range piles {
			p := piles[i]
			piles[i] = pile{}
			for n := 0; n <= len(p.packed); n++ {
				records := p.loose
				if n < len(p.packed) {
					records, _, _ = pileFormat.Decode(p.packed[n]) // add has just encoded it
					p.packed[n] = nil
					job.Step()
				}
				if slices.ContainsFunc(records, func(r record) bool { return !yield(r) }) {
					return
				}
			}
		}
	}
}

// folded is what a folder's records come to.
type folded struct {
	// totals has one record for each key, in the pile of its rank.
	totals [limit.Ranks]pile
	// recent are the records that were too new to fold.
	recent [1]pile
	// latest is the time of the newest record.
	latest int64
}

// fold reads a folder, and sums each key's records up to a time. It leaves out the
// keys whose records have all ended.
func fold(read durable.Reader[record], upTo, wall int64) (*folded, error) {
	var mu sync.Mutex
	var parts [128]pile
	seed := maphash.MakeSeed()
	if err := read(func(records []record) {
		mu.Lock()
		defer mu.Unlock()
		for _, r := range records {
			// A copy, or the record would keep its whole file alive.
			parts[maphash.String(seed, string(r[:keyBytes]))%uint64(len(parts))].add(record(strings.Clone(string(r))))
		}
	}); err != nil {
		return nil, err
	}
	f := new(folded)
	for i := range parts {
		records := slices.Compact(slices.Sorted(drain(parts[i : i+1])))
		var total update
		// A total that has ended stays while it hides one that has not, in case a crash leaves that behind.
		var matters bool
		for n, r := range records {
			u, _ := r.update() // the format has checked it
			if f.latest = max(f.latest, u.time); u.time > upTo {
				f.recent[0].add(record(strings.Clone(string(r))))
			} else {
				total = total.follow(u)
				matters = matters || !total.Ended(total.algorithm, wall)
			}
			if n+1 == len(records) || records[n+1][:keyBytes] != r[:keyBytes] {
				if matters {
					f.totals[total.Rank(total.algorithm)].add(total.record())
				}
				total, matters = update{}, false
			}
		}
	}
	return f, nil
}
