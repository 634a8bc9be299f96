package logwalk

import (
	"cmp"
	"encoding/json"
	"net/http"
	"slices"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp/headers"
	"github.com/tidwall/gjson"
)

// forwardAuth recognises what that directive is adapted to: a reverse_proxy that lets a request
// go on after a 2xx, and only sets headers for it. copied names those headers.
func forwardAuth(config gjson.Result) (copied []string, is bool) {
	for _, response := range config.Get("handle_response").Array() {
		handlers := response.Get("routes.#.handle|@flatten").Array()
		onSuccess := slices.ContainsFunc(response.Get("match.status_code").Array(), func(code gjson.Result) bool { return code.Int() == 2 || code.Int()/100 == 2 })
		if !onSuccess || len(handlers) == 0 || slices.ContainsFunc(handlers, mayEndResponse) {
			continue
		}
		for _, handler := range handlers {
			var ops headers.HeaderOps
			if json.Unmarshal([]byte(handler.Get("request").Raw), &ops) == nil {
				copied = append(copied, namesChangedBy(&ops)...)
			}
		}
		return slices.Compact(slices.Sorted(slices.Values(copied))), true
	}
	return nil, false
}

func mayEndResponse(handler gjson.Result) bool {
	if handler.Get("handler").Str == "subroute" {
		return slices.ContainsFunc(handler.Get("routes.#.handle|@flatten").Array(), mayEndResponse)
	}
	return !slices.Contains([]string{"vars", "headers", "rewrite", "map", "log_append"}, handler.Get("handler").Str)
}

// wasTurnedAway takes a logged 401 for the answer of the authentication on its way.
func (v *Visit) wasTurnedAway() bool {
	return v.Record.Status == http.StatusUnauthorized && !v.Record.Refused
}

// authenticate goes by what happened when the request was served.
func authenticate(v *Visit, _ string) bool {
	switch {
	// The combined format has the name that was tried, even if it failed.
	case v.Record.User != "" && (v.Record.HasConnection || v.Record.Status != http.StatusUnauthorized):
		v.replacer().Set(userID, v.Record.User)
	case v.wasTurnedAway():
		return true
	default:
		v.userUnknown = true
	}
	return false
}

// copyingLogged is forward_auth for a logged request. Caddy logs a request as it
// came, so a header that was copied to it is known only from log_append.
func copyingLogged(names []string) step {
	return func(v *Visit, _ string) bool {
		if v.wasTurnedAway() {
			return true
		}
		v.LoadHeaders()
		for _, name := range names {
			value, appended := v.Record.Appended(name)
			if !appended {
				value = v.Request.Header.Get(name)
			}
			v.changedHeaders = slices.DeleteFunc(v.changedHeaders, func(changed string) bool { return changed == name })
			if v.Request.Header.Del(name); value != "" {
				v.Request.Header.Set(name, value)
			}
			if v.copied == nil {
				v.copied = map[string]bool{}
			}
			v.copied[name] = appended || value != ""
		}
		return false
	}
}

// copyingGiven is forward_auth for a case, whose headers stand for those of the service's answer too.
func copyingGiven(names []string) step {
	return func(v *Visit, whyUnknown string) bool {
		for _, name := range names {
			if v.Request.Header.Del(name); len(v.described.Header[name]) > 0 {
				v.Request.Header[name] = slices.Clone(v.described.Header[name])
			}
			v.setUnknown(Header(name), whyUnknown)
		}
		return false
	}
}

// signingInAsGiven checks no password. The user is the case's, or the one in its Basic credentials.
func signingInAsGiven(v *Visit, _ string) bool {
	basic, _, _ := v.Request.BasicAuth()
	if user := cmp.Or(v.described.Placeholders[userID], basic); user != "" {
		v.replacer().Set(userID, user)
		v.setFrom(Placeholder(userID), nil)
	}
	return false
}
