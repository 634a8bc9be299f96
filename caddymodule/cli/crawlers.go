package cli

import (
	"fmt"
	"io"

	"github.com/caddyguard/caddy-guard/engine/api"
)

// withCrawler adds to a reason who the client claimed to be.
func withCrawler(reason string, crawler *api.Crawler) string {
	if crawler == nil {
		return reason
	}
	return reason + ": " + crawler.String()
}

func showCrawlers(w io.Writer, counts []api.CrawlerCount) {
	if len(counts) == 0 {
		return
	}
	fmt.Fprintln(w)
	// A replay counts each request once, and names no policy.
	columns := 6
	if counts[0].Policy == "" {
		columns--
	}
	rows := newTable(w, []string{"CRAWLER", "CATEGORY", "PROOF", "REQUESTS", "DENIED", "POLICY"}[:columns]...)
	for _, c := range counts {
		rows.row([]string{c.Name, c.Category, string(c.Proof), fmt.Sprint(c.Requests), fmt.Sprint(c.Denied), c.Policy}[:columns]...)
	}
	rows.flush()
}
