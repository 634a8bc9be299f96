package cli

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/caddyguard/caddy-guard/engine/api"
)

// draftFlags belong to a live replay.
var draftFlags = []string{"policy", "rate", "burst", "deny-cidr", "deny-user-agent", "require-user-agent", "last"}

func replayCommand(o *options) *cobra.Command {
	var request api.ReplayRequest
	var offline logReplayFlags
	var most percent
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
needs no server. A log is Caddy's own, Nginx Proxy Manager's, or in the combined
format, and may be compressed with gzip or zstd; - is standard input.`,
		Example: `  caddy guard replay --policy shop --rate 10/s --burst 40 --last 30m
  caddy guard replay access.log access-*.log.gz --config Caddyfile.new --fail-over 0.5`,
	}
	flags := cmd.Flags()
	flags.StringVar(&request.Policy, "policy", "", "The rate_limit or abuse_defense whose recent requests to replay")
	flags.StringVar(&request.Rate, "rate", "", "Draft rate, such as 20/s; 0/s for none")
	finish := addSettingsFlags(cmd, &request.Settings)
	flags.Var(durationFlag{&request.Last}, "last", "How far back to look (default 15m)")
	flags.StringVar(&offline.host, "host", "", "The host[:port] of the requests in a log that has none")
	flags.BoolVar(&offline.all, "all", false, "List the policies that refused nothing in the logs too")
	flags.Var(&most, "fail-over", "Exit 1 if more than this percentage of the requests would be refused")

	cmd.RunE = func(cmd *cobra.Command, logs []string) error {
		if len(logs) > 0 {
			if i := slices.IndexFunc(draftFlags, flags.Changed); i >= 0 {
				return fmt.Errorf("--%s is for a live replay, and %q was taken for a log: to replay logs, write the draft in --config", draftFlags[i], logs[0])
			}
			return replayLogs(cmd, o, logs, offline, &most)
		}
		switch {
		case request.Policy == "":
			return errors.New("there is nothing to replay: write --policy <name> for a running rate_limit or abuse_defense, or <log>... --config <file>")
		case offline.host != "":
			return errors.New("--host is for replaying logs: remove it")
		case offline.all:
			return errors.New("--all is for replaying logs: remove it")
		}
		if err := finish(); err != nil {
			return err
		}
		body, err := json.Marshal(request)
		if err != nil {
			return err
		}
		replay, err := callFor(cmd, o, http.MethodPost, "replay", body, showLiveReplay)
		return cmp.Or(err, most.check(replay.ReplaySummary, replay.Requests > 0))
	}
	return cmd
}

// percent is the value of --fail-over.
type percent struct {
	value float64
	given bool
}

func (p *percent) Type() string { return "percent" }

func (p *percent) String() string {
	if !p.given {
		return ""
	}
	return strconv.FormatFloat(p.value, 'f', -1, 64) + "%"
}

func (p *percent) Set(text string) (err error) {
	p.value, err = strconv.ParseFloat(strings.TrimSuffix(text, "%"), 64)
	if p.given = err == nil && p.value >= 0 && p.value <= 100; !p.given {
		return errors.New("write a percentage from 0 to 100, such as 0.5")
	}
	return nil
}

// check fails a replay that refused too much, and one that would pass only because it judged nothing.
func (p *percent) check(s api.ReplaySummary, judged bool) error {
	switch {
	case !p.given:
	case !judged:
		return errors.New("no request was judged, so --fail-over cannot pass the draft")
	// The margin keeps a share of exactly 0.57% from being over 0.57 by rounding.
	case 100*float64(s.WouldBlock) > p.value*float64(s.Requests)*(1+1e-12):
		return fmt.Errorf("the draft would refuse %d of %s, which is over the %s of --fail-over", s.WouldBlock, counted(s.Requests, "request", "requests"), p)
	}
	return nil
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
