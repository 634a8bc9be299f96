package engine

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/caddyguard/caddy-guard/engine/internal/recent"
)

const (
	topClients = 10
	// countedClients is how many refused clients a replay counts exactly. It
	// is enough for a whole ring.
	countedClients = recentRequests
)

// ReplaySummary is what a live and an offline replay both report.
type ReplaySummary struct {
	Requests uint64 `json:"requests"`
	// From and To are the times of the first and the last request.
	From        time.Time `json:"from,omitzero"`
	To          time.Time `json:"to,omitzero"`
	SpanSeconds float64   `json:"span_seconds"`
	// WouldBlock counts requests, each under one reason of ByReason.
	WouldBlock uint64            `json:"would_block"`
	ByReason   map[string]uint64 `json:"by_reason"`
	TopClients []ReplayClient    `json:"top_clients"`
	// Notes say, in sentences, where the replay may differ from enforcing.
	Notes []string `json:"notes"`
}

// ReplayClient is a client that a replay refused.
type ReplayClient struct {
	// Client is an IPv4 address or an IPv6 /64.
	Client string `json:"client"`
	// Requests is counted in a live replay only.
	Requests   uint64 `json:"requests,omitempty"`
	WouldBlock uint64 `json:"would_block"`
	// The rest describes its last refused request.
	Policy    string `json:"policy"`
	Reason    string `json:"reason"`
	UserAgent string `json:"user_agent"`
	Host      string `json:"host"`
	Method    string `json:"method"`
	Path      string `json:"path"`
}

// clientOf is the network that a replay reports an address under, as an
// abuse_defense counts it.
func clientOf(address netip.Addr) netip.Prefix {
	network, _ := address.Prefix(min(address.BitLen(), 64)) // the length fits
	return network
}

func showClient(client netip.Prefix) string {
	switch {
	case !client.IsValid():
		return "unknown"
	case client.IsSingleIP():
		return client.Addr().String()
	}
	return client.String()
}

// replayTally adds up the requests of a replay in bounded memory.
type replayTally struct {
	requests, refused uint64
	first, last       int64
	byReason          [reasonCount]uint64
	// refusals is a Misra-Gries summary: exact until it is full, and after that
	// short of the truth by at most undercount.
	refusals   map[netip.Prefix]uint64
	undercount uint64
	// leaders are the most refused clients so far.
	leaders []leader
}

type leader struct {
	client netip.Prefix
	ReplayClient
}

func (t *replayTally) saw(at int64) {
	if t.requests++; t.requests == 1 {
		t.first, t.last = at, at
	}
	t.first, t.last = min(t.first, at), max(t.last, at)
}

func (t *replayTally) refuse(ev *Event, d *Decision) {
	t.refused++
	t.byReason[d.Reason]++
	if t.refusals == nil {
		t.refusals = map[netip.Prefix]uint64{}
	}
	client := clientOf(ev.Client)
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
		place.client, place.Policy, place.Reason = client, d.Policy.name, d.Reason.String()
		// An attribute that was not recorded stays empty.
		place.UserAgent, _ = ev.attribute(userAgent)
		place.Host, _ = ev.attribute(requestHost)
		place.Method, _ = ev.attribute(requestMethod)
		place.Path, _ = ev.attribute(requestPath)
	}
}

// placeAmongLeaders returns the client's place, or one that it has earned, or nil.
func (t *replayTally) placeAmongLeaders(client netip.Prefix) *leader {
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
func (t *replayTally) summary(requestsOf func(netip.Prefix) uint64) ReplaySummary {
	s := ReplaySummary{
		Requests: t.requests, WouldBlock: t.refused, ByReason: reasonMap(&t.byReason), TopClients: []ReplayClient{}, Notes: []string{},
	}
	if t.requests > 0 {
		s.From, s.To, s.SpanSeconds = time.Unix(0, t.first).UTC(), time.Unix(0, t.last).UTC(), roundedSeconds(t.last-t.first)
	}
	for _, l := range t.leaders {
		l.Client, l.WouldBlock = showClient(l.client), t.refusals[l.client]
		if requestsOf != nil {
			l.Requests = requestsOf(l.client)
		}
		for _, text := range [...]*string{&l.UserAgent, &l.Host, &l.Method, &l.Path} {
			*text = (*text)[:min(len(*text), recent.MaxUserAgent)]
		}
		if l.WouldBlock > 0 {
			s.TopClients = append(s.TopClients, l.ReplayClient)
		}
	}
	slices.SortFunc(s.TopClients, func(a, b ReplayClient) int {
		return cmp.Or(cmp.Compare(b.WouldBlock, a.WouldBlock), strings.Compare(a.Client, b.Client))
	})
	if t.undercount > 0 {
		s.note("So many clients were refused that the count for each of the top clients may be short by up to %d.", t.undercount)
	}
	return s
}

func (s *ReplaySummary) note(format string, count uint64) {
	s.Notes = append(s.Notes, fmt.Sprintf(format, count))
}

func reasonMap(counts *[reasonCount]uint64) map[string]uint64 {
	named := map[string]uint64{}
	for reason, count := range counts {
		if count > 0 {
			named[Reason(reason).String()] = count
		}
	}
	return named
}

func roundedSeconds(nanoseconds int64) float64 {
	return float64(time.Duration(nanoseconds).Milliseconds()) / 1000
}
