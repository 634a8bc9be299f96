package caddymodule

import (
	"net/http"
	"regexp"
	"strings"

	"github.com/caddyguard/caddy-guard/caddymodule/internal/accesslog"
)

// uncountedStatus stands in for an answer that no count_status is to count.
const uncountedStatus = -1

// credentials says where a request may have carried a secret. It is read before
// later handlers can remove a header or the body.
type credentials struct {
	inAuthorization, inBody bool
	// inOtherHeader is set if a header's name speaks of one.
	inOtherHeader bool
	// query is searched only when an answer asks for credentials, which few do.
	query string
}

func credentialsOf(r *http.Request) credentials {
	c := credentials{inBody: r.Method == http.MethodPost && r.ContentLength != 0, query: r.URL.RawQuery}
	for name, values := range r.Header {
		c.inAuthorization = c.inAuthorization || name == "Authorization" && len(values) > 0 && values[0] != ""
		c.inOtherHeader = c.inOtherHeader || namesSecret(name)
	}
	return c
}

// secretWords are in the names under which APIs take a secret.
var secretWords = [...]string{"Auth", "Key", "Token", "Secret", "Password", "Signature", "Apikey"}

// namesSecret takes a header's canonical name, in which only a word's first letter is a capital.
func namesSecret(name string) bool {
	// A browser sends these, and tokens against CSRF, by itself.
	if strings.HasPrefix(name, "Sec-") {
		return false
	}
	for word := range strings.SplitSeq(name, "-") {
		for _, secret := range &secretWords {
			if len(word) >= len(secret) && word[0] == secret[0] && strings.HasPrefix(word, secret) {
				return !strings.Contains(name, "srf-")
			}
		}
	}
	return false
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
	return (fromCaddy || !c.inBody) && !c.inOtherHeader && !strings.Contains(lower, "invalid_token") && !secretParameter.MatchString(c.query)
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
