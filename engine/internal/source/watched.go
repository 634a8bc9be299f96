package source

import (
	"errors"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"sync/atomic"
	"time"
)

const (
	// maxSettle caps how long a changed file must stay still before it is loaded.
	maxSettle = 5 * time.Second
	// timeGranularity is the coarsest file time in use (FAT). A write this
	// soon after another may not show in stat, so content is compared instead.
	timeGranularity = 2 * time.Second
	// restlessChecks is after how many checks a file that changes between
	// every two of them is reported.
	restlessChecks = 6
	// ageCheck is how often a file that is never reloaded is tested for age.
	ageCheck     = time.Second
	openAttempts = 3
)

// watched is one path, and its state as the watcher last saw it.
type watched struct {
	path     string
	log      *slog.Logger
	counters *Counters
	watch    Watch
	views    []keyedView
	due      time.Time
	download *download // nil for a file

	seen       version   // zero while the file cannot be read
	unreadable string    // why it cannot
	seenAt     time.Time // when it was first seen so
	trustStat  bool      // an unchanged stat now means unchanged content
	pending    bool      // seen is neither loaded nor refused yet
	changes    int       // checks in a row that found a new version

	toCount     *atomic.Uint64 // the result of this poll, if it has one
	lastError   string
	warnedStale bool
}

type viewKey struct {
	format  string
	reloads bool
}

type keyedView struct {
	viewKey
	view
}

func (w *watched) view(key viewKey) view {
	for _, v := range w.views {
		if v.viewKey == key {
			return v.view
		}
	}
	return nil
}

// readInto gives v the file as it is now.
func (w *watched) readInto(v view, now time.Time) error {
	c, err := read(w.path, v.maxBytes())
	for attempt := 1; errors.Is(err, errChanging) && attempt < openAttempts; attempt++ {
		c, err = read(w.path, v.maxBytes())
	}
	if err != nil {
		w.unreadable = err.Error()
		return err
	}
	if len(w.views) == 0 {
		w.seen, w.seenAt = c.version, now
		w.trustStat = now.Sub(changeTime(c.stat)) > timeGranularity
	}
	_, err = v.take(c, true)
	return err
}

func (w *watched) addView(key viewKey, v view) {
	var said []string
	for _, other := range w.views {
		info, _ := other.describe()
		said = append(said, info.Warnings...)
	}
	w.warnAbout(v, said)
	w.views = append(w.views, keyedView{key, v})
}

// warnAbout logs the warnings of v that are not in said, and adds them to it.
func (w *watched) warnAbout(v view, said []string) []string {
	info, _ := v.describe()
	for _, warning := range info.Warnings {
		if w.download != nil {
			warning = w.download.request.Hide(warning)
		}
		if !slices.Contains(said, warning) {
			w.log.Warn(warning)
			said = append(said, warning)
		}
	}
	return said
}

func (w *watched) settleTime() time.Duration { return min(w.watch.Interval/2, maxSettle) }

// schedule spaces checks so that noticing and settling take one interval together.
func (w *watched) schedule(epoch, now time.Time) {
	period := w.watch.Interval - w.settleTime()
	switch {
	case w.pending:
		w.due = now.Add(w.settleTime())
		return
	case period == 0:
		period = ageCheck
	}
	w.due = now.Add(period - now.Sub(epoch)%period)
}

func (w *watched) maxBytes() (limit int64) {
	for _, v := range w.views {
		limit = max(limit, v.maxBytes())
	}
	return limit
}

// check looks at the file once, and returns the views whose content it replaced.
func (w *watched) check(now time.Time) []view {
	current, err := w.observe()
	same, unreadable := current.same(w.seen), ""
	if err != nil {
		unreadable = err.Error()
		same = unreadable == w.unreadable && !errors.Is(err, errChanging)
	}
	w.unreadable = unreadable
	if !same {
		w.seen, w.seenAt, w.pending, w.trustStat = current, now, true, false
		if w.changes++; w.changes == restlessChecks {
			w.fail(fmt.Errorf("%s keeps changing, and is loaded only once it stays the same for %s; write it less often, or shorten reload_interval", w.path, w.settleTime()))
		}
		return nil
	}
	w.changes = 0
	w.trustStat = now.Sub(w.seenAt) >= timeGranularity
	switch {
	case !w.pending:
		return nil
	case err != nil:
		w.pending = false
		w.fail(err)
		return nil
	}
	return w.reload(now)
}

func (w *watched) observe() (version, error) {
	if w.trustStat {
		if stat, err := os.Stat(w.path); err == nil && sameStat(stat, w.seen.stat) {
			return w.seen, nil
		}
	}
	return fingerprint(w.path, w.maxBytes())
}

func (w *watched) reload(now time.Time) (changed []view) {
	w.pending = false
	c, err := read(w.path, w.maxBytes())
	if err == nil && !c.same(w.seen) {
		err = fmt.Errorf("%s: %w", w.path, errChanging)
	}
	if err != nil {
		w.seen = version{} // so that the next check starts over
		w.fail(err)
		return nil
	}
	mayEmpty := now.Sub(w.seenAt) >= w.settleTime()+w.watch.Interval
	var failure error
	var said []string
	var lostAll bool
	for _, v := range w.views {
		if !v.reloads {
			continue
		}
		switch result, err := v.take(c, mayEmpty); {
		case err != nil:
			failure = err
		case result == heldBack:
			w.pending = true
		case result != unchanged:
			changed = append(changed, v.view)
			lostAll = lostAll || result == emptied
			said = w.warnAbout(v, said)
		}
	}
	if lostAll {
		w.log.Warn("file has stayed empty for a whole reload_interval; its entries no longer apply")
	}
	switch {
	case w.pending:
	case failure != nil:
		w.fail(failure)
	default:
		w.lastError = ""
		w.toCount = &w.counters.Successes
		if len(changed) > 0 {
			w.log.Info("file reloaded", "entries", w.report().Entries)
		}
	}
	return changed
}

// fail counts every bad replacement, and warns unless the last one was as bad.
func (w *watched) fail(err error) {
	w.toCount = &w.counters.Failures
	w.refuse(err)
}

func (w *watched) refuse(err error) {
	// A publisher's error pages may differ each time, so an outage warns once.
	known := err.Error() == w.lastError || w.download != nil && w.lastError != ""
	switch w.lastError = err.Error(); {
	case known:
	case w.download == nil:
		w.log.Warn("file not reloaded; the last good data keeps serving", "error", w.lastError)
	case w.report().Missing:
		w.log.Warn("source not fetched; its entries do not apply until it is", "error", w.lastError)
	default:
		w.log.Warn("source not fetched; the last good data keeps serving", "error", w.lastError)
	}
}

// report describes the oldest data that any view serves.
func (w *watched) report() report {
	r := report{Status{Path: w.path, LastError: w.lastError, Counters: w.counters}, w.watch.MaxAge}
	for i, v := range w.views {
		if info, timestamp := v.describe(); i == 0 || timestamp.Before(r.Timestamp) {
			r.Entries, r.Timestamp = info.Entries, timestamp
		}
		r.Missing = r.Missing || v.Missing()
	}
	if d := w.download; d != nil {
		r.Remote, r.NextFetch, r.Held = true, d.state.Due(d.refresh), d.state.Held.Explain()
		if r.Timestamp.IsZero() {
			r.Timestamp = d.state.Confirmed
		}
	}
	return r
}
