package cli

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"

	caddycmd "github.com/caddyserver/caddy/v2/cmd"
	"github.com/spf13/cobra"

	"github.com/caddyguard/caddy-guard/caddymodule/internal/adminclient"
)

// options are the flags that every verb has.
type options struct {
	address, config, adapter string
	json                     bool
}

// client finds the admin API as Caddy's own commands do.
func (o *options) client() (adminclient.Client, error) {
	address, err := caddycmd.DetermineAdminAPIAddress(o.address, nil, o.config, o.adapter)
	if err != nil {
		return adminclient.Client{}, fmt.Errorf("finding the admin address in --config: %w", err)
	}
	return adminclient.Client{Address: address}, nil
}

// offlineConfig adapts --config for a command that needs no server. files are the command's other inputs.
func (o *options) offlineConfig(verb string, files []string) ([]byte, error) {
	switch {
	case o.address != "":
		return nil, fmt.Errorf("this %s needs no server: remove --address", verb)
	case o.config == "-" && slices.Contains(files, "-"):
		return nil, errors.New("standard input cannot be both the config and another file: name a file for one of them")
	}
	config, _, _, err := caddycmd.LoadConfig(o.config, o.adapter)
	if err == nil && len(config) == 0 {
		err = fmt.Errorf("there are no policies to %s: add --config <Caddyfile or JSON>", verb)
	}
	return config, err
}

// get calls a route and prints its answer: as JSON with --json, else with show.
func get[Out any](cmd *cobra.Command, o *options, path string, show func(io.Writer, Out)) error {
	return call(cmd, o, http.MethodGet, path, nil, show)
}

// post is [get] for a route that takes a body.
func post[In, Out any](cmd *cobra.Command, o *options, path string, in In, show func(io.Writer, Out)) error {
	body, err := json.Marshal(in)
	if err != nil {
		return err
	}
	return call(cmd, o, http.MethodPost, path, body, show)
}

func call[Out any](cmd *cobra.Command, o *options, method, path string, body []byte, show func(io.Writer, Out)) error {
	_, err := callFor(cmd, o, method, path, body, show)
	return err
}

// callFor also returns the answer, for a command whose exit status depends on it.
func callFor[Out any](cmd *cobra.Command, o *options, method, path string, body []byte, show func(io.Writer, Out)) (out Out, err error) {
	client, err := o.client()
	if err != nil {
		return out, err
	}
	answer, err := client.Call(method, path, body)
	if err != nil {
		return out, err
	}
	if err := json.Unmarshal(answer, &out); err != nil {
		return out, fmt.Errorf("the answer from %s is not the guard admin API's: check the address (%w)", client.Address, err)
	}
	if o.json {
		// The answer itself, so that a newer server's fields are kept.
		return out, printJSON(cmd.OutOrStdout(), json.RawMessage(answer))
	}
	show(cmd.OutOrStdout(), out)
	return out, nil
}

// printJSON prints indented JSON that is safe for a terminal.
func printJSON[T any](w io.Writer, value T) error {
	var text bytes.Buffer
	encoder := json.NewEncoder(&text)
	encoder.SetIndent("", "  ")
	if err := encoder.Encode(value); err != nil {
		return err
	}
	_, err := io.WriteString(w, safeJSON(text.String()))
	return err
}
