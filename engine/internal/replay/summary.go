// Package replay runs a draft over recorded requests: live, over a ring in
// memory, or offline, over access logs. The engine's own gates do the judging, so
// that a replay cannot differ from enforcing; this package counts and reports.
//
// The engine exports the types of the reports under aliases, so their fields and
// methods are promises to users.
package replay

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/caddyguard/caddy-guard/engine/api"
	"github.com/caddyguard/caddy-guard/engine/internal/key"
	"github.com/caddyguard/caddy-guard/engine/internal/limit"
	"github.com/caddyguard/caddy-guard/engine/internal/recent"
)

const (
	topClients = 10
	// countedClients is how many refused clients a replay counts exactly.
	countedClients = 100_000
)

// clientOf is the key that a replay reports an address under.
func clientOf(address netip.Addr, prefixes key.Prefixes) limit.Key {
	if !address.IsValid() {
		return key.Missing
	}
	return prefixes.OfAddress(address)
}

func showClient(client limit.Key, prefixes key.Prefixes) string {
	switch client {
	case key.Missing:
		return "unknown"
	case key.Everyone:
		return "everyone"
	}
	return prefixes.Show(client)
}

// Refusal is a request that a replay turned away.
type Refusal struct {
	Client         netip.Addr
	Policy, Reason string
	// Attributes is asked only for a client that is among the most refused.
	Attributes key.Attributes
	// Challenged is set if a pass would lift it.
	Challenged bool
	// Prefixes are those of the policy, where a replay has several that may differ in them.
	Prefixes key.Prefixes
	Crawler  *api.Crawler
}

// tally adds up the requests of a replay in bounded memory.
type tally struct {
	requests, refused, challenged uint64
	first, last                   int64
	byReason                      map[string]uint64
	// refusals is a Misra-Gries summary: exact until it is full, and after that
	// short of the truth by at most undercount.
	refusals   map[limit.Key]uint64
	undercount uint64
	// leaders are the most refused clients so far.
	leaders []leader
}

type leader struct {
	client   limit.Key
	prefixes key.Prefixes
	shown    api.ReplayClient
}

func (t *tally) saw(at int64) {
	if t.requests++; t.requests == 1 {
		t.first, t.last = at, at
	}
	t.first, t.last = min(t.first, at), max(t.last, at)
}

func (t *tally) refuse(client limit.Key, r Refusal) {
	if t.refusals == nil {
		t.refusals, t.byReason = map[limit.Key]uint64{}, map[string]uint64{}
	}
	t.refused++
	if r.Challenged {
		t.challenged++
	}
	t.byReason[r.Reason]++
	if len(t.refusals) == countedClients && t.refusals[client] == 0 {
		t.undercount++
		for other, count := range t.refusals {
			if t.refusals[other] = count - 1; count == 1 {
				delete(t.refusals, other)
			}
		}
		return
	}
	t.refusals[client]++
	if place := t.placeAmongLeaders(client); place != nil {
		place.client, place.prefixes = client, r.Prefixes
		shown := &place.shown
		shown.Policy, shown.Reason, shown.Challenged, shown.Crawler = r.Policy, r.Reason, r.Challenged, r.Crawler
		if shown.Address = ""; key.IsHashed(client) && r.Client.IsValid() {
			shown.Address = r.Client.String()
		}
		// An attribute that was not recorded stays empty.
		shown.UserAgent, _ = key.Read(r.Attributes, key.UserAgent)
		shown.Host, _ = key.Read(r.Attributes, key.Host)
		shown.Method, _ = key.Read(r.Attributes, key.Method)
		shown.Path, _ = key.Read(r.Attributes, key.Path)
	}
}

// placeAmongLeaders returns the client's place, or one that it has earned, or nil.
func (t *tally) placeAmongLeaders(client limit.Key) *leader {
	if i := slices.IndexFunc(t.leaders, func(l leader) bool { return l.client == client }); i >= 0 {
		return &t.leaders[i]
	}
	if len(t.leaders) < topClients {
		t.leaders = append(t.leaders, leader{})
		return &t.leaders[len(t.leaders)-1]
	}
	var place *leader
	fewest := t.refusals[client]
	for i := range t.leaders {
		if count := t.refusals[t.leaders[i].client]; count < fewest {
			place, fewest = &t.leaders[i], count
		}
	}
	return place
}

// summary takes each client's requests from requestsOf, which may be nil.
func (t *tally) summary(prefixes key.Prefixes, requestsOf func(limit.Key) uint64) api.ReplaySummary {
	s := api.ReplaySummary{
		Requests: t.requests, WouldBlock: t.refused, WouldChallenge: t.challenged, ByReason: copyOf(t.byReason), TopClients: []api.ReplayClient{}, Notes: []string{},
	}
	if t.requests > 0 {
		s.From, s.To, s.SpanSeconds = time.Unix(0, t.first).UTC(), time.Unix(0, t.last).UTC(), roundedSeconds(t.last-t.first)
	}
	for _, place := range t.leaders {
		l := place.shown
		l.Client, l.WouldBlock = showClient(place.client, cmp.Or(place.prefixes, prefixes)), t.refusals[place.client]
		if requestsOf != nil {
			l.Requests = requestsOf(place.client)
		}
		for _, text := range [...]*string{&l.UserAgent, &l.Host, &l.Method, &l.Path} {
			*text = (*text)[:min(len(*text), recent.MaxUserAgent)]
		}
		if l.WouldBlock > 0 {
			s.TopClients = append(s.TopClients, l)
		}
	}
	slices.SortFunc(s.TopClients, func(a, b api.ReplayClient) int {
		return cmp.Or(cmp.Compare(b.WouldBlock, a.WouldBlock), strings.Compare(a.Client, b.Client))
	})
	if t.challenged > 0 {
		s.Notes = append(s.Notes, "A replay hands out no pass, so each such request counts as a challenge. A browser would be challenged once, and then served.")
	}
	if t.undercount > 0 {
		note(&s, "So many clients were refused that the count for each of the top clients may be short by up to %d.", t.undercount)
	}
	return s
}

func note(s *api.ReplaySummary, format string, count uint64) {
	s.Notes = append(s.Notes, fmt.Sprintf(format, count))
}

func roundedSeconds(nanoseconds int64) float64 {
	return float64(time.Duration(nanoseconds).Milliseconds()) / 1000
}

// copyOf is never nil, so that JSON has an object.
func copyOf(counts map[string]uint64) map[string]uint64 {
	copied := map[string]uint64{}
	maps.Copy(copied, counts)
	return copied
}
