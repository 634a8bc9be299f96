package cli

import (
	"fmt"
	"io"
	"net/http"
	"net/url"
	"time"

	"github.com/spf13/cobra"

	"github.com/caddyguard/caddy-guard/engine/api"
)

func overridesCommand(o *options) *cobra.Command {
	list := &cobra.Command{
		Use:   "overrides",
		Short: "Lists the overrides that ban, exempt, set, mode and grant have made",
		Long: `Lists the overrides, oldest first.

  active   In force, saved and shared
  pending  In force on this node, but not yet saved or shared
  unused   This node has no such policy
  invalid  This node rejects it`,
		Args: onlySubcommands,
		RunE: func(cmd *cobra.Command, _ []string) error { return get(cmd, o, "overrides", showOverrides) },
	}
	var reason string
	remove := &cobra.Command{
		Use:   "remove <id>",
		Short: "Undoes an override, on every node",
		Args:  arguments(1, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			path := "overrides/" + url.PathEscape(args[0]) + "?" + url.Values{"reason": {reason}}.Encode()
			return call(cmd, o, http.MethodDelete, path, nil, showRemoval)
		},
	}
	addReason(remove, &reason)
	list.AddCommand(remove)
	return list
}

func showOverrides(w io.Writer, list api.OverrideList) {
	if len(list.Overrides) == 0 {
		fmt.Fprintln(w, "There are no overrides.")
	} else {
		showOverrideTable(w, list.Overrides)
	}
	showLines(w, "Warning: ", list.Problems)
}

func showOverrideTable(w io.Writer, overrides []api.OverrideStatus) {
	table := newTable(w, "ID", "OVERRIDE", "STATE", "MADE", "ENDS", "REASON")
	var notes []string
	for _, o := range overrides {
		ends := "never"
		if !o.Expires.IsZero() {
			ends = "in " + brief(time.Until(o.Expires))
		}
		table.row(o.ID, describe(o), string(o.State), brief(time.Since(o.Created))+" ago", ends, o.Reason)
		if o.Message != "" {
			notes = append(notes, o.ID+": "+o.Message)
		}
	}
	table.flush()
	showLines(w, "", notes)
}

func showRemoval(w io.Writer, o api.OverrideStatus) {
	fmt.Fprintln(w, safe(fmt.Sprintf("Removed override %s: %s.", o.ID, describe(o))))
	if o.Message != "" {
		fmt.Fprintln(w, safe("Pending: "+o.Message+"."))
	}
}

func describe(o api.OverrideStatus) string {
	target, key := labelled(o.Target, o.Label), labelled(o.Key, o.Label)
	switch {
	case o.Verb == api.VerbGrant:
		return fmt.Sprintf("grant %s %d to %s", o.Policy, o.Grant.Events, key)
	case o.Policy == "":
		return fmt.Sprintf("%s %s", o.Verb, target)
	case o.Target != "":
		return fmt.Sprintf("%s %s from %s", o.Verb, target, o.Policy)
	case o.Tier != "":
		return fmt.Sprintf("set %s %s for tier %s", o.Policy, o.Summary(), o.Tier)
	case o.Key != "":
		return fmt.Sprintf("set %s %s for %s", o.Policy, o.Summary(), key)
	}
	return fmt.Sprintf("set %s %s", o.Policy, o.Summary())
}
