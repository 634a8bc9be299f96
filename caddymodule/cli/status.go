package cli

import (
	"fmt"
	"io"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/caddyguard/caddy-guard/caddymodule/internal/shortlist"
	"github.com/caddyguard/caddy-guard/engine"
	"github.com/caddyguard/caddy-guard/engine/api"
)

func statusCommand(o *options) *cobra.Command {
	var search string
	var all bool
	cmd := &cobra.Command{
		Use:   "status [<policy>] [--search <words>] [--all]",
		Short: "Shows each policy's condition and counts, the files and the stores",
		Long: `Shows each policy's condition, its counts on this node for the last 1, 15 and
60 minutes and how full its table is, then the age of each file and the health
of each store. Of more than 20 policies it lists the faults, and then those
that refuse most.

  Enforcing       It refuses the clients that it objects to
  LogOnly         It counts the clients that it would refuse, and serves them
  Off             It judges nothing
  NoRoutes        It is attached nowhere
  Shedding        The upstream of a load_shed is overloaded
  StoreDown       Its store does not answer, so it follows on_store_error
  SourceMissing   An optional URL or DNS name has given no data yet
  SourceHeld      A fetched list looks wrong, so the last good one serves
  ClientIPHidden  A proxy that Caddy does not trust hides the visitors
  TableFull       New keys have found no room in the last minute
  CountsNotSaved  A restart would lose the counts of a quota
  SecretNotStored Passes will not outlast this process, or work on another node
  InvalidPolicy   A stored override was rejected
  Pending         An override has not reached the store yet`,
		Args: arguments(0, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			query := url.Values{"policy": args}
			if search != "" {
				query.Set("search", search)
			}
			if !all && !o.json && len(args) == 0 {
				query.Set("limit", fmt.Sprint(screenful))
			}
			return get(cmd, o, "status?"+query.Encode(), func(w io.Writer, status shortlist.Status) { showStatus(w, status, all) })
		},
	}
	cmd.Flags().StringVar(&search, "search", "", "Only the policies with these words in their site, name, kind, mode, condition or store")
	cmd.Flags().BoolVar(&all, "all", false, "List every policy and file, however many there are")
	return cmd
}

func showStatus(w io.Writer, status shortlist.Status, all bool) {
	switch totals := status.Totals; {
	case totals != nil && totals.Matching > len(status.Policies):
		showShortlist(w, status)
	case totals != nil && totals.Matching == 0 && totals.Policies > 0:
		fmt.Fprintln(w, "No policy matches. A site goes by its first address; `caddy guard explain --url` follows any.")
	case len(status.Policies) == 0:
		fmt.Fprintln(w, "The running config has no policies.")
	default:
		showConditions(w, status.Policies)
		showCounts(w, status.Policies)
		showStart(w, status.Status)
		showReasons(w, status.Status)
		showLoads(w, status.Policies)
	}
	if all {
		showFiles(w, status.Files)
	} else {
		showTroubledFiles(w, status.Files)
	}
	showStores(w, status.Stores, status.Time)

	reach := `kept on this node (there is no store named "default")`
	if status.Overrides.Shared {
		reach = `shared through the store "default"`
	}
	fmt.Fprintf(w, "\nOverrides: %d, %s. There is room for %d of each kind.\n", status.Overrides.Count, reach, status.Overrides.Limit)
	showLines(w, "Warning: ", status.Overrides.Problems)
	showBanTotals(w, status.Bans)
}

func showConditions(w io.Writer, policies []api.PolicyStatus) {
	table := newTable(w, "POLICY", "KIND", "MODE", "RATE", "KEYS", "CONDITION")
	var messages []string
	names := map[string][]string{}
	for _, p := range policies {
		rate, keys := p.Effective.Rate, ""
		// In this column 0/s would read as a trap, which refuses everything.
		if p.Kind == engine.KindAbuseDefense && strings.HasPrefix(rate, "0/") {
			rate = "none"
		}
		if p.Effective.Burst != 0 {
			rate += fmt.Sprint(" burst ", p.Effective.Burst)
		}
		if p.Effective.Rate != p.Configured.Rate || p.Effective.Burst != p.Configured.Burst {
			rate += " (override)"
		}
		if p.Keys != nil {
			keys = fmt.Sprintf("%d of %d", p.Keys.Used, p.Keys.Capacity)
		}
		if p.Store != "" {
			keys = "in store " + p.Store
		}
		table.row(p.Name, string(p.Kind), string(p.Mode), rate, keys, string(p.Condition))
		if names[p.Message] == nil {
			messages = append(messages, p.Message)
		}
		names[p.Message] = append(names[p.Message], p.Name)
	}
	table.flush()

	fmt.Fprintln(w)
	for _, message := range messages {
		subject := strings.Join(names[message], ", ")
		if n := len(names[message]); n > 4 {
			subject = fmt.Sprintf("%s and %d more", names[message][0], n-1)
		}
		fmt.Fprintln(w, safe(subject+": "+message))
	}
}

func showCounts(w io.Writer, policies []api.PolicyStatus) {
	fmt.Fprintln(w)
	headings := []string{"POLICY", "LAST", "ALLOWED", "WOULD BLOCK", "BLOCKED", "FAIL OPEN", "BLOCK RATE"}
	if slices.ContainsFunc(policies, func(p api.PolicyStatus) bool { return p.Challenges }) {
		headings = append(headings, "CHALLENGED", "PASSED")
	}
	table := newTable(w, headings...)
	for _, p := range policies {
		for i, period := range []api.Period{p.Counts.Minute, p.Counts.Quarter, p.Counts.Hour} {
			if i < 2 && p.Counts.Hour == (api.Period{}) {
				continue // one line says as much of an idle policy
			}
			rate := fmt.Sprintf("%.1f%%", 100*period.BlockRate)
			if period.WouldBlock > 0 {
				rate += fmt.Sprintf(" (+%.1f%% would)", 100*period.WouldBlockRate)
			}
			cells := []string{p.Name, [...]string{"1m", "15m", "60m"}[i],
				fmt.Sprint(period.Allowed), fmt.Sprint(period.WouldBlock), fmt.Sprint(period.Blocked), fmt.Sprint(period.FailOpen), rate,
				fmt.Sprint(period.Challenged), fmt.Sprint(period.Passed)}
			table.row(cells[:len(headings)]...)
		}
	}
	table.flush()
}

// showStart says where the counts begin, if that is within the hour that they claim.
func showStart(w io.Writer, status api.Status) {
	if age := status.Time.Sub(status.Started); age < time.Hour {
		fmt.Fprintf(w, "Caddy started %s ago, and the counts reach no further back.\n", brief(age))
	}
}

func showReasons(w io.Writer, status api.Status) {
	if !slices.ContainsFunc(status.Policies, hasObjected) {
		return
	}
	fmt.Fprintln(w)
	table := newTable(w, "POLICY", "IN THE LAST", "REFUSED", "WOULD REFUSE")
	for _, p := range status.Policies {
		if hasObjected(p) {
			table.row(p.Name, brief(status.Time.Sub(p.Since)), describeReasons(p.Refusals), describeReasons(p.WouldRefuse))
		}
	}
	table.flush()
}

func hasObjected(p api.PolicyStatus) bool { return len(p.Refusals)+len(p.WouldRefuse) > 0 }

func showFiles(w io.Writer, files []api.FileStatus) {
	if len(files) == 0 {
		return
	}
	fmt.Fprintln(w)
	table := newTable(w, "FILE", "ENTRIES", "AGE", "STATE")
	for _, file := range files {
		state := "ok"
		if file.Stale {
			state = "stale"
		}
		if file.Missing {
			state = "no data yet: " + file.Error
		} else if file.Error != "" {
			state = strings.TrimPrefix(state+"; serving the last good data: "+file.Error, "ok; ")
		}
		table.row(file.Path, fmt.Sprint(file.Entries), ageOf(file), state)
	}
	table.flush()
}

func showStores(w io.Writer, stores []api.StoreStatus, now time.Time) {
	if len(stores) == 0 {
		return
	}
	fmt.Fprintln(w)
	table := newTable(w, "STORE", "ADDRESS", "STATE", "FOR", "KEYS", "LAST ERROR")
	for _, store := range stores {
		state := "down"
		if store.Up {
			state = "up"
		}
		keys := fmt.Sprintf("%d/%d", store.Keys, store.MaxKeys)
		if store.Full {
			keys += " (full)"
		}
		table.row(store.Name, store.Address, state, brief(now.Sub(store.Since)), keys, store.Error)
	}
	table.flush()
}
