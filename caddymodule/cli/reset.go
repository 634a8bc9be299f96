package cli

import (
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"github.com/caddyguard/caddy-guard/engine/api"
)

func resetCommand(o *options) *cobra.Command {
	var request api.ResetRequest
	cmd := &cobra.Command{
		Use:   "reset <address or key> [--policy <name>]",
		Short: "Clears a client's buckets and bans",
		Long: `Gives a client its whole quota back, ends the bans that limiters put on it, and
forgets its offences. Given a network, or "all", it lifts every such ban inside.
Without --policy it also removes a "caddy guard ban" of exactly that address.

The client is an address, a key such as an API key, or the hashed form that
top shows. Access lists are not changed.`,
		Example: `  caddy guard reset 203.0.113.7
  caddy guard reset alice@example.com --policy login --reason "ticket 4711"
  caddy guard reset key:9b1f0c6e2a7d4c58e3b0a1f2d6c7e8`,
		Args: arguments(1, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			request.Target = args[0]
			return post(cmd, o, "reset", request, func(w io.Writer, result api.ResetResult) {
				showIfTakenAsKey(w, request.Target, result.Target)
				showReset(w, result)
			})
		},
	}
	cmd.Flags().StringVar(&request.Policy, "policy", "", "Reset the client in this policy only")
	cmd.Flags().StringVar(&request.Key, "key", "", "The key that goes with the address, for limiters that count by both")
	addReason(cmd, &request.Reason)
	return cmd
}

func showReset(w io.Writer, result api.ResetResult) {
	if len(result.Cleared) > 0 {
		fmt.Fprintln(w, safe(fmt.Sprintf("Reset %s in %s.", result.Target, strings.Join(result.Cleared, ", "))))
	} else if len(result.Lifted) == 0 {
		fmt.Fprintln(w, safe(fmt.Sprintf("Reset %s. No limiter on this node held counts or a ban for it.", result.Target)))
	}
	if earned := result.Unbanned - len(result.Lifted); earned > 0 {
		fmt.Fprintf(w, "Lifted %s.\n", counted(earned, "ban", "bans"))
	}
	for _, id := range result.Lifted {
		fmt.Fprintln(w, safe(fmt.Sprintf("Removed the ban of %s (override %s).", result.Target, id)))
	}
	showLines(w, "Note: ", result.Notes)
}
