package key

import (
	"errors"
	"net/netip"
	"slices"
	"strings"

	"github.com/caddyguard/caddy-guard/engine/internal/limit"
	"github.com/caddyguard/caddy-guard/internal/urlpath"
)

// MostKeys bounds the buckets of one limiter that one event can count in.
const MostKeys = 8

// ErrRepeated means that an event gives two values where it may give only one.
var ErrRepeated = errors.New("request repeats a field")

// Several is what [Attributes] return as their error, beside the first value, when an
// honest client may have given more than one: a browser sends a cookie once for each
// path and domain that set it. Nobody can tell which value the upstream takes, so the
// event counts for each. The values are normalized, and differ.
type Several []string

func (Several) Error() string { return "the attribute has several values" }

func mayRepeat(a Attribute) bool {
	return a.Kind == AttributeCookie || a.Kind == AttributePath || a.Kind == AttributeZoneKey ||
		a.Kind == AttributePlaceholder && urlpath.IsPlaceholder(a.Name)
}

// read returns the normalized value that goes into the key.
func (s *Spec) read(from Attributes, a *Attribute) (string, error) {
	if from == nil {
		return "", nil
	}
	value, err := from.Attribute(a)
	several, ok := errors.AsType[Several](err)
	switch {
	case !ok:
		return Normalize(a, value), err
	case s.Together:
		return strings.Join(several, "\x00"), nil
	}
	return several[0], nil
}

// Readings returns the event once for each key that it has, or nil if it has at most one.
func (s *Spec) Readings(client netip.Addr, from Attributes) []Attributes {
	if !s.mayRepeat || from == nil {
		return nil
	}
	return s.readings(client, from)
}

func (s *Spec) readings(client netip.Addr, from Attributes) (readings []Attributes) {
	for _, alternatives := range s.Parts {
		for i := range alternatives {
			a := &alternatives[i]
			if !mayRepeat(*a) {
				continue
			}
			_, err := from.Attribute(a)
			several, ok := errors.AsType[Several](err)
			if !ok {
				continue
			}
			if readings == nil {
				readings = []Attributes{from}
			}
			if len(readings)*len(several) > MostKeys {
				return []Attributes{reading{from, NameOf(a), "", ErrRepeated}}
			}
			readings = withEach(readings, NameOf(a), several)
		}
	}
	// Values that an earlier alternative hides make one key, which must be charged once.
	var keys []limit.Key
	return slices.DeleteFunc(readings, func(one Attributes) bool {
		k, _, _ := s.Of(client, one) // an error is the same for every reading
		keys = append(keys, k)
		return slices.Index(keys, k) < len(keys)-1
	})
}

func withEach(earlier []Attributes, name Name, values Several) (readings []Attributes) {
	for _, rest := range earlier {
		for _, value := range values {
			readings = append(readings, reading{rest, name, value, nil})
		}
	}
	return readings
}

// reading is an event in which one attribute has a single value, or an error.
type reading struct {
	rest  Attributes
	name  Name
	value string
	err   error
}

func (r reading) Attribute(a *Attribute) (string, error) {
	if a.IsCounted() && NameOf(a) == r.name {
		return r.value, r.err
	}
	return r.rest.Attribute(a)
}
