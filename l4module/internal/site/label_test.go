package site

import (
	"encoding/json"
	"strings"
	"testing"
)

func label(t *testing.T, routes string, isSelf func(string, json.RawMessage) bool) string {
	t.Helper()
	site := Site{Listen: []string{":443"}}
	if err := json.Unmarshal([]byte(routes), &site.Matchers); err != nil {
		t.Fatal(err)
	}
	return site.Label(isSelf)
}

func TestHandlerLabel(t *testing.T) {
	for routes, want := range map[string]string{
		`[[]]`: "layer4/:443",
		`[[], [{"tls": {"sni": ["a.test"], "alpn": ["h2"]}}]]`:                            "layer4/:443/tls-alpn-h2-sni-a.test",
		`[[{"ssh": {}}, {"rdp": {}}], [{"not": [{"ip_acl": {"policies": ["office"]}}]}]]`: "layer4/:443/ssh-or-rdp/not-ip_acl-office",
		`[[{"ip_acl": {"allow": ["private"]}}]]`:                                          "layer4/:443/ip_acl",
	} {
		if got := label(t, routes, nil); got != want {
			t.Errorf("%s: got %s, want %s", routes, got, want)
		}
	}
}

func TestMatcherLabelIsThatOfItsOwnSet(t *testing.T) {
	isSelf := func(module string, _ json.RawMessage) bool { return module == "rate_limit" }
	for _, routes := range []string{
		`[[{"ssh": {}, "rate_limit": {}}]]`,
		`[[{"rdp": {}}, {"ssh": {}, "rate_limit": {}}, {"dns": {}}]]`,
		`[[{"ssh": {}, "not": [{"rate_limit": {}}]}]]`,
	} {
		if got := label(t, routes, isSelf); got != "layer4/:443/ssh" {
			t.Errorf("%s: got %s", routes, got)
		}
	}
}

func TestLongLabelsStayShortAndDistinct(t *testing.T) {
	long := `[[{"tls": {"sni": ["` + strings.Repeat("x", 200)
	a, b := label(t, long+`a"]}}]]`, nil), label(t, long+`b"]}}]]`, nil)
	if a == b || len(a) > 100 {
		t.Errorf("%s and %s", a, b)
	}
}
