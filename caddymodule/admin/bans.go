package admin

import (
	"bufio"
	"errors"
	"fmt"
	"net/http"
	"strconv"

	"github.com/caddyguard/caddy-guard/engine"
	"github.com/caddyguard/caddy-guard/engine/api"
	"github.com/caddyguard/caddy-guard/internal/suggest"
)

// listBans answers with a page in JSON, or for format=plain with every banned
// address on a line.
func listBans(w http.ResponseWriter, r *http.Request, e *engine.Engine) error {
	request, plain, err := banRequest(r)
	if err != nil {
		return asAPIError(err)
	}
	if !plain {
		return answer(func(e *engine.Engine, _ *http.Request) (api.BanList, error) { return e.Control().Bans(request) })(w, r, e)
	}
	networks, err := e.Control().BannedNetworks(request)
	if err != nil {
		return asAPIError(err)
	}
	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	w.Header().Set("Cache-Control", "no-store")
	out := bufio.NewWriterSize(w, 256<<10)
	for network := range networks {
		line := network.Addr().AppendTo(out.AvailableBuffer())
		if !network.IsSingleIP() {
			line = strconv.AppendInt(append(line, '/'), int64(network.Bits()), 10)
		}
		_, _ = out.Write(append(line, '\n')) // Flush returns the error
	}
	return out.Flush()
}

func banRequest(r *http.Request) (request api.BanRequest, plain bool, err error) {
	if err := onlyParameters(r, "policy", "client", "everywhere", "limit", "after", "format"); err != nil {
		return request, false, err
	}
	query := r.URL.Query()
	request = api.BanRequest{Policy: query.Get("policy"), Client: query.Get("client"), After: query.Get("after")}
	if query.Has("everywhere") {
		if request.Everywhere, err = strconv.ParseBool(query.Get("everywhere")); err != nil {
			return request, false, fmt.Errorf("everywhere: %.40q is not a flag: use true or false", query.Get("everywhere"))
		}
	}
	if request.Limit, err = strconv.Atoi(query.Get("limit")); query.Has("limit") && (err != nil || request.Limit == 0) {
		return request, false, fmt.Errorf("limit: %.40q is not a number of bans: use one such as 100", query.Get("limit"))
	}
	switch format := fmt.Sprintf("%.40s", query.Get("format")); {
	case format == "" || format == "json":
		return request, false, nil
	case format != "plain":
		return request, false, fmt.Errorf("format: %q is not known: %s", format, suggest.Fix(format, []string{"json", "plain"}))
	case query.Has("limit") || query.Has("after"):
		return request, false, errors.New("the plain list has no pages: remove limit and after")
	}
	return request, true, nil
}
