package cli

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/caddyguard/caddy-guard/caddymodule/internal/shortlist"
	"github.com/caddyguard/caddy-guard/engine/api"
)

// screenful is how many policies or files status lists before it picks among them.
const screenful = 20

// showShortlist gives each fault once, and then one line to each listed policy.
func showShortlist(w io.Writer, status shortlist.Status) {
	totals, unnamed := status.Totals, status.Totals.Faulty
	fmt.Fprintf(w, "%d policies, %d with a fault. Refused: %d in the last minute, %d in 15 minutes, %d in the hour.\n", totals.Policies, totals.Faulty,
		shortlist.Refused(totals.Counts.Minute), shortlist.Refused(totals.Counts.Quarter), shortlist.Refused(totals.Counts.Hour))
	showStart(w, status.Status)
	for _, fault := range totals.Faults {
		fmt.Fprintf(w, "\n%s\n", safe(fmt.Sprintf("%s in %s: %s", fault.Condition, firstOf(fault.Policies, fault.Count), fault.Message)))
		unnamed -= fault.Count
	}
	if unnamed > 0 {
		fmt.Fprintf(w, "\n%d more have other faults: list them with --search fault.\n", unnamed)
	}

	fmt.Fprintln(w)
	table := newTable(w, "POLICY", "KIND", "SITE", "CONDITION", "REFUSED 1M", "15M", "60M", "WOULD 15M", "REASONS")
	for _, p := range status.Policies {
		reasons := describeReasons(p.Refusals)
		if len(p.Refusals) > 0 && status.Time.Sub(p.Since) > time.Hour {
			reasons += " in " + brief(status.Time.Sub(p.Since))
		}
		table.row(p.Name, string(p.Kind), firstOf(p.Sites[:min(len(p.Sites), 1)], len(p.Sites)), string(p.Condition),
			fmt.Sprint(shortlist.Refused(p.Counts.Minute)), fmt.Sprint(shortlist.Refused(p.Counts.Quarter)),
			fmt.Sprint(shortlist.Refused(p.Counts.Hour)), fmt.Sprint(p.Counts.Quarter.WouldBlock), reasons)
	}
	table.flush()
	fmt.Fprintf(w, "These are %d of %d: faults, then those that refused most in 15 minutes. For others, give a policy, --search <site> or --all.\n",
		len(status.Policies), totals.Matching)
}

// firstOf spells the first few of count names.
func firstOf(names []string, count int) string {
	if count > len(names) {
		return fmt.Sprintf("%s and %d more", strings.Join(names, ", "), count-len(names))
	}
	return strings.Join(names, ", ")
}

// showTroubledFiles leaves out the healthy files, if there are many.
func showTroubledFiles(w io.Writer, files []api.FileStatus) {
	if len(files) <= screenful {
		showFiles(w, files)
		return
	}
	troubled := slices.DeleteFunc(slices.Clone(files), func(file api.FileStatus) bool { return !file.Stale && !file.Missing && file.Error == "" })
	showFiles(w, troubled)
	fmt.Fprintf(w, "\n%d of %d files are ok, and are listed only with --all.\n", len(files)-len(troubled), len(files))
}
