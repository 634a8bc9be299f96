package control

import (
	"cmp"
	"time"

	"github.com/caddyguard/caddy-guard/engine/internal/source"
)

// RefreshRequest asks for URLs and DNS names to be fetched now.
type RefreshRequest struct {
	// Policy names a policy or a locator. Unset, everything is fetched.
	Policy string `json:"policy,omitempty"`
	// Accept takes the answers that are held, or would be. If some sources are held, only those are fetched.
	Accept bool `json:"accept,omitempty"`
}

// RefreshResult has one entry for each URL or DNS name that was asked.
type RefreshResult struct {
	Sources []RefreshedSource `json:"sources"`
}

// RefreshedSource is the state of a source after a fetch.
type RefreshedSource struct {
	FileStatus
	// Result is "updated", "unchanged", "held" or "failed".
	Result string `json:"result"`
}

// Refreshed describes the results of fetching.
func Refreshed(renewals []source.Renewal) RefreshResult {
	result := RefreshResult{Sources: []RefreshedSource{}}
	for _, r := range renewals {
		outcome := "unchanged"
		switch {
		case r.LastError != "":
			outcome = "failed"
		case r.Held != "":
			outcome = "held"
		case r.Changed:
			outcome = "updated"
		}
		result.Sources = append(result.Sources, RefreshedSource{fileStatus(r.Status, time.Now()), outcome})
	}
	return result
}

func fileStatus(s source.Status, now time.Time) FileStatus {
	status := FileStatus{
		Path: s.Path, Entries: s.Entries, Timestamp: s.Timestamp.UTC(), Stale: s.Stale, Error: cmp.Or(s.LastError, s.Held), Missing: s.Missing, Held: s.Held != "",
	}
	if !s.Timestamp.IsZero() {
		status.AgeSeconds = max(int64(now.Sub(s.Timestamp)/time.Second), 0)
	}
	// With `refresh off` the next fetch is a century away.
	if s.Remote && s.NextFetch.Before(now.AddDate(1, 0, 0)) {
		status.NextFetch = s.NextFetch.UTC()
	}
	return status
}
