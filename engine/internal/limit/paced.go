package limit

// The paced window admits an event if a fixed window and a token bucket of the
// same limit both would. Whatever an exact log admits, each of those admits too,
// so no key within its limit is refused. The window holds a key to its limit,
// and the bucket keeps a burst at the window's end from being repeated at once.
//
// In an entry, start is when the window began and count is its events. The
// bucket has been refilling since start, and count+extra tokens were taken:
//
//	used = count + max(0, extra - refilled)
//
// At first extra is what the previous window left to be refilled. Refill that
// finds the bucket full is lost, which is booked by raising extra and setting
// the flag late. That never exceeds refilled, so it weighs only on the next window.
// Without that flag the fields mean nearly what they do in the sliding window,
// so it can go on from what that has stored.

// pacedAdvance moves the entry to now, adopts the rate and returns what is in use.
func (e *entry) pacedAdvance(now, events, window int64) (used int64) {
	old := e.window()
	if e.windowEmpty(now) {
		e.pacedRestart(now, window)
		return 0
	}
	if now-e.start >= old {
		e.start, e.count, e.extra = e.start+old, 0, uint32(max(e.pacedTaken(events)-events, 0))
		e.clear(late)
	}
	elapsed := max(now-e.start, 0)
	if window != old {
		elapsed = mulDivDown(elapsed, window, old)
		e.start = now - elapsed
		e.setWindow(window)
	}
	used = int64(e.count)
	if !productAtLeast(elapsed, events, int64(e.extra), window) {
		used += e.pacedTrim(mulDivDown(elapsed, events, window), events)
	}
	if used == 0 {
		e.pacedRestart(now, window)
	}
	return used
}

func (e *entry) pacedRestart(now, window int64) {
	e.start, e.count, e.extra = now, 0, 0
	e.clear(late)
	e.setWindow(window)
}

// pacedTaken returns the tokens taken since start, under a limit that may have fallen.
func (e *entry) pacedTaken(events int64) int64 {
	return min(int64(e.extra), events) + min(int64(e.count), events)
}

// pacedTrim lets the bucket lack no more than all of its tokens, so that no wait
// exceeds the window. It returns what the previous window still weighs.
func (e *entry) pacedTrim(refilled, events int64) int64 {
	most := refilled
	if !e.has(late) {
		most = min(refilled+max(events-int64(e.count), 0), events)
	}
	e.extra = uint32(min(int64(e.extra), most))
	return max(int64(e.extra)-refilled, 0)
}

// pacedFallsTo returns when what is in use, now above target, first reaches it.
func (e *entry) pacedFallsTo(target, events int64) int64 {
	tokens, window := e.pacedTaken(events)-target, e.window()
	if int64(e.count) > target && tokens <= events {
		return e.start + window
	}
	return e.start + mulDivUp(tokens, window, events)
}

// pacedSpend adds cost and returns what is then in use.
func (e *entry) pacedSpend(now, cost, used, events int64) int64 {
	elapsed, window := max(now-e.start, 0), e.window()
	if !productAtLeast(int64(e.count)+int64(e.extra), window, elapsed, events) {
		// Rounding up is safe, as the window's first event leaves no earlier than its end.
		e.extra = uint32(mulDivUp(elapsed, events, window)) - e.count
		// A store has no room for the flag beside a ban.
		if !e.has(banned) {
			e.set(late)
		}
	}
	if used += e.windowSpend(cost); used > events {
		used = int64(e.count) + e.pacedTrim(mulDivDown(elapsed, events, window), events)
	}
	return used
}

// pacedRefund takes cost out of the window that the time at falls in.
func (e *entry) pacedRefund(at, cost int64) {
	if at >= e.start || !e.has(late) {
		e.windowRefund(at, cost)
	}
}
