package replay

import (
	"net/http"

	"github.com/caddyguard/caddy-guard/engine/internal/browser"
	"github.com/caddyguard/caddy-guard/engine/internal/clock"
	"github.com/caddyguard/caddy-guard/engine/internal/key"
	"github.com/caddyguard/caddy-guard/engine/internal/limit"
	"github.com/caddyguard/caddy-guard/engine/internal/recent"
	"github.com/caddyguard/caddy-guard/engine/internal/setting"
)

// The sizes of the ring that holds a process's recent requests.
const (
	DefaultRingSize setting.Size = 16 << 20
	SmallestRing    setting.Size = 64 << 10
	LargestRing     setting.Size = 1 << 30
)

// RecordWithTexts keeps a request with the texts that deny checks read.
func RecordWithTexts(log *recent.Log, entry recent.Entry, from key.Attributes) {
	// Reading these cannot fail.
	entry.UserAgent, _ = key.Read(from, key.UserAgent)
	entry.Host, _ = key.Read(from, key.Host)
	entry.Method, _ = key.Read(from, key.Method)
	entry.Path, _ = key.Read(from, key.Path)
	log.Add(&entry)
}

// Following is one request in the logs that keep its later steps too. The zero
// value follows nothing. It refers to no config.
type Following struct {
	requests []followed
	// awaits is set until the request's status is known, if any limiter counts by it.
	awaits bool
}

type followed struct {
	log    *recent.Log
	serial uint32
	// waited is taken off the times of its steps, so that a draft can have it wait another time.
	waited int64
}

// Add keeps a request whose end matters, and with byStatus also its answer.
func (f *Following) Add(log *recent.Log, entry *recent.Entry, byStatus bool, waited int64) {
	entry.Followed = true
	f.requests, f.awaits = append(f.requests, followed{log, log.Add(entry), waited}), f.awaits || byStatus
}

// AwaitsStatus reports whether [Following.Answered] has anything to do.
func (f *Following) AwaitsStatus() bool { return f.awaits }

// Answered keeps the status. Only the first call has an effect.
func (f *Following) Answered(now int64, status int, abandoned bool) {
	if step := recent.Answered; f.awaits {
		if abandoned {
			step = recent.Abandoned
		}
		f.awaits = false
		f.keep(recent.Entry{Time: now, Step: step, Status: status})
	}
}

// Priced keeps the cost that the answer reported to the limiter of one log.
func (f *Following) Priced(log *recent.Log, now, cost int64) {
	for _, request := range f.requests {
		if request.log == log {
			log.Add(&recent.Entry{Time: now - request.waited, Step: recent.Priced, Serial: request.serial, Cost: cost})
		}
	}
}

// Ended keeps the end. Only the first call has an effect.
func (f *Following) Ended() {
	if f.requests != nil {
		f.keep(recent.Entry{Time: clock.Now(), Step: recent.Ended})
		f.requests = nil
	}
}

func (f *Following) keep(step recent.Entry) {
	for _, request := range f.requests {
		own := step
		own.Serial, own.Time = request.serial, step.Time-request.waited
		request.log.Add(&own)
	}
}

// Recorded answers for a request out of a log.
type Recorded struct{ recent.Entry }

// Attribute implements [key.Attributes]. The headers that only decide a yes or
// a no are made up again from that answer.
func (r *Recorded) Attribute(attribute *key.Attribute) (string, error) {
	switch {
	case attribute == key.UserAgent:
		return r.UserAgent, nil
	case attribute == key.Host:
		return r.Host, nil
	case attribute.Kind == key.AttributeMethod && r.Navigation:
		return http.MethodGet, nil
	case attribute == key.Method:
		return r.Method, nil
	case attribute == key.Path:
		return r.Path, nil
	case attribute.Name == "Sec-Fetch-Mode" && r.Navigation:
		return "navigate", nil
	case attribute.Name == "Accept" && r.Navigation:
		return "text/html", nil
	}
	return "", nil
}

// RecordedSigns implements [browser.Recorded].
func (r *Recorded) RecordedSigns() browser.Signs { return r.Signs }

// Bucket is the request's key, as [key.Spec.Of] gave it.
func (r *Recorded) Bucket() (limit.Key, error) {
	if !r.Keyed {
		return limit.Key{}, key.ErrNoValue
	}
	return r.Key, nil
}

// DistinctValue is [Recorded.Bucket] for the option `distinct`.
func (r *Recorded) DistinctValue() (limit.Key, error) { return r.Value, nil }
