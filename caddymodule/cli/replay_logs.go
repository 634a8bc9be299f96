package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/caddyguard/caddy-guard/caddymodule"
	"github.com/caddyguard/caddy-guard/caddymodule/internal/accesslog"
	"github.com/caddyguard/caddy-guard/engine/api"
)

// logReplayFlags belong to a replay of logs.
type logReplayFlags struct {
	host string
	all  bool
}

func replayLogs(cmd *cobra.Command, o *options, names []string, flags logReplayFlags, most *percent) error {
	if strings.Contains(flags.host, "/") {
		return fmt.Errorf("--host %q is not a host: write one such as example.com or example.com:8443", flags.host)
	}
	config, err := o.offlineConfig("replay", names)
	if err != nil {
		return err
	}
	var input logFiles
	defer input.close()
	for _, name := range names {
		if err := input.open(name); err != nil {
			return err
		}
	}
	stopProgress := input.showProgress()
	replay, err := caddymodule.ReplayLogs(config, input.logs, flags.host)
	stopProgress()
	switch {
	case err != nil:
		return err
	case replay.Requests == 0 && replay.Unreadable > 0:
		return fmt.Errorf("no line could be read as a request; the first is %s", replay.Examples[0])
	case replay.Requests == 0 && replay.Other > 0:
		return errors.New("no line is an access log entry: give the site a `log` directive, and replay what that writes")
	case replay.Requests == 0:
		// To report that nothing would be blocked would pass a draft that met no traffic.
		return errors.New(strings.Join(append([]string{"the logs have no lines: name logs that have requests in them."}, replay.Notes...), " "))
	case replay.UnmatchedRequests == replay.Requests && replay.WouldBlock == 0:
		return fmt.Errorf("%s, for %s, matched no site of the config: replay against the config that has that site, or add the host to the site's address",
			theRequests(replay.Requests), safe(strings.Join(replay.UnmatchedHosts, ", ")))
	case o.json:
		err = printJSON(cmd.OutOrStdout(), replay)
	default:
		showLogReplay(cmd.OutOrStdout(), replay, flags.all)
	}
	return cmp.Or(err, most.check(replay.ReplaySummary, judgedAny(replay)))
}

func judgedAny(replay *caddymodule.LogReplay) bool {
	return slices.ContainsFunc(replay.Policies, func(p api.ReplayedPolicy) bool { return p.Judged > 0 })
}

func theRequests(count uint64) string {
	if count == 1 {
		return "the one request in the logs"
	}
	return fmt.Sprintf("all %d requests in the logs", count)
}

// describeLogRefusals never gives a bare 0 for requests that no policy saw.
func describeLogRefusals(replay *caddymodule.LogReplay) string {
	switch {
	case !judgedAny(replay):
		return "unknown: no policy judged any request"
	case replay.WouldBlock == 0 && replay.UnmatchedRequests > 0:
		return fmt.Sprintf("none of the %d that matched a site", replay.Requests-replay.UnmatchedRequests)
	}
	return describeRefusals(replay.ReplaySummary)
}

// logFiles are the open logs, and how much of them has been read.
type logFiles struct {
	logs  []accesslog.Log
	files []*os.File
	infos []os.FileInfo
	read  atomic.Int64
}

func (in *logFiles) open(name string) (err error) {
	file := os.Stdin
	if name == "-" {
		name = "standard input"
	} else if file, err = os.Open(name); err != nil {
		return in.openPattern(name, err)
	}
	in.files = append(in.files, file)
	info, err := file.Stat()
	switch {
	case err != nil:
		return err
	case info.IsDir():
		return fmt.Errorf("%s is a directory: name the logs in it, such as %s", name, filepath.Join(name, "*.log*"))
	case slices.ContainsFunc(in.infos, func(other os.FileInfo) bool { return os.SameFile(info, other) }):
		return fmt.Errorf("%s is named twice, which would count its requests twice: name it once", name)
	}
	in.infos = append(in.infos, info)
	in.logs = append(in.logs, accesslog.Log{Name: name, Reader: countingReader{file, &in.read}})
	return nil
}

// openPattern expands a pattern for the shells that do not.
func (in *logFiles) openPattern(pattern string, notFound error) error {
	names, _ := filepath.Glob(pattern) // a malformed pattern is a file that is not there
	if len(names) == 0 || slices.Contains(names, pattern) {
		return notFound
	}
	for _, name := range names {
		if err := in.open(name); err != nil {
			return err
		}
	}
	return nil
}

func (in *logFiles) close() {
	for _, file := range in.files {
		file.Close()
	}
}

type countingReader struct {
	io.Reader
	read *atomic.Int64
}

func (r countingReader) Read(buffer []byte) (int, error) {
	n, err := r.Reader.Read(buffer)
	r.read.Add(int64(n))
	return n, err
}

// showProgress keeps one line up to date, if standard error is a terminal.
func (in *logFiles) showProgress() (stop func()) {
	if !term.IsTerminal(int(os.Stderr.Fd())) {
		return func() {}
	}
	var total int64
	for _, info := range in.infos {
		total += info.Size()
	}
	sized := total > 0 && !slices.ContainsFunc(in.infos, func(info os.FileInfo) bool { return !info.Mode().IsRegular() })
	const width = 50
	done := make(chan struct{})
	var showing sync.WaitGroup
	showing.Go(func() {
		for ticks := time.Tick(200 * time.Millisecond); ; {
			select {
			case <-done:
				fmt.Fprintf(os.Stderr, "\r%*s\r", width, "")
				return
			case <-ticks:
			}
			read := in.read.Load()
			line := fmt.Sprintf("Replaying: %.1f MB", float64(read)/1e6)
			if sized {
				line += fmt.Sprintf(" of %.1f MB (%d%%)", float64(total)/1e6, min(100*read/total, 100))
			}
			fmt.Fprintf(os.Stderr, "\r%-*s", width, line)
		}
	})
	return func() {
		close(done)
		showing.Wait()
	}
}

func showLogReplay(w io.Writer, replay *caddymodule.LogReplay, all bool) {
	facts := newTable(w, "Requests", describeRequests(replay.ReplaySummary))
	if replay.UnmatchedRequests > 0 {
		facts.row("Matched no site", fmt.Sprintf("%d, for %s", replay.UnmatchedRequests, strings.Join(replay.UnmatchedHosts, ", ")))
	}
	facts.row("Would block", describeLogRefusals(replay))
	facts.row("Lines", fmt.Sprintf("%d: %d unreadable, %d not about a request", replay.Lines, replay.Unreadable, replay.Other))
	for _, example := range replay.Examples {
		facts.row("Unreadable", example)
	}
	facts.flush()

	showReplayedPolicies(w, replay.Policies, all)
	showReplayClients(w, replay.TopClients, "POLICY", func(c api.ReplayClient) string { return c.Policy })
	showCrawlers(w, replay.Crawlers)
	showUnjudged(w, replay.Unjudged, all)
	showReplayNotes(w, replay.Notes)
}

// showReplayedPolicies lists those that objected, the busiest first, and only counts the rest.
func showReplayedPolicies(w io.Writer, policies []api.ReplayedPolicy, all bool) {
	shown := slices.DeleteFunc(slices.Clone(policies), func(p api.ReplayedPolicy) bool { return !all && p.WouldBlock+p.Counted == 0 })
	slices.SortStableFunc(shown, func(a, b api.ReplayedPolicy) int { return cmp.Compare(b.WouldBlock, a.WouldBlock) })
	fmt.Fprintln(w)
	if len(shown) > 0 {
		rows := newTable(w, "POLICY", "KIND", "JUDGED", "EXEMPT", "WOULD BLOCK", "DETAILS")
		for _, p := range shown {
			rows.row(p.Policy, string(p.Kind), fmt.Sprint(p.Judged), fmt.Sprint(p.Exempt), fmt.Sprint(p.WouldBlock), describePolicyReplay(p))
		}
		rows.flush()
	}
	if quiet := len(policies) - len(shown); quiet > 0 {
		idle := len(slices.DeleteFunc(slices.Clone(policies), func(p api.ReplayedPolicy) bool { return p.Judged+p.AsMatcher > 0 }))
		fmt.Fprintf(w, "%s refused nothing, and %d of them judged no request. --all lists every policy.\n", counted(quiet, "policy", "policies"), idle)
	}
}

// showUnjudged has one row for each cause, unless all is set.
func showUnjudged(w io.Writer, gaps []api.Unjudged, all bool) {
	if len(gaps) == 0 {
		return
	}
	fmt.Fprintln(w)
	rows := newTable(w, "COULD NOT JUDGE", "REQUESTS", "WHY")
	for len(gaps) > 0 {
		first, others := gaps[0], 0
		gaps = slices.DeleteFunc(slices.Clone(gaps[1:]), func(gap api.Unjudged) bool {
			if all || gap.Reason != first.Reason {
				return false
			}
			first.Requests, others = first.Requests+gap.Requests, others+1
			return true
		})
		if others > 0 {
			first.Policy += fmt.Sprintf(" and %d more", others)
		}
		requests := "all"
		if first.Requests > 0 {
			requests = fmt.Sprint(first.Requests)
		}
		rows.row(first.Policy, requests, first.Reason)
	}
	rows.flush()
}

func describePolicyReplay(p api.ReplayedPolicy) string {
	details := []string{describeReasons(p.ByReason)}
	if p.Off {
		details = append(details, "mode off")
	}
	if p.WouldChallenge > 0 {
		details = append(details, fmt.Sprintf("would challenge %d", p.WouldChallenge))
	}
	if p.Counted > 0 {
		details = append(details, fmt.Sprintf("marked by action count %d", p.Counted))
	}
	if p.AsMatcher > 0 {
		details = append(details, fmt.Sprintf("asked as a matcher %d", p.AsMatcher))
	}
	return strings.TrimPrefix(strings.Join(details, ", "), ", ")
}
