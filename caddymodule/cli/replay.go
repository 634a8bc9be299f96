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

// draftFlags belong to a live replay.
var draftFlags = []string{"policy", "rate", "burst", "deny-cidr", "deny-user-agent", "require-user-agent", "last"}

func replayCommand(o *options) *cobra.Command {
	var request api.ReplayRequest
	var host string
	cmd := &cobra.Command{
		Use:   "replay (--policy <name> [draft flags] | <log>... --config <file>)",
		Short: "Shows whom a limit would have refused, before it is enforced",
		Long: `Runs policies over past requests, as if they had been enforced. It changes
nothing.

Live, with --policy: asks the running server to try a draft of a
rate_limit or an abuse_defense on the requests that it has seen lately. A
setting without a flag stays as it is. A list flag replaces the whole list; ""
clears it.

Offline, with logs: runs every HTTP policy of --config over access logs, and
needs no server. A log is Caddy's own, or in the combined format, and may be
compressed with gzip or zstd; - is standard input.`,
		Example: `  caddy guard replay --policy shop --rate 10/s --burst 40 --last 30m
  caddy guard replay access.log access-*.log.gz --config Caddyfile.new`,
	}
	flags := cmd.Flags()
	flags.StringVar(&request.Policy, "policy", "", "The rate_limit or abuse_defense whose recent requests to replay")
	flags.StringVar(&request.Rate, "rate", "", "Draft rate, such as 20/s; 0/s for none")
	finish := addSettingsFlags(cmd, &request.Settings)
	flags.Var(durationFlag{&request.Last}, "last", "How far back to look (default 15m)")
	flags.StringVar(&host, "host", "", "The host[:port] of the requests in a log that has none")

	cmd.RunE = func(cmd *cobra.Command, logs []string) error {
		if len(logs) > 0 {
			if i := slices.IndexFunc(draftFlags, flags.Changed); i >= 0 {
				return fmt.Errorf("--%s is for a live replay, and %q was taken for a log: to replay logs, write the draft in --config", draftFlags[i], logs[0])
			}
			return replayLogs(cmd, o, logs, host)
		}
		switch {
		case request.Policy == "":
			return errors.New("there is nothing to replay: write --policy <name> for a running rate_limit or abuse_defense, or <log>... --config <file>")
		case host != "":
			return errors.New("--host is for replaying logs: remove it")
		}
		if err := finish(); err != nil {
			return err
		}
		return post(cmd, o, "replay", request, showLiveReplay)
	}
	return cmd
}

func showLiveReplay(w io.Writer, replay api.LiveReplay) {
	facts := newTable(w, "Policy", replay.Policy)
	facts.row("Draft", describeDraft(replay.Draft))
	facts.row("Covers", "the last "+brief(time.Duration(replay.CoveredSeconds*float64(time.Second))))
	facts.row("Requests", describeRequests(replay.ReplaySummary))
	facts.row("Clients", fmt.Sprint(replay.Clients))
	facts.row("Would block", describeRefusals(replay.ReplaySummary))
	if peak, suggested := replay.Peak, replay.Suggested; peak != nil && suggested != nil {
		facts.row("Peak", fmt.Sprintf("%d in a minute (%s), %d in a second", peak.PerMinute, peak.Client, peak.PerSecond))
		facts.row("Suggested", strings.TrimSuffix(fmt.Sprintf("--rate %s --burst %d", suggested.Rate, suggested.Burst), " --burst 0"))
	}
	facts.flush()
	showReplayClients(w, replay.TopClients, "REQUESTS", func(c api.ReplayClient) string { return fmt.Sprint(c.Requests) })
	showReplayNotes(w, replay.Notes)
}
