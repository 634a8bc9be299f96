package engine

import (
	"cmp"
	"fmt"
	"time"

	"github.com/caddyguard/caddy-guard/engine/internal/limit"
	"github.com/caddyguard/caddy-guard/engine/internal/waiting"
)

const (
	defaultMaxWaiting, mostWaiting = 1000, 100_000
	longestWait                    = Duration(10 * time.Minute)
)

func (c RateLimit) checkWait() error {
	switch {
	case c.Wait == 0 && c.MaxWaiting != 0:
		return optionError("max_waiting", "nobody waits: add `wait <duration>`, or remove it")
	case c.Wait != 0 && c.Action != "" && c.Action != ActionReject:
		return optionError("wait", "it delays what `action reject` would refuse, and the action is "+string(c.Action)+": remove one of them")
	case c.Wait != 0 && (c.Distinct != "" || c.isTrap()):
		return optionError("wait", "a trap, or a limiter with `distinct`, has no line to wait in: remove it")
	}
	return firstError(between("wait", c.Wait, Duration(time.Millisecond), longestWait), between("max_waiting", c.MaxWaiting, 1, mostWaiting))
}

// openWait joins the room of earlier configs, so that a reload keeps the order.
func (l *limiter) openWait(e *Engine) {
	if c := l.config; c.Wait != 0 {
		l.wait = &waiting.Rule{
			Room: acquireMemory(e, "waiting", l.core.SlotSpace, waiting.NewRoom), Wait: time.Duration(c.Wait),
			MaxWaiting: cmp.Or(c.MaxWaiting, defaultMaxWaiting), SharedKey: len(l.keys.Parts) == 0, Exiting: e.host.Exiting,
		}
		l.core.Lines = &l.wait.Room.Lines
	}
}

// Waits reports whether the policy may hold a request until its turn, or until others have ended.
func (p *Policy) Waits() bool {
	return p.limiter != nil && (p.limiter.wait != nil || p.limiter.outcomes != nil)
}

// takeInTurn is [limit.Take] for a group that has limiters with `wait`. It
// reports whether the client has left, in which case nothing is spent.
func (g *Gate) takeInTurn(ev *Event, charges []limit.Charge, decisions Decisions, positions []int) (left bool) {
	members := make([]waiting.Member, len(charges))
	for i, position := range positions {
		l := decisions[position].Policy.limiter
		members[i] = waiting.Member{Rule: l.wait, Client: l.keys.OfAddress(ev.Client)}
		if l.wait != nil && charges[i].Shadow && ev.Waiting != nil && l.core.Concurrent > 0 {
			members[i].Later = g.recordLater(Event{Client: ev.Client, Peer: ev.Peer}, decisions[position])
		}
	}
	ev.Time, left = waiting.Take(ev.Time, charges, members, ev.Waiting)
	for i, position := range positions {
		decisions[position].pending = charges[i].Receipt.Pending
	}
	return left
}

// recordLater counts a decision in log_only once its wait would have ended.
func (g *Gate) recordLater(ev Event, d Decision) func(answer func() limit.Charge) {
	return func(answer func() limit.Charge) {
		l := d.Policy.limiter
		defer func() {
			if cause := recover(); cause != nil {
				l.policy.fault(&d, ModeLogOnly, fmt.Errorf("panic: %v", cause))
			}
			g.record(&ev, &d)
		}()
		charge := answer()
		ev.Time = Now()
		l.conclude(&charge, &d)
		l.report(&ev, &charge, &d)
	}
}

// explainWait is a dry run for a limiter with `wait`. It says how long the event would wait, if at all.
func (l *limiter) explainWait(ev *Event, charge *limit.Charge) (note string) {
	if !l.wait.Look(ev.Time, charge, l.keys.OfAddress(ev.Client)) {
		return ""
	}
	note = "it would wait " + charge.Wait.Round(time.Millisecond).String() + " for its turn"
	if charge.Verdict == limit.OverConcurrency {
		note = "it would wait for a slot, and be refused if none is free within " + l.config.Wait.String()
	}
	charge.Verdict, charge.Wait = limit.Within, 0
	return note
}

// WaitLevel is what a limiter's `wait` has done in this process.
type WaitLevel struct {
	// Waiting is the requests that are held now.
	Waiting int64
	// Served, Refused and Left count those that were held, and Waited is their time.
	Served, Refused, Left int64
	Waited                time.Duration
}

func (l *limiter) waitLevel() *WaitLevel {
	if l.wait == nil {
		return nil
	}
	r := l.wait.Room
	return &WaitLevel{r.Waiting.Load(), r.Served.Load(), r.Refused.Load(), r.Left.Load(), time.Duration(r.Waited.Load())}
}
