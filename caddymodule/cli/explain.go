package cli

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/caddyguard/caddy-guard/engine"
)

func explainCommand(o *options) *cobra.Command {
	request := engine.ExplainRequest{Attributes: map[string]string{}}
	var attributes []string
	var agent string
	cmd := &cobra.Command{
		Use:   "explain <address> [--key <value>]",
		Short: "Says what every policy makes of a client, and why",
		Long: `Puts a client to every policy and shows each verdict, the rule with its file
and line, the location, the quota left, and any ban or override. It spends
nothing.

Every policy is asked, whichever site or path it guards. A limiter that counts
by something other than the address needs that value: give --key, or name each
value with --attribute.`,
		Example: `  caddy guard explain 203.0.113.7
  caddy guard explain 203.0.113.7 --key alice@example.com
  caddy guard explain 203.0.113.7 --attribute host=example.com --attribute header:X-Plan=pro`,
		Args: arguments(1, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			request.Address = args[0]
			for _, pair := range attributes {
				name, value, ok := strings.Cut(pair, "=")
				if !ok {
					return errors.New("--attribute needs a name and a value, such as header:X-Plan=pro")
				}
				request.Attributes[name] = value
			}
			if cmd.Flags().Changed("user-agent") {
				request.Attributes["header:User-Agent"] = agent
			}
			return post(cmd, o, "explain", request, showExplanation)
		},
	}
	cmd.Flags().StringVar(&request.Key, "key", "", "The value that limiters count by, or its hashed form from top")
	cmd.Flags().StringVar(&agent, "user-agent", "", "The client's User-Agent")
	cmd.Flags().StringArrayVar(&attributes, "attribute", nil, "A value as `name=value`, named as in a limiter's key; repeatable")
	return cmd
}

func showExplanation(w io.Writer, e engine.Explanation) {
	fmt.Fprintln(w, safe(headline(e)))
	if place := e.Location; place != nil {
		parts := []string{place.Subdivision, place.Country, "continent:" + place.Continent, fmt.Sprint("AS", place.ASN)}
		parts = slices.DeleteFunc(parts, func(part string) bool { return part == "" || part == "continent:" || part == "AS0" })
		fmt.Fprintln(w, safe("Location: "+strings.Join(parts, " ")))
	}

	fmt.Fprintln(w)
	table := newTable(w, "POLICY", "VERDICT", "RULE", "WHERE", "QUOTA")
	var notes []string
	for _, v := range e.Policies {
		verdict, where := v.Result, ""
		if v.Reason != "" {
			verdict += " (" + v.Reason + ")"
		}
		if v.Line != 0 {
			where = fmt.Sprintf("%s:%d", v.File, v.Line)
		}
		table.row(v.Policy, verdict, v.Rule, where, quotaLeft(v))
		if !v.Attached {
			notes = append(notes, v.Policy+": it guards no route, so its verdict refuses no one")
		} else if v.Note != "" {
			notes = append(notes, v.Policy+": "+v.Note)
		}
		if v.Reason != "" && isHashedKey(v.Key) {
			notes = append(notes, v.Policy+": the client's bucket is "+v.Key)
		}
	}
	table.flush()
	if len(notes) > 0 {
		fmt.Fprintln(w)
		showLines(w, "", notes)
	}
	if len(e.Overrides) > 0 {
		fmt.Fprintln(w)
		showOverrideTable(w, e.Overrides)
	}
}

func headline(e engine.Explanation) string {
	var refusing, wouldRefuse, unknown []string
	for _, v := range e.Policies {
		switch {
		case !v.Attached:
		case v.Reason == engine.ReasonOperatorBan.String():
			return fmt.Sprintf("%s is refused at every gate: %s.", e.Address, v.Rule)
		case v.Refused:
			refusing = append(refusing, v.Policy)
		case v.Result == engine.WouldBlock.String():
			wouldRefuse = append(wouldRefuse, v.Policy)
		case v.Result == engine.VerdictUnknown:
			unknown = append(unknown, v.Policy)
		}
	}
	text := e.Address + " passes."
	if len(refusing) > 0 {
		text = fmt.Sprintf("%s is refused by %s.", e.Address, strings.Join(refusing, ", "))
	}
	if len(wouldRefuse) > 0 {
		text += " In log_only: " + strings.Join(wouldRefuse, ", ") + " would refuse it."
	}
	if len(unknown) > 0 {
		text += " Not judged without a key: " + strings.Join(unknown, ", ") + "."
	}
	return text
}

func quotaLeft(v engine.Verdict) string {
	var parts []string
	if v.Quota != nil {
		parts = append(parts, fmt.Sprint(v.Quota.Remaining, " left"))
	}
	if v.WaitSeconds > 0 {
		parts = append(parts, "passes in "+brief(time.Duration(v.WaitSeconds)*time.Second))
	}
	return strings.Join(parts, ", ")
}
