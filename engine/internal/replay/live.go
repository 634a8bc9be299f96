package replay

import (
	"cmp"
	"time"

	"github.com/caddyguard/caddy-guard/engine/api"
	"github.com/caddyguard/caddy-guard/engine/internal/calendar"
	"github.com/caddyguard/caddy-guard/engine/internal/key"
	"github.com/caddyguard/caddy-guard/engine/internal/limit"
	"github.com/caddyguard/caddy-guard/engine/internal/recent"
	"github.com/caddyguard/caddy-guard/engine/internal/setting"
	"github.com/caddyguard/caddy-guard/engine/internal/waiting"
)

const defaultSpan = setting.Duration(15 * time.Minute)

// Check finds the mistakes that show without the policy.
func Check(request api.ReplayRequest) error {
	switch {
	case request.Policy == "":
		return setting.Problem("policy", "it is missing: name a rate_limit or an abuse_defense")
	case request.Mode != "":
		return setting.Problem("mode", "a draft is always replayed as if enforced: remove it")
	case request.Last < 0:
		return setting.Problem("last", "it must be a positive duration, such as 15m")
	}
	return nil
}

// Draft is a policy with other settings and empty buckets.
type Draft struct {
	// Settings are in full.
	Settings api.Settings
	// Window is that of the rate, or zero for a token bucket.
	Window time.Duration
	// LargestCost is the most that any gate charges, which a suggested limit must admit.
	LargestCost int64
	// Prefixes are those of the policy's key.
	Prefixes key.Prefixes
	// Counts is nil unless only some statuses count.
	Counts func(status int) bool
	// Wait is nil unless requests may wait.
	Wait *waiting.Rule
	// Current is the request that Judge is to judge.
	Current *Recorded
	Judge   func() Judgement
}

// Judgement is what a [Draft] made of one request.
type Judgement struct {
	// Refusal is the reason, or empty for a request that is served.
	Refusal string
	// Challenged is set if a pass would lift the refusal.
	Challenged bool
	// LacksSlot is set if the refusal is for concurrency.
	LacksSlot bool
	// Cost is what the request weighs against the draft's rate; zero if it is not put to that.
	Cost int64
	// Crawler is who a refused client claimed to be, if that was kept.
	Crawler *api.Crawler
	// Hold is what the request keeps until it is answered and has ended.
	Hold Hold
	// Price replaces the estimate of a request whose answer reported a cost.
	Price func(cost, now int64)
}

// Hold is the engine's, on which every method is safe.
type Hold interface {
	Settle(status int, now int64)
	SettleAbandoned(status int, now int64)
	Release()
}

// RunLive puts the requests of a log to a draft, oldest first.
func RunLive(request api.ReplayRequest, log *recent.Log, draft Draft, now int64) api.LiveReplay {
	last := int64(cmp.Or(request.Last, defaultSpan))
	from := now - last
	snapshot := log.Snapshot()
	defer snapshot.Close()
	run := liveRun{Draft: draft, policy: request.Policy, places: map[limit.Key]int{}, inFlight: map[uint32]inFlight{}}
	if draft.Wait != nil {
		run.runWaiting(snapshot.Since(from), now)
	} else {
		for entry := range snapshot.Since(from) {
			if entry.Step != recent.Arrived {
				run.follow(entry)
			} else if run.see(entry) {
				run.conclude(entry, run.judge(entry))
			}
		}
	}

	answer := api.LiveReplay{
		Policy: request.Policy, Draft: draft.Settings, Clients: len(run.places), LastSeconds: roundedSeconds(last),
		ReplaySummary:  run.tally.summary(draft.Prefixes, func(client limit.Key) uint64 { return run.senderOf(client).requests }),
		CoveredSeconds: roundedSeconds(max(now-max(from, snapshot.Began, snapshot.DroppedUntil), 0)),
		Truncated:      snapshot.DroppedUntil != 0 && snapshot.DroppedUntil >= from,
	}
	answer.Draft.Mode = ""
	run.suggest(&answer)
	run.note(&answer)
	return answer
}

type liveRun struct {
	Draft
	policy  string
	tally   tally
	limited arrivals
	// places says where each client is among the arrivals.
	places map[limit.Key]int
	// largestSeen is the largest cost of the arrivals.
	largestSeen int64
	anyLimited  bool
	inFlight    map[uint32]inFlight
	// These count the requests that call for a note.
	cutAgents, refusedBeside, unanswered uint64
}

type inFlight struct {
	Judgement
	client limit.Key
	at     int64
}

func keyOrAddress(entry *recent.Entry) limit.Key {
	if entry.Keyed {
		return entry.Key
	}
	return clientOf(entry.Client, key.UsualPrefixes)
}

func (r *liveRun) senderOf(client limit.Key) *sender {
	// A request is mostly counted right after it was seen.
	place := len(r.limited) - 1
	if place >= 0 && r.limited[place].client == client {
		return &r.limited[place]
	}
	place, known := r.places[client]
	if !known {
		place = len(r.limited)
		r.places[client], r.limited = place, append(r.limited, sender{client: client})
	}
	return &r.limited[place]
}

// see counts a request, and reports whether the draft is to judge it.
func (r *liveRun) see(entry recent.Entry) bool {
	r.senderOf(keyOrAddress(&entry)).requests++
	r.tally.saw(entry.Time)
	if entry.RefusedBeside {
		r.refusedBeside++
	}
	return !entry.RefusedBeside
}

func (r *liveRun) judge(entry recent.Entry) Judgement {
	r.Current.Entry = entry
	return r.Judge()
}

func (r *liveRun) conclude(entry recent.Entry, judged Judgement) {
	r.Current.Entry = entry
	client := keyOrAddress(&entry)
	request := inFlight{judged, client, entry.Time}
	if request.Refusal != "" {
		r.tally.refuse(client, Refusal{entry.Client, r.policy, request.Refusal, r.Current, request.Challenged, key.Prefixes{}, request.Crawler})
	} else if entry.UserAgentCut {
		r.cutAgents++
	}
	if r.Counts == nil || !entry.Followed {
		r.count(request)
	}
	if entry.Followed {
		r.inFlight[entry.Serial] = request
		return
	}
	if r.Counts != nil && entry.Keyed && request.Refusal == "" {
		r.unanswered++
	}
	request.Hold.Release()
}

func (r *liveRun) count(request inFlight) {
	if request.Cost > 0 {
		from := r.senderOf(request.client)
		from.times, r.largestSeen, r.anyLimited = append(from.times, request.at), max(r.largestSeen, request.Cost), true
	}
}

func (r *liveRun) follow(entry recent.Entry) {
	request, known := r.inFlight[entry.Serial]
	switch {
	case !known: // it arrived before the span
		return
	case entry.Step == recent.Ended:
		request.Hold.Release()
		delete(r.inFlight, entry.Serial)
		return
	case entry.Step == recent.Priced:
		request.Price(entry.Cost, entry.Time)
		r.largestSeen = max(r.largestSeen, entry.Cost)
		return
	case entry.Step == recent.Abandoned:
		request.Hold.SettleAbandoned(entry.Status, entry.Time)
	default:
		request.Hold.Settle(entry.Status, entry.Time)
	}
	if r.Counts != nil && r.Counts(entry.Status) {
		r.count(request)
	}
}

func (r *liveRun) suggest(answer *api.LiveReplay) {
	if !r.anyLimited {
		return
	}
	answer.Peak = r.limited.peak(r.Prefixes)
	if r.Window == 0 {
		answer.Suggested = r.limited.suggestBucket(answer.Peak)
	} else {
		answer.Suggested = r.limited.suggestWindow(r.Window)
	}
	answer.Suggested.Rate.Events = min(answer.Suggested.Rate.Events*r.largestSeen, limit.MaxEvents)
	answer.Suggested.Burst = min(answer.Suggested.Burst*r.largestSeen, limit.MaxEvents)
	if s := answer.Suggested; r.Window == 0 {
		s.Burst = max(s.Burst, r.LargestCost)
	} else {
		s.Rate.Events = max(s.Rate.Events, r.LargestCost)
	}
	if r.Window > time.Minute && answer.SpanSeconds < r.Window.Seconds() {
		window := setting.Duration(r.Window).String()
		if calendar.IsNamed(r.Window) {
			window = "a " + setting.Per(answer.Suggested.Rate)
		}
		answer.Notes = append(answer.Notes, "The requests span less than the window of "+window+
			", so enforcing may refuse more, and the suggested rate may be too low.")
	} else if answer.SpanSeconds < time.Minute.Seconds() {
		answer.Notes = append(answer.Notes, "The requests span less than a minute, so the suggested rate may be too low.")
	}
}

func (r *liveRun) note(answer *api.LiveReplay) {
	if r.cutAgents > 0 && len(r.Settings.DenyUserAgent) > 0 {
		note(&answer.ReplaySummary, "Some user agents were too long to keep whole, so deny_user_agent saw only their start (requests: %d).", r.cutAgents)
	}
	if r.refusedBeside > 0 {
		note(&answer.ReplaySummary, "Another limiter of the same directive refused some requests, which spend nothing here and are not judged (requests: %d).", r.refusedBeside)
	}
	if r.unanswered > 0 {
		note(&answer.ReplaySummary, "Some requests that the draft lets through were refused at the time, so their status is not known (requests: %d).", r.unanswered)
	}
	if answer.Truncated {
		answer.Notes = append(answer.Notes, "Older requests are no longer in memory, so the span is shorter than was asked for. "+
			"A larger recent_requests, or an access log, reaches further back.")
	}
}
