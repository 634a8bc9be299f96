package cli

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/caddyguard/caddy-guard/engine/api"
)

func describeDraft(draft api.Settings) string {
	parts := []string{"no rate"}
	if draft.Burst > 0 {
		parts[0] = fmt.Sprintf("rate %s, burst %d", draft.Rate, draft.Burst)
	} else if draft.Rate != "" && draft.DenyCIDR == nil {
		parts[0] = "rate " + draft.Rate // an abuse_defense, which always has its lists, has no rate without a burst
	}
	if len(draft.DenyCIDR) > 0 {
		parts = append(parts, "deny_cidr "+ellipsis(strings.Join(draft.DenyCIDR, " "), 80))
	}
	if len(draft.DenyUserAgent) > 0 {
		parts = append(parts, "deny_user_agent "+ellipsis(strings.Join(draft.DenyUserAgent, " | "), 80))
	}
	if draft.RequireUserAgent != nil && *draft.RequireUserAgent {
		parts = append(parts, "require_user_agent")
	}
	return strings.Join(parts, ", ")
}

func describeRequests(s api.ReplaySummary) string {
	if s.Requests == 0 {
		return "0"
	}
	return fmt.Sprintf("%d in %s, from %s to %s", s.Requests, brief(s.To.Sub(s.From)),
		s.From.Local().Format(time.DateTime), s.To.Local().Format(time.DateTime+" MST"))
}

func describeRefusals(s api.ReplaySummary) string {
	if s.WouldBlock == 0 {
		return "0"
	}
	text := fmt.Sprintf("%d (%.3g%%): %s", s.WouldBlock, 100*float64(s.WouldBlock)/float64(s.Requests), describeReasons(s.ByReason))
	if s.WouldChallenge > 0 {
		text += fmt.Sprintf("; %d of them would be challenged", s.WouldChallenge)
	}
	return text
}

// describeReasons puts the commonest first.
func describeReasons(counts map[string]uint64) string {
	reasons := slices.SortedFunc(maps.Keys(counts), func(a, b string) int {
		return cmp.Or(cmp.Compare(counts[b], counts[a]), strings.Compare(a, b))
	})
	for i, reason := range reasons {
		reasons[i] = fmt.Sprintf("%s %d", reason, counts[reason])
	}
	return strings.Join(reasons, ", ")
}

// showReplayClients has one column that differs between live and offline.
func showReplayClients(w io.Writer, clients []api.ReplayClient, heading string, cell func(api.ReplayClient) string) {
	if len(clients) == 0 {
		return
	}
	fmt.Fprintln(w)
	rows := newTable(w, "CLIENT", "WOULD BLOCK", heading, "REASON", "LAST REFUSED", "USER AGENT")
	for _, c := range clients {
		if c.Challenged {
			c.Reason += " (challenged)"
		}
		rows.row(c.Client, fmt.Sprint(c.WouldBlock), cell(c), withCrawler(c.Reason, c.Crawler), ellipsis(lastRefused(c), 48), ellipsis(c.UserAgent, 48))
	}
	rows.flush()
}

// lastRefused is the request, or for a limiter, which keeps no texts, where it came from.
func lastRefused(c api.ReplayClient) string {
	if c.Address != "" {
		return "from " + c.Address
	}
	return strings.TrimSpace(c.Method + " " + c.Host + c.Path)
}

func showReplayNotes(w io.Writer, notes []string) {
	if len(notes) > 0 {
		fmt.Fprintln(w)
	}
	showLines(w, "Note: ", notes)
}

func ellipsis(text string, most int) string {
	if runes := []rune(text); len(runes) > most {
		return string(runes[:most-3]) + "..."
	}
	return text
}
