package engine

import (
	"context"
	"fmt"
	"time"

	"github.com/caddyguard/caddy-guard/engine/internal/calendar"
	"github.com/caddyguard/caddy-guard/engine/internal/limit"
	"github.com/caddyguard/caddy-guard/engine/internal/persist"
	"github.com/caddyguard/caddy-guard/engine/internal/setting"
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

// savedTable is a table of a limiter that persists, and where this config keeps it.
type savedTable struct {
	*persist.Table
	folder string
	at     persist.Place
}

// openSaved has the tables of a limiter that persists kept in the host's storage.
func (l *limiter) openSaved(e *Engine) {
	if !l.config.persists() || l.config.Store != "" || e.host.CountStorage == nil {
		return
	}
	for _, core := range l.cores() {
		keeper := acquireZero[persist.Keeper](e, "keeper", core.BucketSpace)
		keep := func() (*persist.Table, error) { return keeper.Keep(core.Buckets), nil }
		table, _ := acquire(e, "saved", fmt.Sprint(core.BucketSpace, " ", core.Buckets.MaxKeys()), keep, (*persist.Table).Close) // keep cannot fail
		folder := persist.FolderOf(core.BucketSpace)
		l.saved = append(l.saved, savedTable{table, folder, persist.Place{Storage: e.host.CountStorage(folder), Log: l.policy.log}})
	}
}

func (l *limiter) restoreCounts() {
	for _, saved := range l.saved {
		saved.Restore(saved.at)
	}
}

// unsaved says why the limiter's counts would not survive a restart, or is empty.
func (l *limiter) unsaved() string {
	for _, saved := range l.saved {
		if problem := saved.Problem(); problem != "" {
			return problem
		}
	}
	return ""
}

func (e *Engine) saveCounts() {
	for _, p := range e.Policies() {
		if p.limiter != nil {
			for _, saved := range p.limiter.saved {
				saved.Save(saved.at)
			}
		}
	}
}

// keepCounts restores the counts that persist, and saves them until ctx ends.
func (e *Engine) keepCounts(ctx context.Context, policies []*Policy) {
	var folders []string
	for _, p := range policies {
		if l := p.limiter; l != nil && l.saved != nil {
			l.restoreCounts()
			for _, saved := range l.saved {
				folders = append(folders, saved.folder)
			}
		}
	}
	if e.host.CountStorage != nil {
		cleaner := acquireZero[persist.Cleaner](e, "counts cleaner", "")
		e.running.Go(func() { cleaner.Run(ctx, e.host.CountStorage, folders, e.host.Log) })
	}
	if folders == nil {
		return
	}
	e.running.Go(func() {
		for ctx.Err() == nil {
			select {
			case <-ctx.Done():
			case <-time.After(persist.Interval):
			}
			e.saveCounts()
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
