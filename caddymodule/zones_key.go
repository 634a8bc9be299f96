package caddymodule

import (
	"errors"
	"net/http"
	"net/netip"
	"slices"
	"strings"

	"github.com/caddyserver/caddy/v2"

	"github.com/caddyguard/caddy-guard/engine"
	"github.com/caddyguard/caddy-guard/internal/nat64"
)

// keyText is a zone's key, cut at its placeholders. Each is read as a limiter's key would read it.
type keyText struct {
	// literals stand before, between and after the placeholders.
	literals     []string
	placeholders []engine.Attribute
}

func parseKeyText(text string) (key keyText) {
	const cut = "\x00"
	// Only a text with a hundred unclosed braces fails, and Caddy makes nothing of that either.
	marked, err := caddy.NewEmptyReplacer().ReplaceFunc(strings.ReplaceAll(text, cut, ""), func(name string, _ any) (any, error) {
		key.placeholders = append(key.placeholders, engine.PlaceholderAttribute(name))
		return cut, nil
	})
	if err != nil {
		key.placeholders = nil
	}
	key.literals = strings.Split(marked, cut)
	return key
}

// keyOf answers [engine.AttributeZoneKey]. An unknown placeholder has no text, as in caddy-ratelimit.
func (zone *Zone) keyOf(r *http.Request) (string, error) {
	keys := []string{zone.key.literals[0]}
	for i := range zone.key.placeholders {
		placeholder := &zone.key.placeholders[i]
		value, err := requestAttributes{r}.Attribute(placeholder)
		values, several := errors.AsType[engine.Several](err)
		switch {
		case several:
		case errors.Is(err, engine.ErrUnknownPlaceholder):
			zone.warnings.noteUnknown(placeholder)
			fallthrough
		case err == nil:
			values = []string{placeholder.Normalize(value)}
		default:
			return "", err
		}
		if len(keys)*len(values) > engine.MostKeys {
			return "", engine.ErrRepeatedField
		}
		starts := len(keys)
		for _, other := range values[1:] {
			for _, start := range keys[:starts] {
				keys = append(keys, start+other+zone.key.literals[i+1])
			}
		}
		for j := range starts {
			keys[j] += values[0] + zone.key.literals[i+1]
		}
	}
	if len(keys) == 1 {
		return zone.masked(keys[0]), nil
	}
	several := make(engine.Several, len(keys))
	for i, key := range keys {
		several[i] = zone.masked(key)
	}
	slices.Sort(several)
	return several[0], slices.Compact(several)
}

// masked applies the zone's prefixes to a key that is an address.
func (zone *Zone) masked(key string) string {
	if zone.IPv4Prefix == 0 && zone.IPv6Prefix == 0 {
		return key
	}
	address, err := netip.ParseAddr(key)
	if err != nil {
		return key
	}
	bits := zone.IPv6Prefix
	if address = nat64.Client(address.Unmap()); address.Is4() {
		bits = zone.IPv4Prefix
	}
	if bits == 0 {
		return key
	}
	return netip.PrefixFrom(address, bits).Masked().Addr().String()
}

// zoneAttributes gives the engine each zone's key, matched beforehand because
// a matcher's error is the request's answer.
type zoneAttributes map[string]zoneKey

// zoneKey is what [Zone.keyOf] returned.
type zoneKey struct {
	value string
	err   error
}

func (keys zoneAttributes) Attribute(attribute *engine.Attribute) (string, error) {
	key, applies := keys[attribute.Name]
	if !applies || attribute.Kind != engine.AttributeZoneKey {
		return "", engine.ErrNotApplicable
	}
	return key.value, key.err
}
