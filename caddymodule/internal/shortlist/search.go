package shortlist

import (
	"net/url"
	"slices"
	"strings"

	"github.com/caddyguard/caddy-guard/engine/api"
)

// word is one term of a search, in lower case. An operator pastes the URL from a
// customer's complaint, so the term also stands for its host.
type word struct{ text, host string }

func wordsOf(search string) (words []word) {
	for text := range strings.FieldsSeq(strings.ToLower(search)) {
		words = append(words, word{text, hostOf(text)})
	}
	return words
}

// hostOf is empty for an address without a host, such as ":8080".
func hostOf(address string) string {
	if !strings.Contains(address, "://") {
		address = "//" + address
	}
	u, err := url.Parse(address)
	if err != nil {
		return ""
	}
	return u.Hostname()
}

func matches(p *api.PolicyStatus, words []word) bool {
	return !slices.ContainsFunc(words, func(w word) bool { return !w.finds(p) })
}

func (w word) finds(p *api.PolicyStatus) bool {
	holds := func(field string) bool { return strings.Contains(strings.ToLower(field), w.text) }
	return slices.ContainsFunc([]string{p.Name, string(p.Kind), string(p.Mode), string(p.Condition), p.Store}, holds) ||
		w.text == "fault" && p.Fault || slices.ContainsFunc(p.Sites, holds) || slices.ContainsFunc(p.Sites, w.isServedBy)
}

// isServedBy follows Caddy, where a wildcard stands for one label.
func (w word) isServedBy(site string) bool {
	_, parent, isDomain := strings.Cut(w.host, ".")
	if site = strings.ToLower(site); w.host == "" || !strings.Contains(site, parent) {
		return false
	}
	host := hostOf(site)
	return host == w.host || isDomain && host == "*."+parent
}
