package setting

import (
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"
)

// reservedHeaders maps each field that `header` cannot set to the reason.
var reservedHeaders = func() map[string]string {
	reserved := map[string]string{}
	for reason, names := range map[string][]string{
		"is set by policy_headers": {
			"Ratelimit", "Ratelimit-Policy", "X-Ratelimit-Limit", "X-Ratelimit-Remaining", "X-Ratelimit-Reset",
		},
		"frames the message or belongs to the connection": {
			"Content-Length", "Transfer-Encoding", "Connection", "Keep-Alive", "Proxy-Connection",
			"Proxy-Authenticate", "Proxy-Authorization", "Te", "Trailer", "Upgrade",
		},
	} {
		for _, name := range names {
			reserved[name] = reason
		}
	}
	return reserved
}()

// CheckRefusalHeader finds the mistakes in a policy's option `header`.
func CheckRefusalHeader(header map[string]List) error {
	for _, name := range slices.Sorted(maps.Keys(header)) {
		if err := CheckHeaderName(name); err != nil {
			return BadValue("header", name, err)
		}
		if name[0] == '-' || name[0] == '+' {
			return BadValue("header", name, fmt.Errorf("%s has a prefix of Caddy's header directive, and this option only sets: write the plain name", name))
		}
		if reason, ok := reservedHeaders[http.CanonicalHeaderKey(name)]; ok {
			return BadValue("header", name, fmt.Errorf("%s %s: remove this line", name, reason))
		}
		for _, value := range header[name] {
			if http.CanonicalHeaderKey(name) == "Cache-Control" && !strings.EqualFold(strings.TrimSpace(value), "no-store") {
				return BadValue("header", name, fmt.Errorf("%s is always no-store on a refusal: remove this line", name))
			}
			if !httpguts.ValidHeaderFieldValue(value) {
				return BadValue("header", name, fmt.Errorf("the value of %s has a line break or control character: remove it", name))
			}
		}
	}
	return nil
}
