package admin

import (
	"fmt"
	"net/http"
	"slices"
	"strconv"

	"github.com/caddyguard/caddy-guard/caddymodule"
	"github.com/caddyguard/caddy-guard/engine"
	"github.com/caddyguard/caddy-guard/engine/api"
	"github.com/caddyguard/caddy-guard/internal/suggest"
)

var routes = []route{
	{http.MethodGet, "status", answer(status)},
	{http.MethodGet, "top", answer(top)},
	{http.MethodGet, "bans", listBans},
	{http.MethodGet, "usage", listUsage},
	{http.MethodPost, "usage", command((*engine.Control).Usage)},
	{http.MethodPost, "grant", command((*engine.Control).Grant)},
	{http.MethodPost, "explain", withBody(explain)},
	{http.MethodPost, "reset", command((*engine.Control).Reset)},
	{http.MethodPost, "unban", command((*engine.Control).Unban)},
	{http.MethodPost, "search-bans", command((*engine.Control).SearchBans)},
	{http.MethodPost, "ban", command((*engine.Control).Ban)},
	{http.MethodPost, "exempt", command((*engine.Control).Exempt)},
	{http.MethodPost, "set", command((*engine.Control).Set)},
	{http.MethodPost, "mode", command((*engine.Control).SetMode)},
	{http.MethodPost, "refresh", withBody((*engine.Engine).Refresh)},
	{http.MethodGet, "overrides", answer(listOverrides)},
	{http.MethodDelete, "overrides/", answer(removeOverride)},
	{http.MethodPost, "replay", withBody((*engine.Engine).Replay)},
}

// explain asks the app, which unlike the engine knows the routes.
func explain(e *engine.Engine, request api.ExplainRequest) (api.Explanation, error) {
	if app := caddymodule.ActiveApp(); app != nil {
		return app.Explain(request)
	}
	return e.Control().Explain(request)
}

func top(e *engine.Engine, r *http.Request) (api.Top, error) {
	if err := onlyParameters(r, "policy", "limit"); err != nil {
		return api.Top{}, err
	}
	query := r.URL.Query()
	most, err := strconv.Atoi(query.Get("limit"))
	if query.Has("limit") && (err != nil || most == 0) {
		return api.Top{}, fmt.Errorf("limit: %.40q is not a number of clients: use one such as 20", query.Get("limit"))
	}
	return e.Control().Top(query.Get("policy"), most)
}

func listOverrides(e *engine.Engine, r *http.Request) (api.OverrideList, error) {
	return e.Control().Overrides(), onlyParameters(r)
}

func removeOverride(e *engine.Engine, r *http.Request) (api.OverrideStatus, error) {
	if err := onlyParameters(r, "reason"); err != nil {
		return api.OverrideStatus{}, err
	}
	return e.Control().RemoveOverride(r.PathValue("id"), r.URL.Query().Get("reason"))
}

// onlyParameters refuses a query parameter that the route would ignore.
func onlyParameters(r *http.Request, known ...string) error {
	for name := range r.URL.Query() {
		if slices.Contains(known, name) {
			continue
		}
		if name = fmt.Sprintf("%.40s", name); len(known) == 0 {
			return fmt.Errorf("this route takes no parameter in its URL: remove %q", name)
		}
		return fmt.Errorf("this route has no parameter %q: %s", name, suggest.Fix(name, known))
	}
	return nil
}
