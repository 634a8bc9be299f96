package limiter

import (
	"errors"
	"iter"
	"strings"
	"time"
	"unicode"

	"github.com/caddyguard/caddy-guard/engine/internal/billing"
	"github.com/caddyguard/caddy-guard/engine/internal/calendar"
	"github.com/caddyguard/caddy-guard/engine/internal/clock"
	"github.com/caddyguard/caddy-guard/engine/internal/control"
	"github.com/caddyguard/caddy-guard/engine/internal/durable"
	"github.com/caddyguard/caddy-guard/engine/internal/key"
	"github.com/caddyguard/caddy-guard/engine/internal/limit"
	"github.com/caddyguard/caddy-guard/engine/internal/pool"
	"github.com/caddyguard/caddy-guard/engine/internal/setting"
	"github.com/caddyguard/caddy-guard/engine/internal/verdict"
)

// longestLabel is in bytes.
const longestLabel = 64

// ReadLabel reads the option `label`. It follows the rule's keys.
func (r *Rule) ReadLabel(text string, maxBody int64) error {
	attribute, err := key.ParseAttribute(text, maxBody)
	switch {
	case err != nil:
	case strings.Contains(text, "|"):
		err = errors.New("it takes one attribute and no alternatives: combine them into one placeholder with Caddy's map")
	case key.IsSecret(&attribute):
		err = errors.New("it may hold a secret, and a label is stored, logged and shown as it is: use a name that your authentication sets, such as header:X-Customer-Id")
	case key.MayWait(&attribute) && !r.Keys.MayWait:
		err = errors.New("every request would wait for its body, which the key does not need: use a header or a placeholder")
	case len(r.Keys.Parts) == 0:
		err = errors.New("it names a key, and with `key none` there is only one: remove it")
	}
	if err != nil {
		return setting.BadValue("label", text, err)
	}
	r.Label = &attribute
	return nil
}

// plainText bounds what a client may have sent, and leaves only characters that show as themselves.
func plainText(text string) string {
	if text = strings.TrimSpace(text); len(text) > longestLabel {
		text = strings.ToValidUTF8(text[:longestLabel], "")
	}
	return strings.Map(func(c rune) rune {
		if unicode.IsPrint(c) && c != unicode.ReplacementChar {
			return c
		}
		return '?'
	}, text)
}

// longestWindow is the window that a calendar's usage is listed by.
func (r *Rates) longestWindow(base time.Duration) time.Duration {
	for _, quota := range r.tiers {
		base = max(base, quota.Window)
	}
	return base
}

// openBook gives a book to a limiter that is on a calendar. Any other has one only for its labels.
func (l *Limiter) openBook(base time.Duration) {
	if l.Calendar != nil {
		l.periods = &billing.Periods{Calendar: l.Calendar, Window: l.longestWindow(base)}
	} else if l.Label != nil {
		l.periods = &billing.Periods{Calendar: new(calendar.Calendar), Window: calendar.Week}
	}
	if l.periods == nil || l.Rehearses {
		return
	}
	identity := l.atHome(l.main.SlotSpace)
	l.book = &billing.Kept{MaxKeys: l.MaxKeys, Book: pool.Memory(l.Leases, "usage", identity, func() *billing.Book { return billing.New(identity, l.MaxKeys) })}
	// A ban outlasts a restart, so its label must too.
	if l.Storage != nil && (l.Persists || l.Calendar == nil && l.Ban != nil) {
		l.book.At = &durable.Place{Storage: l.Storage, Log: l.Policy.Log}
	}
	if l.Store != nil {
		l.book.Fleet = l.Store.Log(billing.LogName(l.main.SlotSpace))
	} else if l.Calendar != nil {
		periods, buckets := l.periods, l.main.Buckets
		l.book.CountsRestored = func() bool { return l.saved.Restored() }
		l.book.Counted = func() (*billing.Period, iter.Seq2[limit.Key, int64]) {
			period := periods.At(time.Now().UnixMicro())
			return period, buckets.UsedIn(period.Period, clock.Started.UnixMicro())
		}
	}
}

// Book is nil for a limiter that keeps neither usage nor labels.
func (l *Limiter) Book() *billing.Kept { return l.book }

// bill is an event's line in its limiter's book, until its cost is final.
type bill struct {
	// limiter is nil once all is entered.
	limiter *Limiter
	billing.Note
	// entered is the part of the cost that is in the book.
	entered                  int64
	awaitsStatus, awaitsCost bool
}

// enter adds to the book what the event has cost so far.
func (b *bill) enter(soFar int64) {
	note := b.Note
	if note.Cost = max(soFar-b.entered, 0); b.limiter.Calendar == nil {
		note.Cost = 0
	}
	b.entered += note.Cost
	b.limiter.book.Jot(note)
}

// close enters the final cost. It may be called again.
func (b *bill) close(cost int64) {
	if b.limiter != nil {
		b.enter(cost)
		b.limiter, b.awaitsStatus = nil, false
	}
}

// bill enters a decided event in the books, or leaves that to its hold, which it returns.
// An event that is served is billed even if no count took it: in log_only, or while a store is down.
func (g *Group) bill(ev *verdict.Event, decisions verdict.Decisions, steps []step, hold *Hold) *Hold {
	served := decisions.Refusal() == nil
	for i := range steps {
		d, l := &decisions[i], steps[i].limiter
		if l.book == nil || !d.Keyed || d.Result == verdict.Exempt {
			continue
		}
		d.Label = l.readLabel(ev)
		b := bill{limiter: l, Note: billing.Note{Period: l.periodAt(ev.Time), Key: d.Bucket, Notable: d.Used > d.Cost || d.Objected()}}
		b.Label = strings.Clone(d.Label)
		if l.Calendar != nil {
			l.noteTerms(ev, &steps[i], &b.Note)
		}
		if l.Calendar != nil && served {
			b.Cost, b.awaitsStatus, b.awaitsCost = d.Cost, l.Counted != nil, l.costSource(g.Price) != nil
		}
		if !b.awaitsStatus && !b.awaitsCost {
			b.close(b.Cost)
			continue
		}
		if hold == nil {
			hold = &Hold{client: ev.Client}
		}
		b.enter(0)
		hold.bills = append(hold.bills, b)
	}
	return hold
}

func (l *Limiter) periodAt(now int64) *billing.Period {
	return l.periods.At(l.main.Buckets.WallMicros(now))
}

// readLabel gives "" for what cannot be read, since a label must not decide a request.
func (l *Limiter) readLabel(ev *verdict.Event) string {
	if l.Label == nil {
		return ""
	} else if l.Label.Kind == key.AttributeClientIP {
		return ev.Client.String()
	}
	text, err := ev.Read(l.Label)
	if errors.Is(err, key.ErrUnknownPlaceholder) {
		l.warnOfPlaceholder(l.Label)
	}
	return plainText(text)
}

// noteTerms says which plan and rate an event had.
func (l *Limiter) noteTerms(ev *verdict.Event, s *step, note *billing.Note) {
	quota := l.terms.Load().Quota
	if s.hasOwnQuota {
		quota = s.ownQuota
	}
	note.Events, note.Window, note.Granted = quota.Events, quota.Window, l.Overrides().Granted(note.Key, quota.Window, ev.Time)
	if l.namesPlans {
		value, _ := l.readTier(ev, true) // the limiter has decided on an error
		note.Plan = strings.Clone(plainText(value))
	}
	if _, setForKey := l.Overrides().QuotaOfKey(note.Key); s.hasOwnQuota && !setForKey {
		note.Brought = quota != l.planQuota(note.Plan)
	}
}

// planQuota is the rate of a tier's value, as the config and the overrides have it now.
func (l *Limiter) planQuota(plan string) limit.Quota {
	if quota, own := l.tierQuota(plan, l.Overrides()); own {
		return quota
	}
	return l.terms.Load().Quota
}

// account is what incident control needs for `usage` and `grant`.
func (l *Limiter) account() *control.Account {
	account := &control.Account{Book: l.book, Holds: l.holds, CountsAs: l.lineage.CountsAs}
	if l.Calendar == nil || l.book == nil {
		return account
	}
	account.Periods = l.periods
	if l.Store != nil {
		account.InStore = l.usedInStore
	}
	account.Quota = func(k limit.Key, last billing.Terms) limit.Quota {
		if quota, own := l.Overrides().QuotaOfKey(k); own {
			return quota
		} else if last.Brought {
			return limit.Quota{Events: last.Events, Window: last.Window}
		}
		return l.planQuota(last.Plan)
	}
	return account
}

// holds reports whether anything is counted for a key, or may be in a store that does not answer.
func (l *Limiter) holds(now int64, k limit.Key) bool {
	charge := limit.Charge{Limiter: l.rateOnly, Key: k, Quota: l.terms.Load().Quota, Cost: 1}
	return l.main.Buckets.Holds(k) || limit.Peek(now, &charge) != nil || usedBy(&charge) > 0
}

// usedInStore is a key's count in the running period, or zero if the store does not answer.
func (l *Limiter) usedInStore(now int64, k limit.Key) int64 {
	charge := limit.Charge{Limiter: l.rateOnly, Key: k, Quota: limit.Quota{Events: 1, Window: l.periods.Window}, Cost: 1}
	if limit.Peek(now, &charge) != nil {
		return 0
	}
	return usedBy(&charge)
}

// usedBy is what a key has in use after a charge.
func usedBy(c *limit.Charge) int64 {
	if c.Verdict == limit.NoRoom {
		return 0
	}
	return max(sizeOf(c.Quota)-c.Remaining+c.Excess, 0)
}

// billOf returns the open bill of a charge, or nil.
func (h *Hold) billOf(l *Limiter, k limit.Key) *bill {
	for i := range h.bills {
		if b := &h.bills[i]; b.limiter == l && b.Key == k {
			return b
		}
	}
	return nil
}

// settleBills follows the status. Without refund, what was reserved stays billed.
func (h *Hold) settleBills(status int, refund bool) {
	for i := range h.bills {
		b := &h.bills[i]
		if !b.awaitsStatus {
			continue
		}
		b.awaitsStatus = false
		if l := b.limiter; !l.counts(status) && (refund || l.Counted.After) {
			b.close(0)
		} else if !b.awaitsCost {
			b.close(b.Cost)
		}
	}
}
