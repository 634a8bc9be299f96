package logwalk

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strconv"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp/headers"
	maphandler "github.com/caddyserver/caddy/v2/modules/caddyhttp/map"
	"github.com/tidwall/gjson"
)

// caseStep is what a handler of Caddy's or of another plugin does to a case. Only those that
// have no effect beyond the request are loaded. It returns nil for one that passes it on.
func caseStep(ctx caddy.Context, name string, raw json.RawMessage) (step, error) {
	config := gjson.ParseBytes(raw)
	switch name {
	case "vars", "map", "headers":
		module, err := ctx.LoadModuleByID("http.handlers."+name, raw)
		switch h := module.(type) {
		case *caddyhttp.VarsMiddleware:
			return settingVariables(h), nil
		case *maphandler.Handler:
			return mapping(h), nil
		case *headers.Handler:
			return settingHeaders(h.Request), nil
		}
		return nil, err
	case "authentication":
		return signingInAsGiven, nil
	case "static_response", "error":
		return answering(name, config), nil
	case "reverse_proxy":
		if copied, is := forwardAuth(config); is {
			return copyingGiven(copied), nil
		}
		return answerAs(name), nil
	case "file_server", "metrics":
		if !config.Get("pass_thru").Bool() {
			return answerAs(name), nil
		}
	}
	return nil, nil
}

// answering is for a handler whose status is in the config.
func answering(name string, config gjson.Result) step {
	written, aborts := config.Get("status_code").String(), config.Get("abort").Bool()
	if written == strconv.Itoa(http.StatusEarlyHints) {
		return nil
	}
	if name == "error" {
		written = cmp.Or(written, strconv.Itoa(http.StatusInternalServerError))
	}
	answer := answerAs(name)
	return func(v *Visit, whyUnknown string) bool {
		if whyUnknown == "" {
			v.status, _ = strconv.Atoi(v.replacer().ReplaceAll(written, "")) // without one, the case's stands
			v.aborted = aborts
		}
		return answer(v, whyUnknown)
	}
}

// Walk takes a case through an app that was loaded for [Loader.Cases]. begin lets the
// caller mark the request, so that its matchers can tell it from a real one.
func (a *App) Walk(d Description, begin func(*Visit)) (way Way, err error) {
	record := d.record()
	s, err := serverFor(a.servers, record, &way, func(*server) {})
	if err != nil {
		return way, err
	}
	if d.Peer != "" && d.Peer != d.Client && !s.mayTrust(d.Peer) {
		return way, fmt.Errorf("peer: %s is not in the server's trusted_proxies, so it would be taken for the client: add it there, or remove peer", d.Peer)
	}
	v := s.describedVisit(record, &described{Description: d, complete: true})
	begin(v)
	if a.Front != nil && a.Front(v, "") || v.take(s.wrappers, "") {
		return way, nil
	}
	if s.wayFor(v).claim == noClaim {
		return way, errors.New("url: no site of the config has this host: correct the URL, or set the variable that the site's address comes from")
	}
	v.walk(s.wayFor(v).routes, "")
	way.AnsweredBy, way.Status, way.Aborted, way.Unsure = v.answeredBy, v.status, v.aborted, v.mayHaveEnded
	return way, nil
}

// mayTrust takes the operator's word where the proxies are not written in the config.
func (s *server) mayTrust(peer string) bool {
	source := gjson.GetBytes(s.config.TrustedProxiesRaw, "source")
	return source.Exists() && source.Str != "static" || s.listsAsProxy(peer)
}
