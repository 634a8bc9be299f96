// Package limit counts events per key: paced, sliding or fixed window, token bucket and
// exact log, with bans and a cap on events in flight. State lives in this
// process's memory or behind a [Store].
//
// Time is an argument everywhere: nanoseconds on a clock that only has to be
// monotonic, and for a fixed window Unix time. Racing callers may pass times slightly out of order.
package limit

import (
	"time"

	"github.com/caddyguard/caddy-guard/engine/internal/calendar"
)

// Key names one bucket of a limiter. It is a masked client address or a
// truncated cryptographic hash, so clients can choose its bits: tables index
// it under a hash seeded per process.
type Key struct{ Hi, Lo uint64 }

// Algorithm is the way events are counted against a [Quota].
type Algorithm uint8

const (
	// SlidingWindow weighs the previous window's count by how much of it
	// still overlaps. A key's windows start at its first event.
	SlidingWindow Algorithm = iota
	// TokenBucket refills Events per Window, up to Burst.
	TokenBucket
	// SlidingLog remembers each event, so no window ever holds too many.
	SlidingLog
	// PacedWindow admits the limit in each window, and gives back what was used
	// late in one at the rate. It refuses nothing that a SlidingLog admits.
	PacedWindow
	// FixedWindow admits the limit in each period of a calendar.
	FixedWindow
)

const (
	// MaxEvents is the largest Burst or Cost, and outside a FixedWindow the largest Events.
	MaxEvents = 1_000_000_000
	// MaxFixedCount is where the count of a FixedWindow stops, and Unlimited the Events that it never reaches.
	MaxFixedCount, Unlimited = 1_000_000_000_000_000, 2 * MaxFixedCount
	// MaxLogEvents is the most events that one SlidingLog limiter remembers in
	// memory, over all its keys. Past it the table counts as full.
	MaxLogEvents = 4_000_000
	// maxWait caps the time that a token bucket is said to need to refill.
	maxWait = 100 * 365 * 24 * time.Hour
	// ShortWait is the Wait of a refusal whose end nobody can foresee:
	// OverConcurrency, StoreDown, and NoRoom for a slot.
	ShortWait = time.Second
)

// Quota is the rate that one event is judged by. It travels with the event
// because tiers and live overrides change it while the counts stay.
type Quota struct {
	// Events per Window; zero refuses everything.
	Events int64
	// Window is at most 50 days. It is zero when no rate applies, and only
	// concurrency is capped.
	Window time.Duration
	// Burst is the size of a token bucket; zero means Events.
	Burst int64
}

// WhenFull says what happens to a new key that does not fit.
type WhenFull uint8

const (
	// PassUncounted admits the event and remembers nothing.
	PassUncounted WhenFull = iota
	// RefuseNew refuses the event for one window.
	RefuseNew
	// Evict counts the event all the same. Its key replaces one that is neither
	// busy nor, if that can be avoided, limited. Full logs record coarser times.
	Evict
)

// OnStoreError says how an event is judged while its store cannot answer.
type OnStoreError uint8

const (
	// FailOpen admits the event uncounted.
	FailOpen OnStoreError = iota
	// FailLocal counts it in the limiter's own Buckets and Slots. Buckets that evict
	// already hold what the store has admitted on this node.
	FailLocal
	// FailClosed refuses it.
	FailClosed
)

// Spending says when an event spends its cost.
type Spending uint8

const (
	// OnAdmission spends as the event is admitted. [Refund] gives the cost back.
	OnAdmission Spending = iota
	// Deferred admits an event whose cost would fit, and leaves it to [Spend].
	Deferred
	// Overdue is how Spend puts such an event to the limiter. It has been served,
	// so it is counted though it is over, and can then earn a ban.
	Overdue
)

// Limiter joins one config's settings to state that outlives the config.
// It is immutable once in use.
type Limiter struct {
	// Buckets holds counts and bans. With a Store it serves FailLocal, and the
	// keys that the Store has no room for.
	Buckets *Buckets
	// Slots holds the events in flight; nil when Concurrent is zero.
	Slots      *Slots
	Concurrent int64
	// Ban is how long a key that goes over its rate stays refused. With
	// zero, bans left by an earlier config no longer apply.
	Ban      time.Duration
	WhenFull WhenFull
	// CountOnly adds an event that is over and never refuses it.
	CountOnly bool
	Spending  Spending
	// NoDebt keeps a TokenBucket from having more in use than its size, after a
	// lower rate or an event that was counted though over. It is for no other algorithm.
	NoDebt bool
	// KeepsWindows gives a key a count for each window that judges it, as it always
	// has in a FixedWindow, where this is not set. Without it the one count takes on
	// each new window, and ends with that. It does not go with NoDebt.
	KeepsWindows bool
	// Calendar has the periods of a FixedWindow. Every event counts in that of
	// OwnWindow, if set, whatever its rate.
	Calendar  *calendar.Calendar
	OwnWindow time.Duration
	// Lines holds the events that wait in memory; nil unless [Queue] is used.
	Lines *Lines

	// Store, if set, holds the state instead of memory.
	Store        Store
	OnStoreError OnStoreError
	// Copies has Buckets keep a copy of each key's counts in the Store: see copies.go.
	Copies bool
	// Settles is set by [Spend] for an event that the Store admitted. The Store then
	// delivers the charge later if it cannot now.
	Settles bool
	// HearsResets is set if a [Reset] on any node is carried out on this one too.
	HearsResets bool
	// BucketSpace and SlotSpace identify this limiter's counts and its events
	// in flight in the Store. They are the same on every node.
	BucketSpace, SlotSpace string
}

// Charge is one event put to one limiter, and its answer.
type Charge struct {
	Limiter *Limiter
	Key     Key
	Quota   Quota
	Cost    int64
	// Shadow judges and spends as if enforcing, but refuses nothing.
	Shadow bool

	Result
}

// Verdict is one limiter's own opinion of an event, whatever its group decided.
type Verdict uint8

const (
	// Within the limits.
	Within Verdict = iota
	// OverRate means the quota has no room for the cost.
	OverRate
	// OverConcurrency means all of the key's slots are taken.
	OverConcurrency
	// Banned means the key went over earlier and its ban still runs.
	Banned
	// NoRoom means a new key met a full table under RefuseNew.
	NoRoom
	// StoreDown means the store did not answer under FailClosed.
	StoreDown
)

// Result is what a limiter made of a [Charge].
type Result struct {
	Verdict Verdict
	// Full reports a new key that met a full table, under any WhenFull.
	Full bool
	// StoreFull reports a new key that its Store had no room for. Memory judges it.
	StoreFull bool
	// FailedOpen reports an event admitted unjudged under FailOpen.
	FailedOpen bool
	// Unjudged reports that the group was refused before this charge's store
	// was asked, so the other fields say nothing about its quota.
	Unjudged bool
	// Crossed is set on the first event that is over, and not again until
	// the key has recovered: an event finds its quota at most half used.
	Crossed bool
	// Spent reports that the cost was added, so [Refund] has work to do.
	Spent bool
	// Holding reports that a slot was taken, so [Release] must be called.
	Holding bool
	// Wait is how long until the same event would pass; zero when Within.
	Wait time.Duration
	// Remaining is the events left after this one.
	Remaining int64
	// Excess is how much more than its limit the period of a FixedWindow has used.
	Excess int64
	// Reset is how long until more quota is available: Wait when refused.
	Reset time.Duration
	// Receipt lets Refund and Release find what was taken.
	Receipt Receipt
}

// Receipt identifies one admitted event to whichever store admitted it.
type Receipt struct {
	// At is when the event was counted, on that store's clock.
	At int64
	// MirroredAt is when memory counted it too, if it is Mirrored.
	MirroredAt int64
	// Lease names the slot held in a Store.
	Lease uint64
	// Remote is false when memory answered, as it does under FailLocal.
	Remote bool
	// Queued is set if the Store did not answer, and will still count the charge.
	Queued bool
	// Mirrored is set if memory counted what a Store admitted.
	Mirrored bool
	// Pending is set for an event that was served while its verdict is still being
	// waited for. It has no slot, and Release only tells [Lines.OnEnded] its Lease.
	Pending bool
}

// Store keeps limiter state outside the process, on its own clock. Results
// are those that memory would give. A call fails when the server is late.
type Store interface {
	// Take judges the charges as one group, as [Take] does. With dryRun it
	// spends nothing, bans no one and takes no slot. now only ages what the
	// store remembers locally about keys that are over.
	Take(now int64, charges []Charge, dryRun bool) error
	// KnownOver fills in the result of a charge whose key the store recently
	// refused, without a round trip, and reports whether it did.
	KnownOver(now int64, charge *Charge) bool
	// Forget drops what KnownOver knows of a key.
	Forget(limiter *Limiter, key Key)
	// Refund gives back the cost of a charge that was Spent.
	Refund(charge Charge)
	// Release frees the slot of a charge that is Holding.
	Release(charge Charge)
	// Reset forgets a key's counts and ban, and reports whether it had any.
	Reset(limiter *Limiter, key Key) (bool, error)
}

// enforces reports whether the charge's verdict decides its group's admission.
func (c *Charge) enforces() bool { return !c.Shadow && !c.Limiter.alwaysCounts() }

// alwaysCounts reports whether an event spends whatever its verdict.
func (l *Limiter) alwaysCounts() bool { return l.CountOnly || l.Spending == Overdue }

// rated reports whether a rate applies to the charge.
func (c *Charge) rated() bool { return c.Quota.Window > 0 }

// capped reports whether a cap on events in flight applies to the charge.
func (c *Charge) capped() bool { return c.Limiter.Concurrent > 0 }

// refuse records a verdict other than Within.
func (r *Result) refuse(v Verdict, wait time.Duration) {
	r.Verdict, r.Wait, r.Reset = v, wait, wait
}

// meetFullTable applies WhenFull to a charge that is otherwise Within.
func (c *Charge) meetFullTable(wait time.Duration) {
	c.Full = true
	if c.Limiter.WhenFull == RefuseNew {
		c.refuse(NoRoom, wait)
	}
}
