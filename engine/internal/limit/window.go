package limit

// The sliding window. In an entry, start is when the current window began,
// count is that window's events and extra is the previous window's.

// windowAdvance moves the entry to now, adopts the window and returns the
// estimate, rounded up. For whole costs and limits that loses nothing.
func (e *entry) windowAdvance(now, window int64) (used int64) {
	old := e.window()
	if e.windowEmpty(now) {
		e.start, e.count, e.extra = now, 0, 0
		e.setWindow(window)
		return 0
	}
	if now-e.start >= old {
		e.start, e.count, e.extra = e.start+old, 0, e.count
	}
	elapsed := max(now-e.start, 0)
	if window != old {
		// The same fraction of the new window has passed, so the estimate
		// carries over and decays at the new pace.
		elapsed = mulDivDown(elapsed, window, old)
		e.start = now - elapsed
		e.setWindow(window)
	}
	if e.extra == 0 {
		return int64(e.count)
	}
	return int64(e.count) + mulDivUp(int64(e.extra), window-elapsed, window)
}

// windowEmpty reports whether nothing counted still weighs at now.
func (e *entry) windowEmpty(now int64) bool {
	if e.count > 0 {
		return now-e.start >= 2*e.window()
	}
	return e.extra == 0 || now-e.start >= e.window()
}

// windowFallsTo returns when the estimate, now above target, first reaches it.
func (e *entry) windowFallsTo(target int64) int64 {
	window, count := e.window(), int64(e.count)
	if count <= target {
		return e.start + window - mulDivDown(target-count, window, int64(e.extra))
	}
	return e.start + 2*window - mulDivDown(target, window, count)
}

// windowSpend adds cost and returns how much of it was added.
func (e *entry) windowSpend(cost int64) int64 {
	cost = min(cost, MaxEvents-int64(e.count))
	e.count += uint32(cost)
	return cost
}

// windowRefund takes cost out of the window that the time at falls in.
func (e *entry) windowRefund(at, cost int64) {
	switch {
	case at >= e.start:
		e.count -= min(e.count, uint32(cost))
	case at >= e.start-e.window():
		e.extra -= min(e.extra, uint32(cost))
	}
}
