package engine

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/caddyguard/caddy-guard/engine/api"
	"github.com/caddyguard/caddy-guard/engine/internal/control"
	"github.com/caddyguard/caddy-guard/engine/internal/limiter"
	"github.com/caddyguard/caddy-guard/engine/internal/locator"
	"github.com/caddyguard/caddy-guard/engine/internal/setting"
	"github.com/caddyguard/caddy-guard/engine/internal/verdict"
)

// Inquiry puts one described request to the gates on its way, for a transport
// that knows the way. It spends and counts nothing, and is for one goroutine.
type Inquiry struct {
	engine   *Engine
	question control.Question
	verdicts []api.Verdict
	// spent is what each limiter would have charged so far, since two gates may name it.
	spent map[*Policy]int64
}

// Stop is a gate on a request's way.
type Stop struct {
	Gate *Gate
	// Attributes are the request's as it gets there. For one that is not known
	// they return an [UnrecordedError] that says how to give it.
	Attributes Attributes
	// AsMatcher is set if the gate chooses a route.
	AsMatcher bool
	// Unsure is why it is not known whether the request gets there.
	Unsure string
	// PeerUnknown is set if a proxy may be in between, and its address was not given.
	PeerUnknown bool
}

// Inquire checks a described request.
func (e *Engine) Inquire(r api.ExplainRequest) (*Inquiry, error) {
	q, err := control.QuestionOf(r)
	if err != nil {
		return nil, err
	}
	e.control.Advance(time.Now())
	q.Crawler = e.identify(q)
	return &Inquiry{engine: e, question: q, verdicts: []api.Verdict{}, spent: map[*Policy]int64{}}, nil
}

// Client is the address that is asked about.
func (i *Inquiry) Client() netip.Addr { return i.question.Address }

// BannedPeer is [Engine.Banned] for the connection of the described request.
func (i *Inquiry) BannedPeer() (peer netip.Addr, banned bool) {
	p, _ := i.engine.banOf(&Event{Peer: i.question.Peer, Time: Now()}, i.engine.operator, false)
	return i.question.Peer, p != nil
}

// Challenged reports whether a doubtful ban that holds everywhere, or a captcha of
// CrowdSec's, stops the described request before any route.
func (i *Inquiry) Challenged(request Attributes) bool {
	ev := &Event{Client: i.question.Address, Time: Now(), Attributes: request}
	p, d := i.engine.banOf(ev, i.engine.operator, true)
	if d.Reason != verdict.ReasonDoubtfulBan && (p != nil || !i.engine.bans.rules().captcha(ev, true, &d)) {
		return false
	}
	i.verdicts = append(i.verdicts, api.Verdict{
		Policy: d.Policy.Name(), Kind: d.Policy.Kind(), Mode: ModeEnforce, Attached: true, Refused: d.Refused,
		Result: d.Result.String(), Reason: d.Reason.String(), Rule: "a doubtful ban, which holds everywhere",
	})
	return d.Refused
}

// Ask is [Gate.Decide] for the described request.
func (i *Inquiry) Ask(at Stop) (decisions Decisions) {
	if at.Gate.Peeks() {
		return nil
	}
	g, q := at.Gate.current(), i.question
	if q.Request = at.Attributes; at.PeerUnknown {
		q.Peer = netip.Addr{}
	}
	banned := i.engine.control.InForce().Bans(q.Address)
	policies, spentBefore := g.policies, maps.Clone(i.spent)
	each, readings := g.group.EachKey(q.Address, at.Attributes)
	if each != nil {
		policies = nil
		for _, l := range each {
			policies = append(policies, g.policies[slices.Index(g.group.Limiters, l)])
		}
	}
	for index, p := range policies {
		if readings != nil {
			q.Request = readings[index]
		}
		if p.limiter != nil {
			q.Cost = p.limiter.Cost(g.group.Price)
		}
		q.Spent = spentBefore[p]
		v, d := p.explain(q)
		if v.Result == api.VerdictNotApplicable && !banned {
			continue
		}
		v = control.WithRefusedKey(controlled{p}, q, v)
		v.AsMatcher, v.Unsure, v.Refused = at.AsMatcher, at.Unsure, v.Refused && !at.AsMatcher
		if d.Quota.Window != 0 && d.Result != Passed && !d.Objected() && at.Unsure == "" {
			i.spent[p] = q.Spent + q.Cost
		}
		if banned {
			d = Decision{Policy: &p.Author, Result: Blocked, Reason: verdict.ReasonOperatorBan, Refused: true}
		}
		i.verdicts, decisions = append(i.verdicts, v), append(decisions, d)
		// Limiters are charged together, while lists judge in turn.
		if banned || d.Refused && g.kind != KindRateLimit {
			break
		}
	}
	return decisions
}

// Conclude completes an explanation in which the transport has filled in what it
// knows of the way.
func (i *Inquiry) Conclude(way api.Explanation) api.Explanation {
	way.Policies = i.verdicts
	return i.engine.control.Conclude(i.question, way)
}

// explain judges a question by the code that judges live traffic, and spends nothing.
func (p *Policy) explain(q control.Question) (api.Verdict, Decision) {
	current, origin := p.tuning.Load(), p.config.common().Origin
	v := api.Verdict{Policy: p.Name(), Kind: p.Kind(), Mode: current.Mode, Attached: p.isAttached(), File: origin.File, Line: origin.Line}
	d := Decision{Policy: &p.Author}
	if current.Mode == ModeOff {
		v.Result, v.Rule = api.VerdictOff, "mode off"
		return v, d
	}
	if p.rules.explain(q, current, &d, &v); v.Result != "" {
		return v, Decision{Policy: &p.Author}
	}
	describeDecision(&d, &v)
	switch vouchedBy := p.exempt.VouchedBy(limiter.EventOf(q.Answers(nil))); {
	case d.Result == verdict.Exempt && p.exempt.Covers(q.Address):
		v.Rule, v.File, v.Line = "exempt "+p.exemptingEntry(q.Address), origin.File, origin.Line
	case d.Result == verdict.Exempt && vouchedBy != "":
		v.Rule, v.File, v.Line = "exempt "+vouchedBy, origin.File, origin.Line
	case d.Result == verdict.Exempt && (d.Keyed || p.inForce().ExemptsAddress(q.Address)):
		v.Rule, v.File, v.Line = "exempt (override)", "", 0
	case p.Challenges():
		p.engine.challenges.Explain(&d, &v)
	}
	return v, d
}

func describeDecision(d *Decision, v *api.Verdict) {
	v.Result, v.Reason, v.Refused = d.Result.String(), d.Reason.String(), d.Refused
	v.Key, v.Location, v.WaitSeconds, v.Quota = d.Key(), placeOf(d.Location), setting.WholeSeconds(d.Wait), nil
	if d.Quota.Window != 0 {
		rate := Rate{Events: d.Quota.Limit, Window: d.Quota.Window}
		v.Quota = &api.QuotaLeft{Rate: rate.String(), Remaining: d.Quota.Remaining, ResetSeconds: setting.WholeSeconds(d.Quota.Reset)}
		if v.NeverPasses = d.Quota.Limit == 0 && d.Objected(); v.NeverPasses {
			v.WaitSeconds, v.Note = 0, cmp.Or(v.Note, "its rate is zero, so it refuses every request that gets to it")
		}
	}
}

// locate asks every locator, the default one first.
func (e *Engine) locate(q control.Question) *api.Place {
	all, locators := locator.Chain{Whole: true}, e.currentLocators()
	for _, name := range slices.Sorted(maps.Keys(locators)) {
		if name == defaultLocator {
			all.Locators = slices.Insert(all.Locators, 0, locators[name])
		} else {
			all.Locators = append(all.Locators, locators[name])
		}
	}
	return placeOf(all.Locate(limiter.EventOf(q.Answers(nil)), true))
}

func placeOf(l Location) *api.Place {
	if l == (Location{}) {
		return nil
	}
	return &api.Place{Country: l.Country(), Subdivision: l.Subdivision(), Continent: l.Continent(), ASN: l.ASN()}
}

func firstEntry(entries List, matches func(string) bool) string {
	if i := slices.IndexFunc(entries, matches); i >= 0 {
		return entries[i]
	}
	return ""
}

func overridden(is bool) string {
	if is {
		return " (override)"
	}
	return ""
}
