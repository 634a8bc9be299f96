// Package cli registers `caddy guard`, whose verbs call the admin API.
package cli

import (
	"errors"
	"fmt"

	caddycmd "github.com/caddyserver/caddy/v2/cmd"
	"github.com/spf13/cobra"

	"github.com/caddyguard/caddy-guard/internal/suggest"
)

func init() {
	caddycmd.RegisterCommand(caddycmd.Command{
		Name:  "guard",
		Usage: "<command>",
		Short: "Inspects and adjusts access lists and rate limits while serving",
		Long: `Shows what the guard policies of a running Caddy are doing, says why a client
is refused, and changes limits without a reload.

  Look      status, top, bans, explain
  Unblock   unban, reset, exempt
  Tighten   ban, set, mode
  Bill      usage, grant
  Undo      overrides, overrides remove
  Try       test, replay
  Fetch     refresh
  Identify  version

ban, exempt, set, mode and grant make overrides. An override survives reloads and
restarts until it expires or is removed. With a store named "default",
overrides and resets reach every node within 2 seconds.

Commands talk to the admin API: at --address, or at the address in --config,
or else at Caddy's default.`,
		CobraFunc: setUp,
	})
}

func setUp(guard *cobra.Command) {
	guard.Example = `  caddy guard status
  caddy guard explain 203.0.113.7
  caddy guard reset 203.0.113.7
  caddy guard ban 198.51.100.0/24 --for 1h --reason "credential stuffing"
  caddy guard set api 1200/m --for 2h`

	shared := &options{}
	flags := guard.PersistentFlags()
	flags.StringVar(&shared.address, "address", "", "Address of the admin API, if it is not the default")
	flags.StringVarP(&shared.config, "config", "c", "", "Config file that gives the address of the admin API")
	flags.StringVarP(&shared.adapter, "adapter", "a", "", "Name of the config adapter to apply to --config")
	flags.BoolVar(&shared.json, "json", false, "Print JSON instead of tables")
	for _, newCommand := range commands {
		guard.AddCommand(newCommand(shared))
	}

	// Without these, cobra answers a mistyped verb with help and success.
	guard.Args = onlySubcommands
	guard.RunE = func(cmd *cobra.Command, _ []string) error { return cmd.Help() }
	makeErrorsSafe(guard)
}

func onlySubcommands(cmd *cobra.Command, args []string) error {
	if len(args) == 0 {
		return nil
	}
	var verbs []string
	for _, sub := range cmd.Commands() {
		verbs = append(verbs, sub.Name())
	}
	return fmt.Errorf("`%s` has no command %q: %s", cmd.CommandPath(), args[0], suggest.Fix(args[0], verbs))
}

// arguments accepts from least to most arguments, and shows the usage otherwise.
func arguments(least, most int) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		switch {
		case len(args) < least:
			return fmt.Errorf("an argument is missing: write %s %s", cmd.Parent().CommandPath(), cmd.Use)
		case len(args) > most:
			return fmt.Errorf("there are too many arguments: write %s %s", cmd.Parent().CommandPath(), cmd.Use)
		}
		return nil
	}
}

// makeErrorsSafe passes the errors of a command and those below it through
// [safe], because they can quote stored or logged text.
func makeErrorsSafe(cmd *cobra.Command) {
	if run := cmd.RunE; run != nil {
		cmd.RunE = func(cmd *cobra.Command, args []string) error {
			if err := run(cmd, args); err != nil {
				return errors.New(safe(err.Error()))
			}
			return nil
		}
	}
	for _, sub := range cmd.Commands() {
		makeErrorsSafe(sub)
	}
}
