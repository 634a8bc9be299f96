package cli

import (
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/caddyguard/caddy-guard/engine/api"
)

func unbanCommand(o *options) *cobra.Command {
	var request api.UnbanRequest
	cmd := &cobra.Command{
		Use:   "unban <address, network or key>",
		Short: "Lifts every ban on a client",
		Long: `Lifts every ban that "caddy guard bans <client>" lists, and clears the counts that
would refuse the client's next request. That includes a "caddy guard ban" of a
network around the client, which ends for all of that network.

Access lists are not changed, and neither is a daily, weekly or monthly quota
that has not banned the client.`,
		Example: `  caddy guard unban 203.0.113.7 --reason "ticket 4711"
  caddy guard unban alice@example.com`,
		Args: arguments(1, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			request.Target = args[0]
			return post(cmd, o, "unban", request, func(w io.Writer, result api.UnbanResult) {
				showIfTakenAsKey(w, request.Target, result.Target)
				if result.Total == 0 {
					fmt.Fprintln(w, safe(result.Target+" has no ban on this node."))
				} else {
					fmt.Fprintln(w, safe(fmt.Sprintf("Lifted %s of %s:", counted(result.Total, "ban", "bans"), result.Target)))
					showBans(w, result.Bans)
				}
				showLines(w, "Note: ", result.Notes)
			})
		},
	}
	addReason(cmd, &request.Reason)
	return cmd
}
