package challenge

import (
	"fmt"
	"net/netip"
	"strings"

	"golang.org/x/net/idna"
	"golang.org/x/net/publicsuffix"
)

// Domains are those whose hosts share their passes. Each has a leading dot.
type Domains []string

var domainNames = idna.New(idna.MapForLookup(), idna.VerifyDNSLength(true))

// ParseDomain returns an entry of [Domains]. It refuses a name for which browsers would keep no cookie.
func ParseDomain(text string) (string, error) {
	name := strings.TrimSuffix(strings.TrimPrefix(strings.TrimPrefix(text, "*."), "."), ".")
	if _, err := netip.ParseAddr(name); err == nil {
		return "", fmt.Errorf("%q is an address, which has no sibling hosts: write a name such as example.com", text)
	}
	name, err := domainNames.ToASCII(name)
	if err != nil {
		return "", fmt.Errorf("%q is not a domain name: write one such as example.com, without a scheme, a port or a path", text)
	}
	if suffix, _ := publicsuffix.PublicSuffix(name); suffix == name {
		return "", fmt.Errorf("browsers keep no cookie for all of %q, since strangers have hosts there: write your own name, such as example.%s", text, name)
	}
	return "." + name, nil
}

// of returns the longest entry that has the host, or "".
func (d Domains) of(host string) (found string) {
	for _, domain := range d {
		if len(domain) > len(found) && (host == domain[1:] || strings.HasSuffix(host, domain)) {
			found = domain
		}
	}
	return found
}
