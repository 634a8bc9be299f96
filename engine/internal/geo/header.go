package geo

import (
	"slices"
	"strings"
)

// defaultUnknownValues are what CDNs send for a client they cannot place; T1 is
// Cloudflare's code for Tor.
var defaultUnknownValues = []string{"XX", "T1", "ZZ", "-"}

// HeaderReader turns the values of a CDN's location headers into a Location.
// Whether the sender may be believed is for the caller to decide.
type HeaderReader struct {
	unknownValues []string
}

// NewHeaderReader returns a reader that takes unknownValues, in any case, to
// mean "no location". Nil selects XX, T1, ZZ and "-".
func NewHeaderReader(unknownValues []string) *HeaderReader {
	if unknownValues == nil {
		unknownValues = defaultUnknownValues
	}
	return &HeaderReader{unknownValues: slices.Clone(unknownValues)}
}

// Locate reads the three header values, any of which may be empty. The
// subdivision is a bare code ("TX") or a whole one ("US-TX"). A value that is no
// such code counts as absent.
func (h *HeaderReader) Locate(country, subdivision, continent string) Location {
	l := Location{continent: parseContinent(h.known(continent))}
	if c := parseCountry(h.known(country)); c.assigned() {
		l.country = c
		l.region = parseRegionOf(c, h.known(subdivision))
	}
	return l.completed()
}

func (h *HeaderReader) known(value string) string {
	value = strings.TrimSpace(value)
	for _, unknown := range h.unknownValues {
		if len(value) == len(unknown) && strings.EqualFold(value, unknown) {
			return ""
		}
	}
	return value
}
