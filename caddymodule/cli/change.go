package cli

import (
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/caddyguard/caddy-guard/engine"
	"github.com/caddyguard/caddy-guard/engine/api"
)

func banCommand(o *options) *cobra.Command {
	return targetCommand(o, &cobra.Command{
		Use:   "ban <cidr> --for <duration>",
		Short: "Refuses an address or network at every gate, for a while",
		Long: `Refuses an address, CIDR or range wherever any policy is attached, on HTTP and
layer4, whatever the policy's mode and exemptions. A route with no policy is
not guarded, and open connections are not cut.`,
		Example: `  caddy guard ban 198.51.100.0/24 --for 1h --reason "credential stuffing"`,
	})
}

func exemptCommand(o *options) *cobra.Command {
	return targetCommand(o, &cobra.Command{
		Use:   "exempt <cidr or key> --for <duration>",
		Short: "Lifts the limits for a client, for a while",
		Long: `Lifts every rate and concurrency limit for an address, CIDR, range or key. It
never lifts an access list, a deny check of an abuse_defense, or a "caddy guard
ban". A key is stored only hashed, and can be given as top shows it.`,
		Example: `  caddy guard exempt 203.0.113.7 --for 2h --reason "customer's migration"`,
	})
}

// targetCommand completes a verb that takes a target and a duration.
func targetCommand(o *options, cmd *cobra.Command) *cobra.Command {
	var request api.TargetRequest
	cmd.Args = arguments(1, 1)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		request.Target = args[0]
		return post(cmd, o, cmd.Name(), request, func(w io.Writer, made api.OverrideStatus) {
			showIfTakenAsKey(w, request.Target, made.Target)
			showChange(w, made)
		})
	}
	cmd.Flags().Var(durationFlag{&request.For}, "for", "How long it lasts, such as 30m, 12h or 7d (required)")
	if cmd.Name() == "exempt" {
		cmd.Flags().StringVar(&request.Policy, "policy", "", "Lift only this limiter")
	}
	addReason(cmd, &request.Reason)
	return cmd
}

// showIfTakenAsKey keeps a mistyped address from passing for a success.
func showIfTakenAsKey(w io.Writer, given, taken string) {
	if isHashedKey(taken) && !isHashedKey(given) {
		fmt.Fprintln(w, "The target is not an address, so it was taken as a key.")
	}
}

func isHashedKey(text string) bool { return strings.HasPrefix(text, "key:") }

const untilRemoved = "How long it lasts, such as 30m, 12h or 7d (default: until it is removed)"

func setCommand(o *options) *cobra.Command {
	var request api.SetRequest
	cmd := &cobra.Command{
		Use:   "set <policy> <rate> [--for <duration>]",
		Short: "Changes a limiter's rate without losing its counts",
		Long: `Replaces the rate of a rate_limit or abuse_defense. Counts are kept, and the new
rate applies at once, to clients that are blocked too. A limiter's ban runs on
until reset, and tiers and a written burst stay as they are.
With --tier or --key the rate is for those clients alone, and may be "unlimited".

All that one command sets is one override. The rate can be left out when a flag
sets something else. A list replaces the configured one, and "" empties it.`,
		Example: `  caddy guard set api 1200/m --for 2h
  caddy guard set shop 10/s --burst 40 --deny-user-agent badbot --mode enforce`,
		Args: arguments(1, 2),
	}
	finish := addSettingsFlags(cmd, &request.Settings)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if err := finish(); err != nil {
			return err
		}
		if cmd.Flags().Changed("tier") && request.Tier == "" || cmd.Flags().Changed("key") && request.Key == "" {
			return errors.New("--tier or --key is empty, which would set everyone's rate: give a value, or leave it out")
		}
		request.Policy, request.Rate = args[0], strings.Join(args[1:], "")
		return post(cmd, o, "set", request, showChange)
	}
	cmd.Flags().Var(durationFlag{&request.For}, "for", untilRemoved)
	cmd.Flags().StringVar(&request.Tier, "tier", "", "Set the rate only for this `value` of the limiter's tier")
	cmd.Flags().StringVar(&request.Key, "key", "", "Set the rate only for the key with this `value`, or as top shows it")
	cmd.Flags().StringVar((*string)(&request.Mode), "mode", "", "enforce, log_only or off")
	addReason(cmd, &request.Reason)
	return cmd
}

func modeCommand(o *options) *cobra.Command {
	var request api.ModeRequest
	cmd := &cobra.Command{
		Use:   "mode <policy> <enforce|log_only|off>",
		Short: "Switches a policy to enforce, log_only or off",
		Long: `Replaces a policy's mode. In log_only it judges and counts as usual, and serves
the clients that it would refuse.`,
		Example: `  caddy guard mode markets log_only --for 30m --reason "new geo database"`,
		Args:    arguments(2, 2),
		RunE: func(cmd *cobra.Command, args []string) error {
			request.Policy, request.Mode = args[0], engine.Mode(args[1])
			return post(cmd, o, "mode", request, showChange)
		},
	}
	cmd.Flags().Var(durationFlag{&request.For}, "for", untilRemoved)
	addReason(cmd, &request.Reason)
	return cmd
}

func showChange(w io.Writer, o api.OverrideStatus) {
	until := "until it is removed"
	if !o.Expires.IsZero() {
		until = fmt.Sprintf("for %s, until %s", brief(o.Expires.Sub(o.Created)), o.Expires.Local().Format(time.DateTime+" MST"))
	}
	fmt.Fprintln(w, safe(fmt.Sprintf("Override %s: %s, %s.", o.ID, describe(o), until)))
	if len(o.Replaced) > 0 {
		fmt.Fprintln(w, safe("It replaces "+strings.Join(o.Replaced, ", ")+"."))
	}
	if o.Message != "" {
		fmt.Fprintln(w, safe("Pending: "+o.Message+"."))
	}
	showLines(w, "Note: ", o.Notes)
	fmt.Fprintln(w, safe("Undo: caddy guard overrides remove "+o.ID))
}

func addReason(cmd *cobra.Command, reason *string) {
	cmd.Flags().StringVar(reason, "reason", "", "Why, for the log and for whoever looks next")
}

// durationFlag reads a duration as the Caddyfile does, with days.
type durationFlag struct{ value *engine.Duration }

func (durationFlag) Type() string { return "duration" }

func (f durationFlag) String() string {
	if *f.value == 0 {
		return ""
	}
	return f.value.String()
}

func (f durationFlag) Set(text string) (err error) {
	*f.value, err = engine.ParseDuration(text)
	return err
}
