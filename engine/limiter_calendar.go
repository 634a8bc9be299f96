package engine

import (
	"context"
	"fmt"
	"time"

	"github.com/caddyguard/caddy-guard/engine/internal/calendar"
	"github.com/caddyguard/caddy-guard/engine/internal/durable"
	"github.com/caddyguard/caddy-guard/engine/internal/limit"
	"github.com/caddyguard/caddy-guard/engine/internal/persist"
	"github.com/caddyguard/caddy-guard/engine/internal/setting"
	"github.com/caddyguard/caddy-guard/internal/throttle"
)

const fixedWindow = "fixed_window"

// namesCalendarWindow reports a rate per week or month, a tier's included.
func (c RateLimit) namesCalendarWindow() bool {
	if c.Tier != nil {
		for _, text := range c.Tier.Rates {
			if rate, _ := ParseRate(text); calendar.IsNamed(rate.Window) { // compileTiers reports the error
				return true
			}
		}
	}
	return calendar.IsNamed(c.Rate.Window)
}

// checkWindow refuses a rate per week or month for an algorithm that has no calendar.
func checkWindow(rate Rate, algorithm string) error {
	if !calendar.IsNamed(rate.Window) || algorithm == fixedWindow {
		return nil
	}
	return optionError("rate", fmt.Sprintf("%s ends at the calendar's boundary, which only a rate_limit with `algorithm fixed_window` does, and this is %s: "+
		"for a rolling window write %d/%s", rate, algorithm, rate.Events, Duration(rate.Window.Truncate(setting.Day))))
}

func (c RateLimit) compileCalendar(l *limiter) (err error) {
	if algorithm := c.algorithm(); algorithm == fixedWindow {
		if l.core.Calendar, err = calendar.In(c.Timezone); err != nil {
			return setting.BadValue("timezone", c.Timezone, err)
		}
	} else if c.Timezone != "" {
		return optionError("timezone", "it places a calendar's boundaries, and "+algorithm+" has none: add `algorithm fixed_window`, or remove it")
	}
	return checkWindow(c.Rate, c.algorithm())
}

func (c RateLimit) persists() bool {
	if c.Persist != nil {
		return *c.Persist
	}
	return c.algorithm() == fixedWindow
}

// outlastsLimit reports whether counts stay when the rate's number changes.
func (c RateLimit) outlastsLimit() bool { return c.persists() || c.algorithm() == fixedWindow }

// keepsWindows reports whether a key has a count for each window.
func (c RateLimit) keepsWindows() bool { return c.outlastsLimit() || c.RateFrom != "" }

// openWindows tells the cores of a limiter that is open which windows they keep.
func (l *limiter) openWindows() {
	for _, core := range l.cores() {
		if core.Calendar != nil {
			core.OwnWindow = l.config.Rate.Window
		} else {
			core.KeepsWindows = l.config.keepsWindows()
		}
	}
	if l.bans != nil {
		l.bans.lenient = l.core
		l.bans.lenient.Ban = 0
	}
}

// openSaved has the tables of a limiter that persists kept in the host's storage.
func (l *limiter) openSaved(e *Engine) {
	if !l.config.persists() || l.config.Store != "" || e.storage == nil {
		return
	}
	for _, core := range l.cores() {
		folder := acquireZero[persist.Folder](e, "counts", core.BucketSpace)
		keep := func() (*persist.Table, error) { return folder.Keep(core.BucketSpace, core.Buckets), nil }
		table, _ := acquire(e, "saved", fmt.Sprint(core.BucketSpace, " ", core.Buckets.MaxKeys()), keep, (*persist.Table).Close) // keep cannot fail
		l.saved = append(l.saved, persist.Kept{Table: table, At: &durable.Place{Storage: e.storage, Log: l.policy.log}})
	}
}

func (e *Engine) savedCounts() (all persist.Tables) {
	for _, p := range e.Policies() {
		if p.limiter != nil {
			all = append(all, p.limiter.saved...)
		}
	}
	return all
}

// keepCounts saves the counts that persist, and clears away those of removed limiters, until ctx ends.
func (e *Engine) keepCounts(ctx context.Context, counts persist.Tables) {
	if e.storage == nil {
		return
	}
	cleaning := acquireZero[throttle.Throttle](e, "counts cleaner", "")
	e.running.Go(func() { counts.Clean(ctx, e.storage, cleaning, e.host.Log) })
	e.running.Go(func() {
		if e.control.AwaitCommit(ctx) {
			counts.Run(ctx)
		}
	})
}

// WindowLength is the Window of the decision's quota, or on a calendar the true
// length of the day, week or month that is running.
func (d *Decision) WindowLength() time.Duration {
	if l := d.Policy.limiter; d.Quota.Window != 0 && l.core.Buckets.Algorithm() == limit.FixedWindow {
		period := l.core.Calendar.At(time.Now().UnixMicro(), d.Quota.Window)
		return time.Duration(period.End-period.Start) * time.Microsecond
	}
	return d.Quota.Window
}
