package dashboard

import (
	"errors"
	"io"
	"net/http"
	"net/url"
	"strings"

	"github.com/caddyguard/caddy-guard/caddymodule/internal/adminclient"
)

// relay makes the page's call as any `caddy guard` verb would. No header
// passes in either direction, so the session's secret goes no further.
func relay(w http.ResponseWriter, r *http.Request, client adminclient.Client) {
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, adminclient.MaxBody))
	if err != nil {
		fail(w, http.StatusRequestEntityTooLarge, "the request is past the limit of 1 MiB: shorten its lists")
		return
	}
	route := url.URL{Path: r.URL.Path, RawQuery: r.URL.RawQuery}
	answer, err := client.Call(r.Method, strings.TrimPrefix(route.RequestURI(), adminclient.Prefix), body)
	if refusal, ok := errors.AsType[*adminclient.Error](err); ok {
		fail(w, refusal.Status, refusal.Message)
		return
	}
	if err != nil {
		fail(w, http.StatusBadGateway, "nothing answers at the admin address "+client.Address)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	_, _ = w.Write(answer) // the browser left
}
