package feed

import (
	"fmt"
	"regexp"

	"github.com/caddyguard/caddy-guard/engine/internal/fetch"
	"github.com/caddyguard/caddy-guard/engine/internal/ipacl"
	"github.com/caddyguard/caddy-guard/engine/internal/setting"
)

var fileLike = regexp.MustCompile(`^(\.{0,2}/.*|.*\.(txt|csv|json|conf|list|netset|ipset))$`)

// CheckAddresses finds an entry of an option that is no address, and says what it is instead.
func CheckAddresses(option string, entries []string) error {
	for _, entry := range entries {
		_, err := ipacl.ParseEntry(entry)
		if err == nil {
			continue
		}
		if fetch.IsURL(entry) {
			err = fmt.Errorf("%s is a URL, not an address: fetch it with allow_url or deny_url", fetch.Redact(entry))
		} else if (option == "allow" || option == "deny") && fileLike.MatchString(entry) {
			err = fmt.Errorf("%q is a file, not an address: write `%s_file %s`", entry, option, entry)
		}
		return setting.BadValue(option, entry, err)
	}
	return nil
}
