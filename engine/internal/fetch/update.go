package fetch

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"time"

	"github.com/caddyguard/caddy-guard/engine/internal/durable"
)

const (
	// Without data a retry comes sooner, since a policy is waiting for it.
	firstRetry, firstRetryWithoutData = time.Minute, 5 * time.Second
	lastRetryWithoutData              = 10 * time.Minute
	never                             = 100 * 365 * 24 * time.Hour
)

// Copy describes an answer that was accepted.
type Copy struct {
	Sum          string `json:"sha256,omitempty"` // "" if there is none
	ETag         string `json:"etag,omitempty"`
	LastModified string `json:"last_modified,omitempty"`
	EndsLine     bool   `json:"ends_line,omitempty"`
	Size         int64  `json:"size,omitempty"`
	// Confirmed is when the publisher last sent it, or said that it is current.
	Confirmed time.Time `json:"confirmed,omitzero"`
}

// Attempt describes the latest request.
type Attempt struct {
	Tried    time.Time `json:"tried,omitzero"`
	Failures int       `json:"failures,omitempty"` // in a row
	Error    string    `json:"error,omitempty"`
	// Spent says that a failed attempt was a download, which counts against a quota.
	Spent      bool      `json:"spent,omitempty"`
	RetryAfter time.Time `json:"retry_after,omitzero"`
	// Options is the checksum of [Job.Options], if a failed attempt had an answer.
	Options string `json:"options,omitempty"`
	// Held lasts through failures, until an answer is accepted.
	Held Hold `json:"held,omitzero"`
	// Jitter, from 0 to 1, stretches the wait for the next attempt by up to a tenth.
	Jitter float64 `json:"jitter,omitempty"`
}

// State is what is known of a request. Its zero value knows nothing.
type State struct {
	Copy
	Attempt
}

// Due is when to fetch next. With a refresh of 0, a copy is never renewed.
func (s State) Due(refresh time.Duration) time.Time {
	if refresh == 0 {
		refresh = never
	}
	after := func(start time.Time, wait time.Duration) time.Time {
		return start.Add(wait + time.Duration(float64(wait)*min(max(s.Jitter, 0), 1)/10))
	}
	var due time.Time
	first, last := firstRetryWithoutData, refresh
	switch {
	case s.Sum == "" && !s.Spent:
		last = min(refresh, lastRetryWithoutData)
	case s.Sum == "":
		// Each of these uses quota, so the wait grows fourfold.
		due = after(s.Tried, min(firstRetry<<min(2*max(s.Failures-1, 0), 20), refresh, longestWait))
		last = min(refresh, longestWait)
	case s.Spent:
		due = after(s.Tried, refresh)
	case s.Failures > 0:
		// A forced fetch that fails brings the next one no closer.
		due, first = s.Confirmed.Add(refresh), firstRetry
	default:
		due = after(s.Confirmed, refresh)
	}
	if s.Failures > 0 {
		due = latest(due, after(s.Tried, min(first<<min(s.Failures-1, 20), last)))
	}
	if ends := latest(s.Held.ends(), s.Tried.Add(shortestGap)); s.Held.Active() && s.Tried.Before(s.Held.ends()) && ends.Before(due) {
		due = ends
	}
	return latest(due, s.RetryAfter)
}

func latest(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}

// Job is one occasion to bring a request's data up to date.
type Job struct {
	Request
	Storage  *durable.Storage // may be nil
	Network  *Network         // nil: the system's
	MaxBytes int64
	Refresh  time.Duration
	// Accept puts an answer to use, or says why it cannot be used. It returns no [Doubt]
	// of an answer that is trusted: a stored copy, or one whose hold has ended.
	Accept func(body []byte, trusted bool) error
	// Overrule ends a hold at the operator's word.
	Overrule bool
	// Options names what decides whether Accept takes an answer.
	Options string
	// Patience, if set, makes the job brief: it waits no longer than is left for the publisher, or
	// for a node that is asking it. That runs down until end is called, so a stored copy uses none.
	Patience func() (left time.Duration, end func())

	storageErr error
}

func (j *Job) isBrief() bool { return j.Patience != nil }

func (j *Job) network() *Network {
	if j.Network == nil {
		return &systemNetwork
	}
	return j.Network
}

// StorageError is why the storage could not be read or written, if so.
func (j *Job) StorageError() error { return j.storageErr }

// Start gets the first data: the stored copy, however old, or else a download.
// It respects a Retry-After, and the waits of [Job.waitsAfter].
func (j *Job) Start(ctx context.Context, now time.Time) (State, error) {
	stored := j.loadState(ctx, now)
	state, found, err := j.adoptCopy(ctx, stored, now)
	switch {
	case found && err == nil:
		return state, nil
	case found && !errors.Is(err, ErrHarmful) && now.Before(state.Due(j.Refresh)):
		// The options are at fault, most likely, and another download would not help.
		return State{}, fmt.Errorf("%w (this is the stored copy, which is next renewed at %s)", j.failure(err), clockTime(state.Due(j.Refresh)))
	}
	state = State{Attempt: stored.Attempt}
	state.Held = Hold{}
	if now.Before(state.RetryAfter) {
		return state, fmt.Errorf("%s (it asked not to be tried before %s)", state.Error, clockTime(state.RetryAfter))
	}
	if j.waitsAfter(state, now) {
		if j.isBrief() {
			return state, state.err()
		}
		return state, fmt.Errorf("%s (to spare the publisher it is next asked at %s, or sooner with a shorter `refresh`)", state.Error, clockTime(state.Due(j.Refresh)))
	}
	return j.update(ctx, state, now, true, func(shared State) bool {
		return shared.Sum == "" && !now.Before(shared.RetryAfter) && !j.waitsAfter(shared, now)
	})
}

// waitsAfter keeps a restart loop from spending a quota. A load that needs the data asks
// at once if the publisher was not reached, or if the operator has changed the options.
func (j *Job) waitsAfter(s State, now time.Time) bool {
	return s.Error != "" && now.Before(s.Due(j.Refresh)) && (j.isBrief() && !s.Spent || s.Options == checksum([]byte(j.Options)))
}

func clockTime(t time.Time) string { return t.UTC().Format(time.RFC3339) }

// adoptCopy offers the stored copy to Accept. The state is the copy's, even if it is refused.
func (j *Job) adoptCopy(ctx context.Context, stored State, now time.Time) (state State, found bool, err error) {
	c, body, found := j.loadCopy(ctx)
	if !found {
		return State{}, false, nil
	}
	// They differ after a crash between the two writes.
	if state = stored; stored.Sum != c.Sum {
		state = State{Copy: c, Attempt: Attempt{Tried: c.Confirmed}}
	}
	if state.Confirmed.After(now.Add(clockSkew)) {
		state.Confirmed, state.Tried = now.Add(-j.Refresh), time.Time{}
	}
	return state, true, j.Accept(body, true)
}

// Renew fetches, unless another node has done so since state. With force it fetches even then.
func (j *Job) Renew(ctx context.Context, state State, now time.Time, force bool) (State, error) {
	return j.update(ctx, state, now, false, func(shared State) bool { return force || !now.Before(shared.Due(j.Refresh)) })
}

// Follow takes over an answer that another node has accepted since state. It asks only the storage.
func (j *Job) Follow(ctx context.Context, state State, now time.Time) (State, error) {
	stored := j.loadState(ctx, now)
	if !stored.Confirmed.After(state.Confirmed) || !stored.Tried.After(state.Tried) {
		return state, nil
	}
	state = j.catchUp(ctx, state, stored, now)
	return state, state.err()
}

// update takes over what others have stored since state, and then fetches if that is still needed.
func (j *Job) update(ctx context.Context, state State, now time.Time, starting bool, needed func(shared State) bool) (State, error) {
	patience := lockPatience
	if j.isBrief() {
		var end func()
		patience, end = j.Patience()
		defer end()
	}
	if patience <= 0 {
		return state, j.failure(errors.New("the load has waited long enough for other sources, so this one is fetched after it"))
	}
	started := time.Now()
	unlock, err := j.lock(ctx, patience)
	if err != nil {
		return state, j.failure(err)
	}
	defer unlock()
	now = now.Add(time.Since(started))
	stored := j.loadState(ctx, now)
	if stored.Tried.After(state.Tried) || stored.Tried.Equal(state.Tried) && stored.Confirmed.After(state.Confirmed) {
		if state = j.catchUp(ctx, state, stored, now); !needed(state) {
			return state, state.err()
		}
	}

	// Written first, so that a process that dies of the download does not repeat it at once.
	attempt := Attempt{Tried: now.Round(0), Failures: state.Failures + 1, Error: state.Error, Held: state.Held, Jitter: rand.Float64()}
	// A start heeds only an attempt that has an error, so it spares the storage this write without one.
	if !starting || attempt.Error != "" {
		j.storeState(ctx, State{stored.Copy, attempt})
	}
	have := state.Copy
	if j.sharesState() && stored.Sum != have.Sum { // the storage needs the whole answer
		have.ETag, have.LastModified = "", ""
	}
	a, err := j.getWithin(ctx, patience-time.Since(started), have, now)
	if ctx.Err() != nil && err != nil {
		return State{state.Copy, attempt}, ctx.Err()
	}
	c, hold := state.Copy, Hold{}
	if err == nil && a.status != http.StatusNotModified {
		c = Copy{Sum: checksum(a.body), ETag: a.etag, LastModified: a.lastModified, EndsLine: endsLine(a.body), Size: a.size}
		if c.Sum != state.Sum {
			hold, err = j.offer(a.body, state, attempt.Tried)
		}
	}
	if hold.Active() {
		attempt.Held, attempt.Error, attempt.Spent = hold, "", true
		j.storeState(ctx, State{stored.Copy, attempt})
		return State{state.Copy, attempt}, nil
	}
	if err != nil {
		attempt.Error, attempt.Spent, attempt.RetryAfter = j.failure(err).Error(), a.status == http.StatusOK, a.retryAfter
		if a.status != 0 {
			attempt.Options = checksum([]byte(j.Options))
		}
		j.storeState(ctx, State{stored.Copy, attempt})
		return State{state.Copy, attempt}, errors.New(attempt.Error)
	}
	c.Confirmed = attempt.Tried
	attempt = Attempt{Tried: attempt.Tried, Jitter: attempt.Jitter}
	isNew := c.Sum != state.Sum || j.sharesState() && c.Sum != stored.Sum
	if !isNew || j.storeCopy(ctx, c, a.body) {
		stored.Copy = c
	}
	j.storeState(ctx, State{stored.Copy, attempt})
	return State{c, attempt}, nil
}

// getWithin is [Job.get], which a brief job ends after the time that is left. The
// publisher then counts as not reached, so that the next attempt comes soon.
func (j *Job) getWithin(ctx context.Context, left time.Duration, have Copy, now time.Time) (answer, error) {
	if !j.isBrief() {
		return j.get(ctx, have, now)
	}
	ctx, cancel := context.WithTimeout(ctx, left)
	defer cancel()
	a, err := j.get(ctx, have, now)
	if err != nil && ctx.Err() != nil {
		return answer{}, errTooSlow
	}
	return a, err
}

func (s State) err() error {
	if s.Error == "" {
		return nil
	}
	return errors.New(s.Error)
}

// catchUp returns state with the newer attempt that another node stored, and with its copy.
func (j *Job) catchUp(ctx context.Context, state, stored State, now time.Time) State {
	switch {
	case stored.Sum == state.Sum:
		return stored
	case stored.Sum == "" || stored.Confirmed.Before(state.Confirmed):
		return State{state.Copy, stored.Attempt}
	}
	adopted, found, err := j.adoptCopy(ctx, stored, now)
	switch {
	case !found:
		return state
	case err != nil:
		stored.Error, stored.Failures, stored.Spent = j.failure(err).Error(), max(state.Failures, stored.Failures)+1, true
		return State{state.Copy, stored.Attempt}
	}
	return adopted
}
