package cli

import (
	"fmt"
	"io"
	"net/url"
	"time"

	"github.com/spf13/cobra"

	"github.com/caddyguard/caddy-guard/engine/api"
)

func topCommand(o *options) *cobra.Command {
	var limit int
	cmd := &cobra.Command{
		Use:   "top [<policy>]",
		Short: "Lists the clients that are blocked most, or would be",
		Long: `Lists the clients that this node has blocked most, or would have in log_only.
A client drops out an hour after its last refusal. While a load_shed is shedding,
it also lists who has most of the upstream's time.

A key that may be a secret is shown hashed. reset, exempt and explain --key
take that form; ban takes the address beside it.`,
		Args: arguments(0, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			return get(cmd, o, "top?"+url.Values{"policy": args, "limit": {fmt.Sprint(limit)}}.Encode(), showTop)
		},
	}
	cmd.Flags().IntVarP(&limit, "limit", "n", 20, "How many clients to list")
	return cmd
}

func showTop(w io.Writer, top api.Top) {
	defer showTakers(w, top.Takers)
	defer showCrawlers(w, top.Crawlers)
	if len(top.Clients) == 0 {
		fmt.Fprintln(w, "No client was blocked in the last hour, or would have been.")
		return
	}
	table := newTable(w, "CLIENT", "LAST ADDRESS", "POLICY", "BLOCKED", "WOULD BLOCK", "REASON", "LAST SEEN")
	for _, c := range top.Clients {
		table.row(labelled(c.Client, c.Label), c.Address, c.Policy, fmt.Sprint(c.Blocked), fmt.Sprint(c.WouldBlock), withCrawler(c.Reason, c.Crawler), brief(time.Since(c.LastSeen))+" ago")
	}
	table.flush()
}
