package shedding

import (
	"fmt"
	"time"

	"github.com/caddyguard/caddy-guard/engine/api"
	"github.com/caddyguard/caddy-guard/engine/internal/clock"
	"github.com/caddyguard/caddy-guard/engine/internal/control"
	"github.com/caddyguard/caddy-guard/engine/internal/key"
	"github.com/caddyguard/caddy-guard/engine/internal/notify"
	"github.com/caddyguard/caddy-guard/engine/internal/setting"
	"github.com/caddyguard/caddy-guard/engine/internal/shed"
	"github.com/caddyguard/caddy-guard/engine/internal/verdict"
)

// mostTakers is how many networks or customers a status lists.
const mostTakers = 10

// Upkeep logs the beginnings and ends of shedding, and tells the webhooks of them.
func (p *Policy) Upkeep(now int64, mode api.Mode) {
	defer p.contain()
	for _, change := range p.Shedder.Tick(now) {
		news := notify.Shedding{Policy: p.Author.Name(), Mode: mode, Began: change.Began, Capacity: change.Capacity}
		if change.Began {
			p.Author.Log.Warn("the upstream is overloaded, and load shedding has begun",
				"condition", string(api.ConditionShedding), "mode", string(mode), "capacity", change.Capacity)
		} else {
			news.Seconds, news.Refused = setting.WholeSeconds(time.Duration(change.Lasted)), change.Refused
			p.Author.Log.Info("the upstream keeps up again, and load shedding has ended",
				"mode", string(mode), "capacity", change.Capacity, "seconds", news.Seconds, "refused", news.Refused)
		}
		for _, webhook := range p.Webhooks {
			webhook.TellShedding(news)
		}
	}
}

// Level is a policy's load, for the metrics.
type Level struct {
	Policy string
	api.Load
}

// Level is cheap, and has no takers.
func (p *Policy) Level() Level {
	status := p.Shedder.Status()
	load := api.Load{
		Shedding: status.SheddingSince != 0, Capacity: status.Capacity, InFlight: status.InFlight, Waiting: status.Waiting,
		Shares: api.LoadShares{Regular: status.Trusted, Returning: status.Returning, New: status.Newcomers},
	}
	if load.Shedding {
		load.Since = clock.Wall(status.SheddingSince)
	}
	return Level{p.Author.Name(), load}
}

// Load is the level, and who takes the upstream's time.
func (p *Policy) Load() *api.Load {
	load := p.Level().Load
	for _, taker := range p.Shedder.Takers(mostTakers) {
		prefixes := p.Keys.Prefixes
		if taker.Bits != 0 {
			prefixes = key.Prefixes{V4: taker.Bits, V6: taker.Bits}
		}
		load.Takers = append(load.Takers, api.Taker{
			Policy: p.Author.Name(), Client: prefixes.Show(taker.Key), Share: taker.Share, InFlight: taker.InFlight, Waiting: taker.Waiting,
		})
	}
	return &load
}

// Explain says how a client's next request would fare, into d and v, and changes nothing.
func (p *Policy) Explain(q control.Question, mode api.Mode, d *verdict.Decision, v *api.Verdict) {
	answers := q.Answers(&p.Keys)
	ev := &verdict.Event{Client: q.Address, Peer: q.Peer, Time: clock.Now(), Attributes: answers}
	client, exempt := p.clientOf(ev)
	if len(q.Hashed) > 0 && !exempt && !key.IsAddress(p.Keys.Parts[0][0]) {
		client, exempt = q.Hashed[0], p.Overrides().ExemptsKey(q.Hashed[0])
	}
	d.Bucket, d.Keyed = client, !exempt || key.IsHashed(client)
	if exempt {
		d.Result = verdict.Exempt
		return
	}
	hasPass := p.hasPass(ev, mode, true)
	status, standing := p.Shedder.Status(), p.Shedder.Standing(client, hasPass, ev.Time)
	if status.SheddingSince == 0 {
		v.Rule = fmt.Sprintf("the upstream keeps up, with %d in flight", status.InFlight)
		if standing.Trusted {
			v.Note = "under overload this client would come first"
		}
		return
	}
	v.Rule = fmt.Sprintf("shedding at a capacity of %d, with %d in flight and %d waiting", status.Capacity, status.InFlight, status.Waiting)
	v.Note = p.describe(standing, key.IsHashed(client))
	if standing.MustWait && standing.Heavy {
		p.object(client, hasPass, ev, mode, d)
		d.Wait = 0 // nobody knows when the overload ends
	}
}

func (p *Policy) describe(standing shed.Standing, isCustomer bool) string {
	who := "its network"
	if isCustomer {
		who = "this key"
	}
	note := fmt.Sprintf("%s has %.0f%% of the upstream's time", who, 100*standing.NetworkShare)
	switch {
	case standing.Trusted:
		return note + "; it comes first, as a regular or the holder of a pass"
	case standing.Flooded:
		note += "; it came first until it flooded"
	}
	if standing.MustWait {
		note += "; it would wait behind those who have used less, and be refused after " + setting.Duration(p.Wait).String()
	}
	return note
}
