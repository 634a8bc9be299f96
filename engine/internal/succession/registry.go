package succession

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/caddyguard/caddy-guard/engine/internal/clock"
	"github.com/caddyguard/caddy-guard/engine/internal/limit"
	"github.com/caddyguard/caddy-guard/engine/internal/persist"
)

const (
	// mostRetiredKeys bounds the tables that wait for an edit to be undone. The oldest go first.
	// A table with few keys takes memory too, and a script may edit one limiter all day.
	mostRetiredKeys, mostRetiredOfOne = 1_000_000, 16
	// tendEvery is how often those are swept, and the document is checked. That grows with
	// the limiters, so each of them adds tendPerLimiter.
	tendEvery, tendPerLimiter = 10 * time.Second, 50 * time.Millisecond
	// mostTold keeps an edit of a snippet that many sites import from flooding the log.
	mostTold = 20
)

// Registry outlives a config. The zero value is ready for use.
type Registry struct {
	// starting is the config that has started last, until it is committed.
	starting atomic.Pointer[Load]
	// entered is what the latest save has left in the document.
	entered atomic.Pointer[entered]

	mu      sync.Mutex
	running []*Limiter
	// blind means that the running config loaded without the document, and may have missed what it says.
	blind   bool
	retired []retiredTable
}

type retiredTable struct {
	limiter, identity string
	*limit.Buckets
}

func (r *Registry) retiredAs(identity string) *limit.Buckets {
	r.mu.Lock()
	defer r.mu.Unlock()
	if i := slices.IndexFunc(r.retired, func(t retiredTable) bool { return t.identity == identity }); i >= 0 {
		return r.retired[i].Buckets
	}
	return nil
}

// commit makes the load's limiters the running ones, and retires the tables that none of them has.
func (r *Registry) commit(d *Load, inUse map[*limit.Buckets]bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, l := range r.running {
		for identity, table := range l.Tables {
			r.retired = append(r.retired, retiredTable{l.Name, identity, table})
		}
	}
	r.running, r.blind = d.limiters, d.blind
	r.retired = slices.DeleteFunc(r.retired, func(t retiredTable) bool { return inUse[t.Buckets] || t.Len() == 0 })
	tables := map[string]int{}
	for _, t := range r.retired {
		tables[t.limiter]++
	}
	r.retired = slices.DeleteFunc(r.retired, func(t retiredTable) bool {
		tables[t.limiter]--
		return tables[t.limiter] >= mostRetiredOfOne
	})
	keys := 0
	for i, t := range slices.Backward(r.retired) {
		if keys += t.Len(); keys > mostRetiredKeys && i+1 < len(r.retired) {
			r.retired = slices.Delete(r.retired, 0, i+1)
			break
		}
	}
}

func (r *Registry) sweep(now int64) {
	r.mu.Lock()
	retired := slices.Clone(r.retired)
	r.mu.Unlock()
	for _, t := range retired {
		t.Sweep(now)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.retired = slices.DeleteFunc(r.retired, func(t retiredTable) bool { return t.Len() == 0 })
}

func (d *Load) commit() {
	d.committing.Do(func() {
		inUse := map[*limit.Buckets]bool{}
		for _, l := range d.limiters {
			for _, table := range l.Tables {
				inUse[table] = true
			}
		}
		d.left, d.replaced = d.leftBehind(inUse), d.renamed()
		// No config may keep the one before it alive.
		for _, l := range d.limiters {
			l.options, l.follows = nil, option{}
		}
		d.running, d.stored, d.claims = index{}, index{}, nil
		d.registry.commit(d, inUse)
		d.Stop()
	})
}

// Run is for a config that has become the running one. It says which counts were left
// behind, and until ctx ends keeps those and the document.
func (d *Load) Run(ctx context.Context) {
	d.commit()
	for _, left := range d.left[:min(len(d.left), mostTold)] {
		d.tell(ctx, left)
	}
	if len(d.left) > mostTold {
		d.log.Warn("more limiters' counts do not carry over than were logged", "omitted", len(d.left)-mostTold)
	}
	for ctx.Err() == nil {
		d.save()
		select {
		case <-ctx.Done():
		case <-time.After(tendEvery + time.Duration(len(d.limiters))*tendPerLimiter):
			d.registry.sweep(clock.Now())
		}
	}
	d.save()
	// A limiter that judges an old config's last events must not keep the others alive.
	d.limiters, d.names = nil, nil
}

// renamed returns the entries that live on under another name.
func (d *Load) renamed() (ids []id) {
	for _, l := range d.limiters {
		if o := l.follows; o.Entry != nil && !d.names[o.Name] && (o.counts() == l.counts() || o.CountsAs == o.Name && o.Saved == "") {
			ids = append(ids, o.id())
		}
	}
	return ids
}

// leftCounts are counts that the new config does not use.
type leftCounts struct {
	Entry
	// keys is negative if only the storage knows.
	keys     int
	why, fix string
}

func (d *Load) leftBehind(inUse map[*limit.Buckets]bool) (all []leftCounts) {
	// successors has the limiters that stand where an earlier one stood.
	successors, lookalikes := map[string]*Limiter{}, d.lookalikes()
	for _, l := range d.limiters {
		for _, place := range append(l.routes(), l.Name) {
			successors[place] = l
		}
	}
	earlier := d.running.all
	if len(earlier) == 0 {
		earlier = d.stored.all
	}
	for _, o := range earlier {
		left := leftCounts{Entry: *o.Entry, keys: -1, why: "it is no longer in the config", fix: "undo the edit"}
		l := successors[o.Name]
		if l == nil && o.Unnamed && o.Inline {
			l = successors[o.routes()[0]]
		}
		if alike := lookalikes[counts{"", o.Reads, o.Counting}]; l == nil && o.Unnamed && alike != nil {
			l, left.fix = alike, "add `name "+o.Name+"` to "+alike.Name
		}
		if l != nil {
			left.why = change(o.Entry, &l.Entry)
		}
		switch {
		case o.running != nil && !inUse[o.running.Main] && o.running.Main.Len() > 0:
			left.keys = o.running.Main.Len()
			all = append(all, left)
		// The storage also has other nodes' limiters, and those that an earlier start has told of.
		case o.running == nil && o.Saved != "" && d.claims[o.counts()] == nil && l != nil && (l.follows.Entry == nil || l.follows.counts() != l.counts()):
			all = append(all, left)
		}
	}
	// Quotas come first, as only so many are told of.
	quotas := slices.DeleteFunc(slices.Clone(all), func(left leftCounts) bool { return !left.Quota })
	return append(quotas, slices.DeleteFunc(all, func(left leftCounts) bool { return left.Quota })...)
}

func (d *Load) tell(ctx context.Context, left leftCounts) {
	if left.keys < 0 {
		left.keys = persist.CountKeys(ctx, d.storage, left.Saved)
	}
	log := d.log.Info
	if left.Quota {
		log = d.log.Warn
	}
	if left.keys > 0 {
		log("a limiter's counts do not carry over; they are kept until their window ends", "policy", left.Name, "keys", left.keys, "cause", left.why, "to_get_them_back", left.fix)
	}
}
