package caddymodule

import (
	"net/http"
	"regexp"
	"slices"
	"strings"

	"github.com/caddyguard/caddy-guard/caddymodule/internal/accesslog"
)

// uncountedStatus stands in for an answer that no count_status is to count.
const uncountedStatus = -1

// credentials says where a request may have carried a secret. It is read before
// later handlers can remove a header or the body.
type credentials struct {
	inAuthorization, inBody bool
	// elsewhere is set for another header, or a query, that speaks of one.
	elsewhere bool
}

// secretWords are in the names under which APIs take a secret.
var secretWords = [...]string{"Auth", "Key", "Token", "Secret", "Password", "Signature", "Apikey"}

func credentialsOf(r *http.Request) credentials {
	c := credentials{
		inAuthorization: r.Header.Get("Authorization") != "",
		inBody:          r.Method == http.MethodPost && r.ContentLength != 0,
	}
	for name := range r.Header {
		// A browser sends these two by itself.
		if !strings.HasPrefix(name, "Sec-") && !strings.Contains(name, "srf-") {
			c.elsewhere = c.elsewhere || slices.ContainsFunc(secretWords[:], func(word string) bool { return strings.Contains(name, word) })
		}
	}
	c.elsewhere = c.elsewhere || r.URL.RawQuery != "" && secretParameter.MatchString(r.URL.RawQuery)
	return c
}

var secretParameter = regexp.MustCompile(`(?i)(^|&)[^=&]*(auth|key|token|secret|pass|sig|code|%)[^=&]*=`)

// ntlmChallenge starts the second message of an NTLM handshake, in base64.
const ntlmChallenge = "TlRMTVNTUAAC"

// onlyAsks reports whether a status and its WWW-Authenticate fields are a step of signing
// in, and no verdict on a secret. Applications give the same answer to a wrong password
// in a login form, so a post's body is ruled out only where no form can be meant.
func (c credentials) onlyAsks(status int, fields []string, fromCaddy bool) bool {
	if status != http.StatusUnauthorized || len(fields) == 0 {
		return false
	}
	asks := strings.Join(fields, ",")
	lower := strings.ToLower(asks)
	switch scheme, _, _ := strings.Cut(strings.TrimSpace(lower), " "); {
	case c.inAuthorization:
		// The password was right and its nonce too old, or the handshake has a further step.
		return scheme == "digest" && strings.Contains(strings.ReplaceAll(lower, `"`, ""), "stale=true") || strings.Contains(asks, ntlmChallenge)
	case fromCaddy && scheme == "basic", scheme == "digest", strings.HasPrefix(scheme, "ntlm"), strings.HasPrefix(scheme, "negotiate"):
		return true
	case scheme == "basic":
		return !c.inBody
	}
	return (fromCaddy || !c.inBody) && !c.elsewhere && !strings.Contains(lower, "invalid_token")
}

// loggedStatus is the status of a replayed request, as count_status is to see it.
// A log does not say whether Caddy or the upstream asked for the password.
func loggedStatus(r *http.Request, record *accesslog.Record) int {
	if record.Refused {
		return uncountedStatus
	}
	if record.Status != http.StatusUnauthorized {
		return record.Status
	}
	sent := credentialsOf(r)
	sent.inBody = r.Method == http.MethodPost && record.MayHaveBody
	if record.Logs("Authorization") && sent.onlyAsks(record.Status, record.Challenges(), false) {
		return uncountedStatus
	}
	return record.Status
}
