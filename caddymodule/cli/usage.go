package cli

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"

	"github.com/spf13/cobra"

	"github.com/caddyguard/caddy-guard/caddymodule/internal/usagecsv"
	"github.com/caddyguard/caddy-guard/engine"
	"github.com/caddyguard/caddy-guard/engine/api"
)

// usagePerCall keeps each call of an export short for the server.
const usagePerCall = 10_000

func usageCommand(o *options) *cobra.Command {
	var request api.UsageRequest
	var csv bool
	cmd := &cobra.Command{
		Use:   "usage <limiter> [--key <value>] [--period <2026-12>] [--csv|--json]",
		Short: "Lists what each key has used of a calendar quota, for billing",
		Long: `Lists what each key has used in this period and the three before it, newest
period first, and in each the key that has used most. With a store it covers
the whole fleet. A call whose cost comes from its answer is listed once it ends.

The table shows the first 100 rows. --csv and --json print all of them, and exit
with an error if a store or the storage could not be read.`,
		Example: `  caddy guard usage monthly
  caddy guard usage monthly --key acme
  caddy guard usage monthly --period 2026-12 --csv > december.csv`,
		Args: arguments(1, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			request.Policy = args[0]
			switch flags := cmd.Flags(); {
			case flags.Changed("key") && request.Key == "", flags.Changed("period") && request.Period == "":
				return errors.New("--key or --period is empty, which would list everything: give a value, or leave it out")
			case csv && o.json:
				return errors.New("--csv and --json are two formats: give one of them")
			case !csv && !o.json:
				return post(cmd, o, "usage", request, showUsage)
			}
			return exportUsage(cmd, o, request, csv, !cmd.Flags().Changed("limit"))
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&request.Key, "key", "", "Only the key with this `value`, or as the list shows it")
	flags.StringVar(&request.Period, "period", "", "Only this `period`, such as 2026-12, 2026-W49 or 2026-12-07")
	flags.StringVar(&request.Search, "search", "", "Only the keys with this `text` in their label, or on this plan")
	flags.IntVarP(&request.Limit, "limit", "n", 100, "How many rows to list, up to 100000")
	flags.StringVar(&request.After, "after", "", "Where the page before ended")
	flags.BoolVar(&csv, "csv", false, "Print CSV instead of a table")
	return cmd
}

func showUsage(w io.Writer, list api.UsageList) {
	if len(list.Usage) == 0 {
		fmt.Fprintln(w, "There is no such usage.")
	} else {
		table := newTable(w, "LABEL", "KEY", "PERIOD", "USED", "LIMIT", "PLAN")
		for _, u := range list.Usage {
			limit := usagecsv.Limit(u)
			if limit == "" {
				limit = u.Rate
			}
			if u.Granted > 0 {
				limit += fmt.Sprintf(" (%d granted)", u.Granted)
			}
			table.row(u.Label, u.Key, u.Period, fmt.Sprint(u.Used), limit, u.Plan)
		}
		table.flush()
	}
	if list.Next != "" {
		fmt.Fprintln(w, safe(fmt.Sprintf("\nThese are %d of %d. For the next page, add --after %s. For all, add --csv.", len(list.Usage), list.Total, list.Next)))
	}
	showLines(w, "Note: ", list.Notes)
	showLines(w, "Warning: ", list.Problems)
}

// exportUsage prints the pages as they come, so that a million rows take little memory.
func exportUsage(cmd *cobra.Command, o *options, request api.UsageRequest, csv, all bool) error {
	if all {
		request.Limit = usagePerCall
	}
	page, err := askUsage(o, request)
	if err != nil {
		return err
	}
	out, whole := bufio.NewWriter(cmd.OutOrStdout()), page
	if whole.Usage = []api.Usage{}; all {
		whole.Next = ""
	}
	// The rows go where the empty list is. A quotation mark in a text is escaped, so no text looks like that.
	opening, closing, _ := strings.Cut(compactJSON(whole), `"usage":[]`)
	if !csv {
		fmt.Fprint(out, opening, `"usage":[`)
	}
	for first, separator := true, "\n"; err == nil; first = false {
		if csv {
			err = usagecsv.Write(out, page.Usage, first)
		}
		for i := 0; !csv && i < len(page.Usage); i++ {
			fmt.Fprint(out, separator, compactJSON(page.Usage[i]))
			separator = ",\n"
		}
		if request.After = page.Next; err != nil || !all || page.Next == "" {
			break
		}
		page, err = askUsage(o, request)
	}
	if !csv && err == nil {
		fmt.Fprintln(out, "\n]"+closing)
	}
	showLines(cmd.ErrOrStderr(), "Note: ", whole.Notes)
	if err = errors.Join(err, out.Flush()); err == nil && len(whole.Problems) > 0 {
		err = errors.New("the list may be incomplete: " + strings.Join(whole.Problems, "; "))
	}
	return err
}

func compactJSON[T api.Usage | api.UsageList](value T) string {
	text, _ := json.Marshal(value) // these types have only texts and numbers
	return safeJSON(string(text))
}

func askUsage(o *options, request api.UsageRequest) (page api.UsageList, err error) {
	client, err := o.client()
	if err != nil {
		return page, err
	}
	body, _ := json.Marshal(request) // it has only texts and numbers
	answer, err := client.Call(http.MethodPost, "usage", body)
	if err == nil && json.Unmarshal(answer, &page) != nil {
		err = fmt.Errorf("the answer from %s is not the guard admin API's: check the address", client.Address)
	}
	return page, err
}

func grantCommand(o *options) *cobra.Command {
	var request api.GrantRequest
	cmd := &cobra.Command{
		Use:   "grant <limiter> <n> --key <value>",
		Short: "Tops up one key's calendar quota for this period",
		Long: `Adds to what one key may use until its month, week or day ends. It comes on top
of whatever plan applies, also after the plan has changed, and several grants
add up. A grant is an override: "caddy guard overrides" lists and removes it.`,
		Example: `  caddy guard grant monthly 500 --key acme --reason "ticket 4711"
  caddy guard grant tokens 2M --key acme`,
		Args: arguments(2, 2),
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			request.Policy = args[0]
			if request.Amount, err = engine.ParseCount(args[1]); err != nil {
				return err
			}
			return post(cmd, o, "grant", request, showChange)
		},
	}
	cmd.Flags().StringVar(&request.Key, "key", "", "The key with this `value`, or as usage shows it (required)")
	addReason(cmd, &request.Reason)
	return cmd
}

// labelled is a key as it is shown, with its label if it has one.
func labelled(key, label string) string {
	if label == "" {
		return key
	}
	return fmt.Sprintf("%s (%s)", key, label)
}
