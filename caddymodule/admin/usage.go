package admin

import (
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"strings"

	"github.com/caddyguard/caddy-guard/caddymodule/internal/usagecsv"
	"github.com/caddyguard/caddy-guard/engine"
	"github.com/caddyguard/caddy-guard/engine/api"
	"github.com/caddyguard/caddy-guard/internal/suggest"
)

// listUsage answers with a page in JSON, or for format=csv with every row.
func listUsage(w http.ResponseWriter, r *http.Request, e *engine.Engine) error {
	request, csv, err := usageRequest(r)
	if err != nil {
		return asAPIError(err)
	}
	if !csv {
		return answer(func(e *engine.Engine, _ *http.Request) (api.UsageList, error) { return e.Control().Usage(request) })(w, r, e)
	}
	request.Limit = 10_000
	page, err := e.Control().Usage(request)
	if err != nil {
		return asAPIError(err)
	}
	// A file has no place to say that it is incomplete, and would be billed on.
	if len(page.Problems) > 0 {
		return failure(http.StatusServiceUnavailable, errors.New(strings.Join(page.Problems, "; ")))
	}
	w.Header().Set("Content-Type", "text/csv; charset=utf-8")
	w.Header().Set("Cache-Control", "no-store")
	for {
		if err = usagecsv.Write(w, page.Usage, request.After == ""); err == nil && page.Next == "" {
			return nil
		} else if err == nil {
			request.After = page.Next
			page, err = e.Control().Usage(request)
		}
		if err != nil {
			panic(http.ErrAbortHandler) // the client must not take a part for the whole
		}
	}
}

func usageRequest(r *http.Request) (request api.UsageRequest, csv bool, err error) {
	if err := onlyParameters(r, "policy", "key", "period", "search", "limit", "after", "format"); err != nil {
		return request, false, err
	}
	query := r.URL.Query()
	request = api.UsageRequest{Policy: query.Get("policy"), Key: query.Get("key"), Period: query.Get("period"), Search: query.Get("search"), After: query.Get("after")}
	if request.Limit, err = strconv.Atoi(query.Get("limit")); query.Has("limit") && (err != nil || request.Limit == 0) {
		return request, false, fmt.Errorf("limit: %.40q is not a number of rows: use one such as 100", query.Get("limit"))
	}
	switch format := fmt.Sprintf("%.40s", query.Get("format")); {
	case format == "" || format == "json":
		return request, false, nil
	case format != "csv":
		return request, false, fmt.Errorf("format: %q is not known: %s", format, suggest.Fix(format, []string{"json", "csv"}))
	case query.Has("limit") || query.Has("after"):
		return request, false, errors.New("the CSV has no pages: remove limit and after")
	}
	return request, true, nil
}
