// Package waiting holds events until it is their turn. Package limit has the
// lines and says whose turn it is; here are the goroutines that sleep meanwhile,
// and the bound on them.
package waiting

import (
	"cmp"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/caddyguard/caddy-guard/engine/internal/limit"
)

// Room has one limiter's waiters in this process. It outlives a config.
type Room struct {
	Lines limit.Lines
	// Waiting is the events that are held now. The rest count those that were,
	// by how it ended, and their nanoseconds.
	Waiting, Served, Refused, Left, Waited atomic.Int64

	// exitSeen is when a waiter first found the process ending.
	exitSeen atomic.Int64

	// caughtUpAt is when [Room.CatchUp] last ran.
	caughtUpAt atomic.Int64

	// taken counts the places in use. It changes under mu.
	taken atomic.Int64
	mu    sync.Mutex
	// held has each key's waiters in order, and simulated those that were served at once.
	held, simulated map[limit.Key][]*waiter
	// byKey and byClient count the places that each has.
	byKey, byClient map[limit.Key]int64
	// inLine counts the places of each client in each key's line, and contended has
	// the keys for which several clients have come since their line began.
	inLine    map[placeHolder]int64
	contended map[limit.Key]bool
	// running has a channel for each event that was served ahead of its verdict, to tell when it ends.
	running map[uint64]chan int64
}

type placeHolder struct{ key, client limit.Key }

// NewRoom returns an empty room.
func NewRoom() *Room {
	r := &Room{
		held: map[limit.Key][]*waiter{}, simulated: map[limit.Key][]*waiter{},
		byKey: map[limit.Key]int64{}, byClient: map[limit.Key]int64{}, running: map[uint64]chan int64{},
		inLine: map[placeHolder]int64{}, contended: map[limit.Key]bool{},
	}
	r.Lines.OnFreed, r.Lines.OnEnded = r.wakeFirst, r.noteEnded
	return r
}

// HasPlace lets a client, and a key, take another place only while it has fewer
// than are free. So none gets more than half, and there is room for the next.
func (rule *Rule) HasPlace(taken, byKey, byClient int64) bool {
	free := rule.MaxWaiting - taken
	return byClient < free && (rule.SharedKey || byKey < free)
}

func (r *Room) hasPlace(rule *Rule, key, client limit.Key) bool {
	return rule.HasPlace(r.taken.Load(), r.byKey[key], r.byClient[client])
}

// terms says whether a client may join the line of a charge's key, and for how long.
//
// A rate leaves a line only the places that it serves within the wait, which can be far
// fewer than max_waiting. So where clients share a line, each place that one has there
// shortens its patience by one turn. It then joins only while it has fewer than are free.
func (r *Room) terms(rule *Rule, c *limit.Charge, client limit.Key, patience time.Duration) (mayJoin bool, _ time.Duration) {
	if r.taken.Load() == 0 {
		return true, patience
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	own := r.inLine[placeHolder{c.Key, client}]
	if r.byKey[c.Key] > own {
		r.contended[c.Key] = true
	}
	if own > 0 && c.Quota.Events > 0 && patience > 0 && (rule.SharedLines || r.contended[c.Key]) {
		turns := float64(own) * float64(c.Cost) * float64(c.Quota.Window) / float64(c.Quota.Events)
		patience = time.Duration(max(float64(patience)-turns, float64(time.Microsecond))) // any patience lets it wait for a slot
	}
	return r.hasPlace(rule, c.Key, client), patience
}

// enter gives a waiter a place in one of the room's lists, if there is one.
func (r *Room) enter(w *waiter, lines map[limit.Key][]*waiter) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.hasPlace(w.rule, w.key, w.client) {
		return false
	}
	r.taken.Add(1)
	r.byKey[w.key]++
	r.byClient[w.client]++
	r.inLine[placeHolder{w.key, w.client}]++
	insert(lines, w)
	return true
}

func insert(lines map[limit.Key][]*waiter, w *waiter) {
	line := lines[w.key]
	at, _ := slices.BinarySearchFunc(line, w.order, func(other *waiter, order int64) int { return cmp.Compare(other.order, order) })
	lines[w.key] = slices.Insert(line, at, w)
}

func remove(lines map[limit.Key][]*waiter, w *waiter) {
	if lines[w.key] = slices.DeleteFunc(lines[w.key], func(other *waiter) bool { return other == w }); len(lines[w.key]) == 0 {
		delete(lines, w.key)
	}
}

func (r *Room) exit(w *waiter, lines map[limit.Key][]*waiter) {
	r.mu.Lock()
	remove(lines, w)
	r.taken.Add(-1)
	countDown(r.byKey, w.key)
	countDown(r.byClient, w.client)
	countDown(r.inLine, placeHolder{w.key, w.client})
	if r.byKey[w.key] == 0 {
		delete(r.contended, w.key)
	}
	r.mu.Unlock()
	r.wakeFirst(w.key)
}

func countDown[K comparable](counts map[K]int64, k K) {
	if counts[k]--; counts[k] == 0 {
		delete(counts, k)
	}
}

// position says whether a waiter is its key's first here, and how many keys have
// waiters. A waiter that had to join its line anew moves to its new place.
func (r *Room) position(w *waiter) (first bool, keys int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if w.order != w.ticket.Order {
		remove(r.held, w)
		w.order = w.ticket.Order
		insert(r.held, w)
		r.held[w.key][0].wakeUp()
	}
	return r.held[w.key][0] == w, len(r.held)
}

func (r *Room) wakeFirst(key limit.Key) {
	if r.taken.Load() == 0 {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if line := r.held[key]; len(line) > 0 {
		line[0].wakeUp()
	}
}
