package control

import (
	"cmp"
	"time"

	"github.com/caddyguard/caddy-guard/engine/api"
	"github.com/caddyguard/caddy-guard/engine/internal/source"
)

// Refreshed describes the results of fetching.
func Refreshed(renewals []source.Renewal) api.RefreshResult {
	result := api.RefreshResult{Sources: []api.RefreshedSource{}}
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
		result.Sources = append(result.Sources, api.RefreshedSource{FileStatus: fileStatus(r.Status, time.Now()), Result: outcome})
	}
	return result
}

func fileStatus(s source.Status, now time.Time) api.FileStatus {
	status := api.FileStatus{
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
