package cli

import (
	"errors"
	"slices"

	"github.com/spf13/cobra"

	"github.com/caddyguard/caddy-guard/engine/api"
)

// addSettingsFlags adds the flags that set and replay share, so that a draft
// is applied as it was replayed. Call finish once they are parsed.
func addSettingsFlags(cmd *cobra.Command, settings *api.Settings) (finish func() error) {
	flags := cmd.Flags()
	flags.Int64Var(&settings.Burst, "burst", 0, "The size of a token bucket")
	flags.StringSliceVar(&settings.DenyCIDR, "deny-cidr", nil, "abuse_defense: the `networks` to refuse, with commas between")
	flags.StringArrayVar(&settings.DenyUserAgent, "deny-user-agent", nil, "abuse_defense: refuse a User-Agent with this `text`; repeatable")
	requireAgent := flags.Bool("require-user-agent", false, "abuse_defense: refuse a request without a User-Agent")
	return func() error {
		// In JSON a burst of 0 is no burst, so the server could not object to it.
		if flags.Changed("burst") && settings.Burst < 1 {
			return errors.New("--burst must be at least 1: for an abuse_defense with no limit, give the rate 0/s")
		}
		if flags.Changed("require-user-agent") {
			settings.RequireUserAgent = requireAgent
		}
		settings.DenyUserAgent = slices.DeleteFunc(settings.DenyUserAgent, func(part string) bool { return part == "" })
		return nil
	}
}
