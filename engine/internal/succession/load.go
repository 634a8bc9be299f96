package succession

import (
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/caddyguard/caddy-guard/engine/internal/durable"
	"github.com/caddyguard/caddy-guard/engine/internal/limit"
)

// leavePatience is how long a reload waits for the last counts of a store that it removes.
const leavePatience = 2 * time.Second

// Load is one config's limiters. It changes nothing in its registry until it is the running config.
type Load struct {
	registry *Registry
	// storage is nil if the config has none, or is only being checked.
	storage *durable.Storage
	log     *slog.Logger

	// running is the config that this one replaces, and is empty at a start.
	running index
	// stored is read when the first limiter needs it. blind means that this failed,
	// and wasBlind that it failed for the running config.
	stored                index
	read, blind, wasBlind bool
	missed                sync.Once

	// committed reports whether the config has become the running one. The first to see that commits it.
	committed  func() bool
	committing sync.Once
	left       []leftCounts
	replaced   []id

	limiters []*Limiter
	names    map[string]bool
	claims   map[counts]*Limiter
}

// index finds earlier limiters.
type index struct {
	all                     []option
	byName, byHome, byRoute map[string][]option
}

func indexOf(all []option) index {
	x := index{all, map[string][]option{}, map[string][]option{}, map[string][]option{}}
	for _, o := range all {
		x.byName[o.Name] = append(x.byName[o.Name], o)
		x.byHome[o.CountsAs] = append(x.byHome[o.CountsAs], o)
		for _, route := range o.routes() {
			x.byRoute[route] = append(x.byRoute[route], o)
		}
	}
	return x
}

// optionsFor returns the limiters that count by the same key and are evidently this one:
// by their name, or else by standing in the same place of the same site.
func (x index) optionsFor(l *Limiter) []option {
	var elsewhere []option
	if l.Unnamed {
		elsewhere = slices.Clone(x.byHome[l.Name]) // an edit is being undone
	}
	for _, route := range l.routes() {
		for _, o := range x.byRoute[route] {
			// Two names that were written say that the limiters differ, unless they were made from the site's address.
			if o.Unnamed || l.Unnamed || o.Site != l.Site {
				elsewhere = append(elsewhere, o)
			}
		}
	}
	distance := func(o option) (d int) {
		if o.Counting != l.Counting {
			d += 2
		}
		if o.Unnamed != l.Unnamed {
			d++
		}
		return d
	}
	slices.SortStableFunc(elsewhere, func(a, b option) int { return distance(a) - distance(b) })
	return slices.DeleteFunc(slices.Concat(x.byName[l.Name], elsewhere), func(o option) bool { return o.Reads != l.Reads })
}

// Begin touches nothing. storage may be nil.
func (r *Registry) Begin(storage *durable.Storage, log *slog.Logger) *Load {
	// The last config may have taken over only a moment ago.
	if last := r.starting.Load(); last != nil && last.committed() {
		last.commit()
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	running := make([]option, len(r.running))
	for i, l := range r.running {
		running[i] = option{&l.Entry, l}
	}
	return &Load{registry: r, storage: storage, log: log, running: indexOf(running), wasBlind: r.blind, names: map[string]bool{}, claims: map[counts]*Limiter{}}
}

// Add gives a limiter its CountsAs and its Spelling.
func (d *Load) Add(l *Limiter) {
	d.limiters, d.names[l.Name] = append(d.limiters, l), true
	l.CountsAs, l.Spelling = l.Name, l.Written
	if !l.isRemembered() {
		return
	}
	l.options = d.running.optionsFor(l)
	// The running config knows all that the document says of its own limiters.
	if known := len(l.options) > 0 && l.options[0].Name == l.Name; l.isSaved() && (!known || d.wasBlind) {
		d.readStored()
		// A reload has an edit of the running config before it, and of no earlier one.
		stored := slices.DeleteFunc(d.stored.optionsFor(l), func(o option) bool { return len(d.running.all) > 0 && !d.wasBlind && o.Name != l.Name })
		if d.wasBlind {
			l.options = append(stored, l.options...)
		} else {
			l.options = append(l.options, stored...)
		}
	}
	d.claim(l)
	// Nodes that share counts or bans must agree without a history, so they keep an earlier spelling only while it matters.
	if o := l.follows; o.Entry != nil && (!l.Shared || o.running == nil || o.Bans || o.running.Main.Len() > 0) {
		l.Spelling = o.Spelling
	}
	if l.Shared && l.Spelling != l.Written && l.follows.running == nil {
		d.log.Warn(respelled(l), "policy", l.Name)
	}
}

func respelled(l *Limiter) string {
	return fmt.Sprintf("its counts and bans are kept under the key as `%s`, and a node that joins the fleet could not know that: "+
		"write `key %[1]s`, or give the limiter a new name to start afresh", l.Spelling)
}

// claim gives a limiter the counts of its best option that no stronger one has.
func (d *Load) claim(l *Limiter) {
	for attempt := 1; ; {
		l.follows, l.CountsAs = option{}, l.Name
		switch {
		case len(l.options) > 0:
			l.follows, l.options = l.options[0], l.options[1:]
			if l.follows.Counting == l.Counting || l.follows.Name == l.Name {
				l.CountsAs = l.follows.CountsAs
			}
		case attempt > 1:
			l.CountsAs = fmt.Sprintf("%s (%d)", l.Name, attempt)
			attempt++
		default:
			attempt++
		}
		rival := d.claims[l.counts()]
		if rival != nil && rival.strength() >= l.strength() {
			continue
		}
		d.claims[l.counts()] = l
		if rival != nil {
			d.claim(rival)
			rival.Reopen()
		}
		return
	}
}

// Retired returns the table that an earlier config left under an identity, or nil.
func (d *Load) Retired(identity string) *limit.Buckets { return d.registry.retiredAs(identity) }

// isNew reports a limiter that has neither an earlier one's counts nor its name.
func (d *Load) isNew(l *Limiter) bool {
	o := l.follows
	return o.Entry == nil || o.Name != l.Name && (o.counts() != l.counts() || d.names[o.Name])
}

// lookalikes finds a new unnamed quota by what it counts.
func (d *Load) lookalikes() map[counts]*Limiter {
	found := map[counts]*Limiter{}
	for _, l := range slices.Backward(d.limiters) {
		if l.Unnamed && l.Quota && d.isNew(l) {
			found[counts{"", l.Reads, l.Counting}] = l
		}
	}
	return found
}

// Check refuses a reload that would lose a quota's counts by accident. It follows the last Add.
// A start is never refused, as that would be an outage: it warns instead.
func (d *Load) Check() error {
	lookalikes := d.lookalikes()
	for _, o := range d.running.all {
		l := lookalikes[counts{"", o.Reads, o.Counting}]
		if keys := o.running.Main.Len(); l != nil && o.Unnamed && o.Quota && keys > 0 && d.claims[o.counts()] == nil {
			return l.Wrap(fmt.Errorf("it may be the unnamed quota %s, which is gone and has counts for %s: "+
				"add `name %[1]s` to keep those counts, or another name to start afresh", o.Name, plural(keys, "key")))
		}
	}
	for _, l := range d.limiters {
		if o := l.follows; l.Shared && l.Spelling != l.Written && o.running != nil && (!o.running.Shared || o.running.Written != l.Written) {
			return l.Wrap(errors.New(respelled(l)))
		}
	}
	return nil
}

func plural(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

// Heirs returns, by a limiter's name, the earlier name whose bans run on under it.
func (d *Load) Heirs() map[string]string {
	heirs, taken := map[string]string{}, map[string]bool{}
	type kind struct{ site, reads string }
	arrived, left := map[kind][]string{}, map[kind][]string{}
	for _, l := range d.limiters {
		switch o := l.follows; {
		case !l.Bans || o.Entry != nil && o.Name == l.Name:
		case o.Entry != nil && o.Bans && !d.names[o.Name]:
			heirs[l.Name], taken[o.Name] = o.Name, true
		case l.Unnamed:
			arrived[kind{l.Site, l.Reads}] = append(arrived[kind{l.Site, l.Reads}], l.Name)
		}
	}
	for _, o := range d.running.all {
		if o.Bans && o.Unnamed && !d.names[o.Name] && !taken[o.Name] {
			left[kind{o.Site, o.Reads}] = append(left[kind{o.Site, o.Reads}], o.Name)
		}
	}
	// A site's only such limiter to go and its only one to come are taken for one whose matcher was edited.
	for k, names := range arrived {
		if len(names) == 1 && len(left[k]) == 1 {
			heirs[names[0]] = left[k][0]
		}
	}
	return heirs
}

// Start is for a config that has loaded. committed may be nil if it is the running one from now on.
func (d *Load) Start(committed func() bool) {
	d.leaveStores()
	if d.committed = committed; committed == nil {
		d.commit()
	} else {
		d.registry.starting.Store(d)
	}
}

// Stop is for a config that has failed or been replaced.
func (d *Load) Stop() { d.registry.starting.CompareAndSwap(d, nil) }

// leaveStores fetches the fleet's last counts for the limiters that no longer have their store.
func (d *Load) leaveStores() {
	var leaving []func()
	for _, l := range d.limiters {
		if o := l.follows.running; o != nil && o.Main == l.Main && o.LeaveStore != nil && l.LeaveStore == nil {
			leaving = append(leaving, o.LeaveStore)
		}
	}
	if len(leaving) == 0 {
		return
	}
	done := make(chan struct{})
	go func() {
		defer close(done)
		for _, leave := range leaving {
			leave()
		}
	}()
	select {
	case <-done:
	case <-time.After(leavePatience):
	}
}
