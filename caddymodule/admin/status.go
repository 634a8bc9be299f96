package admin

import (
	"fmt"
	"net/http"
	"strconv"

	"github.com/caddyguard/caddy-guard/caddymodule/internal/shortlist"
	"github.com/caddyguard/caddy-guard/engine"
	"github.com/caddyguard/caddy-guard/engine/api"
)

func status(e *engine.Engine, r *http.Request) (shortlist.Status, error) {
	if err := onlyParameters(r, "policy", "history", "search", "order", "limit"); err != nil {
		return shortlist.Status{}, err
	}
	query := r.URL.Query()
	most, err := strconv.Atoi(query.Get("limit"))
	if query.Has("limit") && (err != nil || most < 1) {
		return shortlist.Status{}, fmt.Errorf("limit: %.40q is not a number of policies: use one such as 20", query.Get("limit"))
	}
	whole, err := e.Control().Status(query.Get("policy"), api.HistoryScope(query.Get("history")))
	if err != nil {
		return shortlist.Status{}, err
	}
	return shortlist.Of(whole, shortlist.Request{Search: query.Get("search"), Order: query.Get("order"), Limit: most})
}
