package cli

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/caddyguard/caddy-guard/engine/api"
)

func refreshCommand(o *options) *cobra.Command {
	var accept bool
	cmd := &cobra.Command{
		Use:   "refresh [<policy>] [--accept]",
		Short: "Fetches URLs and DNS names now",
		Long: `Fetches the URLs and DNS names of one policy or locator, or of all, without
waiting for their turn, and shows each result. It counts against a publisher's
quota. A bad answer changes nothing, and makes the command fail.

An answer that has shrunk or grown suspiciously is held, and the last good data
keeps serving. --accept fetches the held sources again and takes their answers,
unless they have since gone wrong in another way.`,
		Example: `  caddy guard refresh
  caddy guard refresh drop --accept`,
		Args: arguments(0, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			body, err := json.Marshal(api.RefreshRequest{Policy: strings.Join(args, ""), Accept: accept})
			if err != nil {
				return err
			}
			result, err := callFor(cmd, o, http.MethodPost, "refresh", body, showRefresh)
			for _, source := range result.Sources {
				if source.Error != "" {
					return fmt.Errorf("%s could not be refreshed", source.Path)
				}
			}
			return err
		},
	}
	cmd.Flags().BoolVar(&accept, "accept", false, "Take the answers that are held")
	return cmd
}

func showRefresh(w io.Writer, result api.RefreshResult) {
	if len(result.Sources) == 0 {
		fmt.Fprintln(w, "There is no URL or DNS name to fetch. Files are watched, and need no command.")
		return
	}
	table := newTable(w, "SOURCE", "ENTRIES", "AGE", "RESULT")
	for _, source := range result.Sources {
		table.row(source.Path, fmt.Sprint(source.Entries), ageOf(source.FileStatus), strings.TrimSuffix(source.Result+": "+source.Error, ": "))
	}
	table.flush()
}

func ageOf(file api.FileStatus) string {
	if file.Missing {
		return ""
	}
	return brief(time.Duration(file.AgeSeconds) * time.Second)
}
