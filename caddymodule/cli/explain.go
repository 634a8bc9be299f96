package cli

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/caddyguard/caddy-guard/engine/api"
)

func explainCommand(o *options) *cobra.Command {
	request := api.ExplainRequest{Attributes: map[string]string{}, Headers: map[string]string{}}
	var attributes, headers []string
	var agent string
	var all bool
	cmd := &cobra.Command{
		Use:   "explain <address> [--url <url>] [--key <value>]",
		Short: "Says whether a client is refused, by which policy, and why",
		Long: `Shows the verdict on a client, and for each policy the rule with its file and
line, the location, the quota left, and any ban or override. It spends nothing.

With --url it walks the running config's routes as that request would, and asks
only the policies on its way. Without, every policy is asked, whichever site or
path it guards.

Where a policy needs a value that was not given, its verdict is unknown, and a
note names the flag that supplies it.`,
		Example: `  caddy guard explain 203.0.113.7 --url https://example.com/admin
  caddy guard explain 203.0.113.7 --url https://example.com/api -X POST -H 'X-Plan: pro'
  caddy guard explain 203.0.113.7 --key alice@example.com`,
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
			for _, field := range headers {
				name, value, ok := strings.Cut(field, ":")
				if !ok {
					return errors.New("--header needs a name and a colon, such as 'X-Plan: pro', or 'X-Plan:' if the client sends none")
				}
				request.Headers[name] = strings.TrimSpace(value)
			}
			if cmd.Flags().Changed("user-agent") {
				request.Attributes["header:User-Agent"] = agent
			}
			return post(cmd, o, "explain", request, func(w io.Writer, e api.Explanation) { showExplanation(w, e, all) })
		},
	}
	cmd.Flags().StringVar(&request.URL, "url", "", "The URL that the client asks for")
	cmd.Flags().StringVarP(&request.Method, "method", "X", "", "The request's method (default GET)")
	cmd.Flags().StringArrayVarP(&headers, "header", "H", nil, "A request header as `'Name: value'`; repeatable")
	cmd.Flags().StringVar(&request.Peer, "peer", "", "The address of the proxy that the request comes through")
	cmd.Flags().StringVar(&request.Key, "key", "", "The value that limiters count by, or its hashed form from top")
	cmd.Flags().StringVar(&agent, "user-agent", "", "The client's User-Agent")
	cmd.Flags().StringArrayVar(&attributes, "attribute", nil, "A value as `name=value`, named as in a limiter's key; repeatable")
	cmd.Flags().BoolVar(&all, "all", false, "Also list the policies that would refuse the client, but have not lately")
	return cmd
}

func showExplanation(w io.Writer, e api.Explanation, all bool) {
	fmt.Fprintln(w, safe(e.Summary))
	if e.URL != "" {
		fmt.Fprintln(w, safe("Request: "+e.Method+" "+e.URL))
	}
	if place := e.Location; place != nil {
		parts := []string{place.Subdivision, place.Country, "continent:" + place.Continent, fmt.Sprint("AS", place.ASN)}
		parts = slices.DeleteFunc(parts, func(part string) bool { return part == "" || part == "continent:" || part == "AS0" })
		fmt.Fprintln(w, safe("Location: "+strings.Join(parts, " ")))
	}
	if e.Crawler != nil {
		fmt.Fprintln(w, safe("Crawler: "+e.Crawler.String()))
	}

	table := newTable(w, "POLICY", "VERDICT", "RULE", "WHERE", "QUOTA")
	var notes []string
	for _, v := range e.Policies {
		if v.MerelyWould && !all {
			continue // the summary counts them
		}
		where := ""
		if v.Line != 0 {
			where = fmt.Sprintf("%s:%d", v.File, v.Line)
		}
		table.row(v.Policy, verdictOf(v), v.Rule, where, quotaLeft(v))
		if !v.Attached {
			notes = append(notes, v.Policy+": it guards no route, so its verdict refuses no one")
		} else if v.Note != "" {
			notes = append(notes, v.Policy+": "+v.Note)
		}
		if v.Unsure != "" {
			notes = append(notes, v.Policy+": the request may not get there, as "+v.Unsure)
		}
		if isHashedKey(v.Key) {
			notes = append(notes, v.Policy+": the client's bucket is "+v.Key)
		}
	}
	if slices.ContainsFunc(e.Policies, func(v api.Verdict) bool { return !v.MerelyWould || all }) {
		fmt.Fprintln(w)
		table.flush()
	}
	if notes = append(notes, e.Notes...); len(notes) > 0 {
		fmt.Fprintln(w)
		showLines(w, "", notes)
	}
	if len(e.Bans) > 0 {
		fmt.Fprintln(w)
		showBans(w, e.Bans)
	}
	if len(e.Overrides) > 0 {
		fmt.Fprintln(w)
		showOverrideTable(w, e.Overrides)
	}
}

func verdictOf(v api.Verdict) string {
	text := v.Result
	if v.Reason != "" {
		text += " (" + v.Reason + ")"
	}
	if v.AsMatcher {
		text += ", as a matcher"
	}
	return text
}

func quotaLeft(v api.Verdict) string {
	var parts []string
	if v.Quota != nil {
		parts = append(parts, fmt.Sprint(v.Quota.Remaining, " left"))
	}
	if v.WaitSeconds > 0 {
		parts = append(parts, "passes in "+brief(time.Duration(v.WaitSeconds)*time.Second))
	}
	return strings.Join(parts, ", ")
}
