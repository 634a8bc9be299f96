package engine

import (
	"encoding/hex"
	"errors"
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"strings"

	"github.com/caddyguard/caddy-guard/engine/internal/ipacl"
	"github.com/caddyguard/caddy-guard/engine/internal/iprange"
	"github.com/caddyguard/caddy-guard/engine/internal/limit"
)

// What is not an address may be a secret, so these errors do not quote it.
var (
	errNotAddresses = errors.New("the target is not an address")
	errNoSuchKey    = errors.New("the target is not an address, and no limiter here counts by one other value alone: " +
		"give an address, or the hashed key that `caddy guard top` and `explain` show")
)

// parseAddresses gives the one spelling of an address, network or range, or
// errNotAddresses for a text that is not meant as one.
func parseAddresses(text string) (string, error) {
	text = strings.TrimSpace(text)
	if text == "" {
		return "", optionError("target", "it is missing: give an address such as 203.0.113.7")
	}
	if address := ParseAddress(strings.Trim(text, "[]")); address.IsValid() {
		return address.String(), nil
	}
	if address := ParseAddress(text); address.IsValid() {
		return address.String(), nil
	}
	ranges, err := ipacl.ParseEntry(text)
	switch {
	case err == nil && len(ranges) == 1:
		return ranges[0].String(), nil
	case err == nil:
		return text, nil // "private" or "all"
	case looksLikeAddress(text):
		return "", err
	}
	return "", errNotAddresses
}

// parseNetwork reads what parseAddresses gave, if it is one address or network.
func parseNetwork(addresses string) netip.Prefix {
	if address, err := netip.ParseAddr(addresses); err == nil {
		return netip.PrefixFrom(address, address.BitLen())
	}
	network, _ := netip.ParsePrefix(addresses)
	return network
}

// coversAddress reports whether an override's target holds the address.
func coversAddress(target string, address netip.Addr) bool {
	ranges, _ := ipacl.ParseEntry(target) // hashed keys hold no address
	return slices.ContainsFunc(ranges, func(r iprange.Range) bool {
		return r.First.Compare(address) <= 0 && address.Compare(r.Last) <= 0
	})
}

var (
	hashedKeyLike = regexp.MustCompile(`^` + hashedKeyPrefix + `[[:xdigit:]]*$`)
	// anyKey shows hashed keys, which need no prefix lengths.
	anyKey keySpec
)

func isHashed(key limit.Key) bool { return key.Hi>>56 == hashedKeyTag }

// parseHashedKeys reads what showHashedKeys gave.
func parseHashedKeys(text string) (keys []limit.Key, ok bool) {
	for field := range strings.FieldsSeq(text) {
		digits, prefixed := strings.CutPrefix(field, hashedKeyPrefix)
		raw, err := hex.DecodeString(digits)
		if !prefixed || err != nil || len(raw) != 15 {
			return nil, false
		}
		keys = append(keys, keyFromBytes([16]byte(append([]byte{hashedKeyTag}, raw...))))
	}
	return keys, len(keys) > 0
}

func showHashedKeys(keys []limit.Key) string {
	shown := make([]string, len(keys))
	for i, key := range keys {
		shown[i] = anyKey.show(key)
	}
	slices.Sort(shown)
	return strings.Join(slices.Compact(shown), " ")
}

// question is what an operator knows of a client.
type question struct {
	address netip.Addr
	// key is the value of whatever a limiter counts by, or its hashed form.
	key   string
	named map[attributeName]string
}

type attributeName struct {
	kind AttributeKind
	name string
}

func (a *Attribute) name() attributeName {
	if a.Kind == AttributeProxyHeader {
		return attributeName{AttributeHeader, a.Name}
	}
	return attributeName{a.Kind, a.Name}
}

// hashed returns the keys that the question gives in their hashed form, if it does.
func (q question) hashed() ([]limit.Key, error) {
	keys, ok := parseHashedKeys(q.key)
	if !ok && hashedKeyLike.MatchString(q.key) {
		return nil, fmt.Errorf("a hashed key is %q and 30 hex digits: copy all of it from `caddy guard top`", hashedKeyPrefix)
	}
	return keys, nil
}

// addressPlaceholders are those whose value is the client's address, as a rule.
var addressPlaceholders = []string{"http.vars.client_ip", "http.request.remote.host"}

// answers is a question as the [Attributes] of an event.
type answers struct {
	question
	// keyed is the attribute that the question's key is the value of.
	keyed attributeName
}

func (a answers) Attribute(attribute *Attribute) (string, error) {
	name := attribute.name()
	if value, ok := a.named[name]; ok {
		return value, nil
	}
	switch {
	case name == a.keyed && a.key != "":
		return a.key, nil
	case a.address.IsValid() && (name.kind == AttributeZoneKey || name.isAddress()):
		return a.address.String(), nil
	}
	return "", nil
}

func (n attributeName) isAddress() bool {
	return n.kind == AttributeClientIP || n.kind == AttributePlaceholder && slices.Contains(addressPlaceholders, n.name)
}

// openPart returns the one part of the key that the question has no named
// value for, less its addresses. With several, a bare key could be any of them.
func (q question) openPart(spec *keySpec) (open []Attribute) {
	for _, alternatives := range spec.parts {
		if slices.ContainsFunc(alternatives, func(a Attribute) bool { return q.named[a.name()] != "" }) {
			continue
		}
		values := slices.DeleteFunc(slices.Clone(alternatives), func(a Attribute) bool { return a.name().isAddress() })
		if len(values) > 0 && open != nil {
			return nil
		}
		if len(values) > 0 {
			open = values
		}
	}
	return open
}

func (q question) event(keyed attributeName) *Event {
	return &Event{Client: q.address, Peer: q.address, Time: Now(), Attributes: answers{q, keyed}}
}

// hashedKeysOf returns every hashed key that the policies could hold the client under.
func hashedKeysOf(policies []*Policy, q question) ([]limit.Key, error) {
	keys, err := q.hashed()
	if keys != nil || err != nil {
		return keys, err
	}
	for _, p := range policies {
		if p.limiter == nil || len(p.limiter.keys.parts) == 0 {
			continue
		}
		spec := &p.limiter.keys
		// The zero attribute tries the key with the address alone.
		for _, attribute := range append(q.openPart(spec), Attribute{}) {
			if key, _, err := spec.of(q.event(attribute.name())); err == nil && isHashed(key) && !slices.Contains(keys, key) {
				keys = append(keys, key)
			}
		}
	}
	return keys, nil
}

// keyOfNetwork returns the bucket that holds the whole network, if there is one.
func (k *keySpec) keyOfNetwork(network netip.Prefix) (limit.Key, bool) {
	if !network.IsValid() || !k.mayBeAddress() || network.Bits() < k.bitsFor(network.Addr()) {
		return limit.Key{}, false
	}
	return k.addressKey(network.Addr()), true
}

func (k *keySpec) mayBeAddress() bool {
	return len(k.parts) == 1 && slices.ContainsFunc(k.parts[0], func(a Attribute) bool {
		return a.Kind == AttributeClientIP || a.Kind == AttributeZoneKey
	})
}

// alwaysHasAddress reports whether each bucket belongs to one client address.
func (k *keySpec) alwaysHasAddress() bool {
	return slices.ContainsFunc(k.parts, func(alternatives []Attribute) bool { return alternatives[0].name().isAddress() })
}

func (k *keySpec) bitsFor(address netip.Addr) int {
	if address.Is4() {
		return k.v4Bits
	}
	return k.v6Bits
}
