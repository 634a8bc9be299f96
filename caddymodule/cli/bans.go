package cli

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/caddyguard/caddy-guard/engine/api"
)

// publicClient matches what may go into a URL: addresses, and a hashed key.
var publicClient = regexp.MustCompile(`^(key:[[:xdigit:]]*|[[:xdigit:]]*[.:][[:xdigit:].:/-]*)$`)

func bansCommand(o *options) *cobra.Command {
	var request api.BanRequest
	var plain bool
	cmd := &cobra.Command{
		Use:   "bans [<address, network or hashed key>]",
		Short: "Lists who is banned, why and for how long",
		Long: `Lists the bans that hold on this node, newest first: those that limiters have
made, CrowdSec's, and those of "caddy guard ban". A limiter in log_only shows
whom it would have banned. "caddy guard unban" lifts a client's bans.

With --plain it prints every banned address or network, one a line and nothing
else, for a firewall or a CDN.`,
		Example: `  caddy guard bans
  caddy guard bans 203.0.113.0/24 --policy trap
  caddy guard bans --plain --everywhere > banned.txt`,
		Args: arguments(0, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) > 0 && !publicClient.MatchString(args[0]) {
				return errors.New("give an address, a network or a hashed key: Caddy would log any other key; `caddy guard explain <address> --key <key>` finds its ban")
			}
			query := url.Values{"client": args, "policy": {request.Policy}, "everywhere": {fmt.Sprint(request.Everywhere)}}
			if !plain {
				query.Set("limit", fmt.Sprint(request.Limit))
				query.Set("after", request.After)
				return get(cmd, o, "bans?"+query.Encode(), showBanList)
			}
			if slices.ContainsFunc([]string{"json", "limit", "after"}, cmd.Flags().Changed) {
				return errors.New("--plain prints every address and nothing else: remove --json, --limit and --after")
			}
			query.Set("format", "plain")
			return printPlain(cmd.OutOrStdout(), o, "bans?"+query.Encode())
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&request.Policy, "policy", "", "Only the bans of this limiter, or of crowdsec")
	flags.BoolVar(&request.Everywhere, "everywhere", false, "Only the bans that hold everywhere")
	flags.IntVarP(&request.Limit, "limit", "n", 100, "How many bans to list, up to 100000")
	flags.StringVar(&request.After, "after", "", "Where the page before ended")
	flags.BoolVar(&plain, "plain", false, "Print all banned addresses, one a line")
	return cmd
}

// printPlain prints all of the list or nothing, since a firewall takes it as the whole.
func printPlain(w io.Writer, o *options, path string) error {
	client, err := o.client()
	if err != nil {
		return err
	}
	list, err := client.Call(http.MethodGet, path, nil)
	if err != nil {
		return err
	}
	if len(bytes.Trim(list, "0123456789abcdef.:/\n")) > 0 {
		return fmt.Errorf("the answer from %s is not a list of addresses: check the address", client.Address)
	}
	_, err = w.Write(list)
	return err
}

func showBanList(w io.Writer, list api.BanList) {
	if len(list.Bans) == 0 {
		fmt.Fprintln(w, "There are no such bans.")
	} else {
		showBans(w, list.Bans)
	}
	if list.Next != "" {
		fmt.Fprintln(w, safe(fmt.Sprintf("\nThese are %d of %d. For the next page, add --after %s", len(list.Bans), list.Total, list.Next)))
	}
	showLines(w, "Warning: ", list.Problems)
}

func showBans(w io.Writer, bans []api.Ban) {
	table := newTable(w, "CLIENT", "POLICY", "HOLDS", "LEFT", "OFFENCE", "CAUSE", "REQUEST")
	for _, b := range bans {
		holds, offence, cause := "at the limiter", fmt.Sprint(b.Offence), b.Reason
		if b.Everywhere {
			holds = "everywhere"
		}
		if b.Doubtful {
			holds += ", for browsers without a pass"
		}
		if b.LogOnly {
			holds = "no (log_only)"
		}
		if b.Rate != "" {
			cause = "over " + b.Rate
		}
		if b.Override != "" {
			holds, offence, cause = "at every gate", "", "override "+b.Override
		}
		if b.Reason == "crowdsec" {
			b.Policy, offence, cause = b.Reason, "", fmt.Sprintf("%s (%s, id %d)", b.Scenario, b.Origin, b.Decision)
		}
		if b.Captcha {
			holds = "on HTTP, without a pass"
		}
		table.row(labelled(b.Client, b.Label), b.Policy, holds, brief(time.Duration(b.LeftSeconds)*time.Second), offence, cause, b.Host+b.Path)
	}
	table.flush()
}

// showBanTotals is the part of status about bans. totals is nil if no limiter has any.
func showBanTotals(w io.Writer, totals *api.BanTotals) {
	if totals == nil {
		return
	}
	text := fmt.Sprintf("Bans: %d running", totals.Count)
	if totals.LogOnly > 0 {
		text += fmt.Sprintf(" and %d in log_only", totals.LogOnly)
	}
	if totals.Capacity > 0 {
		text += fmt.Sprintf("; the table holds %d of %d", totals.Records, totals.Capacity)
	}
	fmt.Fprintf(w, "%s. `caddy guard bans` lists them.\n", text)
	if totals.CrowdSec != nil {
		fmt.Fprintln(w, safe(describeCrowdSec(totals.CrowdSec)))
	}
	if totals.NFTables != nil && totals.NFTables.Up {
		fmt.Fprintln(w, safe("The kernel drops banned peers: `nft list table inet "+totals.NFTables.Table+"` shows them."))
	}
	showLines(w, "Warning: ", totals.Problems)
}

func describeCrowdSec(c *api.CrowdSecStatus) string {
	state := "has not answered yet"
	if c.Up {
		state = "is up"
	} else if !c.Updated.IsZero() {
		state = "last answered " + brief(time.Since(c.Updated)) + " ago"
	}
	text := fmt.Sprintf("CrowdSec at %s %s. Bans: %d; captchas: %d", c.Address, state, c.Bans, c.Captchas)
	for _, cause := range slices.Sorted(maps.Keys(c.Ignored)) {
		text += fmt.Sprintf("; ignored for %s: %d", cause, c.Ignored[cause])
	}
	return text + "."
}
