package crowdsec

import (
	"context"
	"fmt"
	"log/slog"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/caddyguard/caddy-guard/engine/api"
	"github.com/caddyguard/caddy-guard/engine/internal/clock"
)

const (
	askEvery = 10 * time.Second
	// copyEvery is how often a whole copy makes up for the changes that the stream never
	// shows: those that another node with the key took, and those of a deleted alert.
	copyEvery = time.Minute
	// restFactor stretches that for a slow API, which would otherwise do little else.
	restFactor = 10
	// A whole copy of a large list takes the API a while.
	changesPatience, copyPatience = 10 * time.Second, time.Minute
	// maxKindsIgnored bounds the causes for which status counts ignored decisions apart.
	maxKindsIgnored = 16
)

// Feed holds the decisions of one local API. It is safe for concurrent use.
type Feed struct {
	current atomic.Pointer[index]

	stream  *url.URL
	log     *slog.Logger
	ctx     context.Context
	stop    context.CancelFunc
	started sync.Once
	// keys passes the running config's key to the goroutine that asks.
	keys chan string

	// held, copyAt and overfull belong to that goroutine. copyAt is when the next whole copy is due.
	held     *set
	copyAt   int64
	overfull bool

	mu sync.Mutex
	// updated is when the last answer came, and problem why it did not serve or no later one came.
	updated time.Time
	problem string
	up      bool
}

// NewFeed takes what [ParseURL] gave. It does not connect.
func NewFeed(stream *url.URL, log *slog.Logger) *Feed {
	f := &Feed{stream: stream, log: log, keys: make(chan string, 1), held: newSet()}
	f.ctx, f.stop = context.WithCancel(context.Background())
	f.current.Store(new(index))
	return f
}

// Follow has the feed ask now, and from then on with this key. It never waits for an answer.
func (f *Feed) Follow(key string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	select {
	case <-f.keys:
	default:
	}
	f.keys <- strings.TrimSpace(key)
	f.started.Do(func() { go f.run() })
}

// Close ends the asking. The decisions run to their ends.
func (f *Feed) Close() { f.stop() }

func (f *Feed) run() {
	var key string
	var due <-chan time.Time
	// CrowdSec often starts a moment after Caddy, so the first tries come sooner.
	retry := time.Second
	for {
		select {
		case <-f.ctx.Done():
			return
		case <-due:
		case next := <-f.keys:
			if next != key {
				key, f.copyAt = next, 0
			}
		}
		err := f.ask(key, clock.Now)
		if f.ctx.Err() != nil {
			return
		}
		if f.note(err); err != nil {
			due, retry = time.After(retry), min(2*retry, askEvery)
		} else {
			due, retry = time.After(askEvery), time.Second
		}
	}
}

// ask brings the decisions up to date, as far as it can.
func (f *Feed) ask(key string, now func() int64) error {
	began := now()
	whole := began >= f.copyAt
	err := f.read(key, whole, now)
	if err != nil {
		f.copyAt = 0 // the API may count the changes as delivered
	} else if whole {
		f.copyAt = began + max(int64(copyEvery), restFactor*(now()-began))
	}
	if f.held.expire(now()); f.held.changed {
		f.current.Store(f.held.compile())
	}
	return err
}

func (f *Feed) read(key string, whole bool, now func() int64) error {
	into, patience := f.held, changesPatience
	if whole {
		into, patience = newSet(), copyPatience
	}
	ctx, cancel := context.WithTimeout(f.ctx, patience)
	defer cancel()
	body, err := request(ctx, *f.stream, key, whole)
	if err != nil {
		return err
	}
	defer body.Close()
	// The two lists come in either order, and a decision that is in both has been deleted.
	answered, overfull, deleted := now(), false, map[int64]bool{}
	err = decode(body, func(w *wireDecision, isDeleted bool) {
		if !isDeleted {
			overfull = !into.add(answered, w, f.held) || overfull
		} else if _, held := into.byID[w.ID]; held || !whole && len(deleted) < maxDecisions {
			deleted[w.ID] = true
		}
	})
	if ctx.Err() != nil {
		return fmt.Errorf("its answer takes more than %s", patience)
	}
	if err != nil {
		return err
	}
	for id := range deleted {
		into.remove(id)
	}
	into.changed = into.changed || f.held.changed || len(into.byID) != len(f.held.byID)
	f.held, f.overfull = into, overfull || f.overfull && !whole
	return nil
}

// note logs a problem when it begins and when it ends. Its cause may vary meanwhile.
func (f *Feed) note(err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	earlier, first := f.problem, f.updated.IsZero()
	if f.problem, f.up = "", err == nil; f.up {
		f.updated = time.Now()
	}
	switch {
	case err != nil && first:
		f.problem = fmt.Sprintf("CrowdSec at %s is down, so none of its decisions holds yet: %v", f.stream.Host, err)
	case err != nil:
		f.problem = fmt.Sprintf("CrowdSec at %s is down, so its decisions run to their ends and no new one arrives: %v", f.stream.Host, err)
	case f.overfull:
		f.problem = fmt.Sprintf("CrowdSec at %s has more than %d decisions, and the rest do not hold: subscribe to fewer lists", f.stream.Host, maxDecisions)
	}
	if earlier == "" && f.problem != "" {
		f.log.Warn("crowdsec has a problem", "problem", f.problem)
	} else if f.problem == "" && (earlier != "" || first) {
		f.log.Info("crowdsec is up to date", "host", f.stream.Host, "decisions", len(f.held.byID))
	}
}

// Problem says why the decisions are not up to date, or is empty.
func (f *Feed) Problem() string {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.problem
}

// Status counts the decisions that run at a time.
func (f *Feed) Status(now int64) *api.CrowdSecStatus {
	f.mu.Lock()
	status := &api.CrowdSecStatus{Address: f.stream.Host, Up: f.up, Updated: f.updated.UTC()}
	f.mu.Unlock()
	x := f.current.Load()
	for _, d := range x.running(now) {
		switch d.remedy {
		case ban:
			status.Bans++
		case captcha:
			status.Captchas++
		case ignored:
			if status.Ignored == nil {
				status.Ignored = map[string]int{}
			}
			why := x.causes[d.cause].unheeded
			if status.Ignored[why] == 0 && len(status.Ignored) >= maxKindsIgnored {
				why = "other causes"
			}
			status.Ignored[why]++
		}
	}
	return status
}
