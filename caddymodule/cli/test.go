package cli

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/caddyguard/caddy-guard/caddymodule"
	"github.com/caddyguard/caddy-guard/caddymodule/internal/cases"
	"github.com/caddyguard/caddy-guard/engine/api"
)

func testCommand(o *options) *cobra.Command {
	var copyFlags []string
	cmd := &cobra.Command{
		Use:   "test --config <file> <cases.yaml>",
		Short: "Checks what a config does to some requests, with no server",
		Long: `Sends made-up requests through a config's HTTP policies, and exits 1 if one does
not get what its case expects. It starts no server, fetches nothing and writes
nothing. Cases run in order on one clock, so a ban can be earned and then seen.

  - name: the fourth call
    client: 203.0.113.8
    url: https://example.com/api
    repeat: 4
    expect: 429

expect is allow, challenge, drop or a status: what the last request gets. A case
may also have method, headers, body, status (the upstream's), after (a duration),
peer (a trusted proxy) and placeholders. The file - is standard input.`,
		Example: `  caddy guard test --config Caddyfile cases.yaml
  caddy guard test cases.yaml --copy https://example.com/list.txt=list.txt`,
		Args: arguments(1, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			config, err := o.offlineConfig("test", args)
			if err != nil {
				return err
			}
			file, all, err := readCases(args[0])
			if err != nil {
				return err
			}
			copies, err := readCopies(copyFlags)
			if err != nil {
				return err
			}
			report, err := caddymodule.RunCases(config, all, copies)
			if err != nil {
				return err
			}
			if o.json {
				err = printJSON(cmd.OutOrStdout(), report)
			} else {
				showTest(cmd.OutOrStdout(), file, report)
			}
			if len(report.Failures) > 0 {
				return fmt.Errorf("%d of %s failed", len(report.Failures), counted(report.Cases, "case", "cases"))
			}
			return err
		},
	}
	cmd.Flags().StringArrayVar(&copyFlags, "copy", nil, "A file that stands in for what a URL of the config answers, as `url=file`; repeatable")
	return cmd
}

func readCases(name string) (shown string, all []cases.Case, err error) {
	file := os.Stdin
	if name == "-" {
		name = "standard input"
	} else if file, err = os.Open(name); err != nil {
		return name, nil, err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, cases.MaxBytes+1))
	if err != nil {
		return name, nil, err
	}
	all, err = cases.Read(name, data)
	return name, all, err
}

func readCopies(flags []string) (map[string][]byte, error) {
	copies := map[string][]byte{}
	for _, flag := range flags {
		// A URL's query has such signs too.
		at := strings.LastIndexByte(flag, '=')
		if at <= 0 {
			return nil, errors.New("--copy needs a URL and a file, such as https://example.com/list.txt=list.txt")
		}
		data, err := os.ReadFile(flag[at+1:])
		if err != nil {
			return nil, fmt.Errorf("--copy: %w", err)
		}
		copies[flag[:at]] = data
	}
	return copies, nil
}

func showTest(w io.Writer, file string, report *cases.Report) {
	for _, f := range report.Failures {
		fmt.Fprintln(w, safe(fmt.Sprintf("FAIL %s (%s:%d)", f.Name, file, f.Line)))
		lines := []string{f.Request, fmt.Sprintf("expected %s, got %s", f.Expected, f.Got)}
		switch {
		case f.Problem != "":
			lines[1] = f.Problem
		case len(f.Policies) == 0:
			lines = append(lines, "no policy judged it")
		case f.FirstRefused > 1:
			lines[1] += fmt.Sprintf("; request %d was the first to be refused", f.FirstRefused)
		}
		for _, v := range f.Policies {
			lines = append(lines, describeVerdict(v))
		}
		showLines(w, "  ", lines)
		fmt.Fprintln(w)
	}
	showLines(w, "Note: ", report.Notes)
	if len(report.Failures) == 0 {
		fmt.Fprintln(w, counted(report.Cases, "case", "cases"), "passed.")
	}
}

// describeVerdict is one row of explain's table as a sentence.
func describeVerdict(v api.Verdict) string {
	text := fmt.Sprintf("%s %s: %s by %s", v.Kind, v.Policy, verdictOf(v), v.Rule)
	if v.Line != 0 {
		text += fmt.Sprintf(", at %s:%d", v.File, v.Line)
	}
	if left := quotaLeft(v); left != "" {
		text += "; " + left
	}
	return text
}
