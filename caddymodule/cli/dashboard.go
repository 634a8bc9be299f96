package cli

import (
	"fmt"
	"net/http"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/caddyguard/caddy-guard/caddymodule/internal/dashboard"
)

func dashboardCommand(o *options) *cobra.Command {
	var listen string
	cmd := &cobra.Command{
		Use:   "dashboard [--listen <address>]",
		Short: "Serves a page that shows and adjusts the policies",
		Long: `Serves the dashboard on loopback until it is interrupted, and prints a link.
The link signs in the first browser that opens it, and then no other.

For a remote server, run it there with --listen 127.0.0.1:2020 and forward the
port: ssh -L 2020:127.0.0.1:2020 <server>`,
		Args: arguments(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error { return serveDashboard(cmd, o, listen) },
	}
	cmd.Flags().StringVar(&listen, "listen", "127.0.0.1:0", "Loopback address to serve on; port 0 is any free port")
	return cmd
}

func serveDashboard(cmd *cobra.Command, o *options, listen string) error {
	client, err := o.client()
	if err != nil {
		return err
	}
	server, err := dashboard.Listen(listen, client)
	if err != nil {
		return fmt.Errorf("--listen: %w", err)
	}
	// A wrong address is better said here than behind a link that works once.
	if _, err := client.Call(http.MethodGet, "overrides", nil); err != nil {
		return err
	}

	ctx, stop := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	if o.json {
		err = printJSON(cmd.OutOrStdout(), map[string]string{"url": server.URL()})
	} else {
		_, err = fmt.Fprintf(cmd.OutOrStdout(), "The dashboard for Caddy at %s is ready. This link works once:\n\n  %s\n\nPress Ctrl+C to stop.\n",
			safe(client.Address), server.URL())
	}
	if err != nil {
		return err
	}
	return server.Serve(ctx)
}
