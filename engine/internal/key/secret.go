package key

import (
	"regexp"
	"slices"
	"strings"
)

// secretName matches the end of a name such as X-Api-Key, access_token or user.password.
var secretName = regexp.MustCompile(`(?i)(authorization|cookie|(api|access|secret|private|subscription|auth)[-_.]?key|token|secret|password|passwd|jwt|credentials?)$`)

// wholeRequests are the placeholders that have every parameter or field, and so any secret among them.
var wholeRequests = []string{"http.request.uri", "http.request.orig_uri", "http.request.uri.query", "http.request.orig_uri.query", "http.request.body", "http.request.body_base64"}

// IsSecret reports an attribute that is a credential, or by its name evidently holds one.
func IsSecret(a *Attribute) bool {
	switch {
	case a.Kind == AttributeCookie, a.Kind == AttributeQueryString, a.Kind == AttributeQuery && strings.EqualFold(a.Name, "key"):
		return true
	case a.Kind == AttributePlaceholder && slices.Contains(wholeRequests, a.Name):
		return true
	}
	return secretName.MatchString(a.Name)
}
