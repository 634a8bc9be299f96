package geo

import (
	"fmt"
	"slices"
	"strings"
)

// Membership says how a location relates to a list of places.
type Membership uint8

const (
	// Unknown means that the location has none of the fields the entries test.
	Unknown Membership = iota
	// Unlisted means that the location is known and no entry matches it.
	Unlisted
	// Listed means that an entry matches the location.
	Listed
)

// Places is the union of some countries, subdivisions, continents and networks.
type Places struct {
	countries    [countryCount]bool
	continents   [len(continents)]bool
	subdivisions []uint32 // sorted subdivisionKeys
	networks     []uint32 // sorted AS numbers
	needs        Fields
}

const continentPrefix = "continent:"

// ParsePlaces reads entries such as US, US-TX, continent:EU and AS13335, in any
// case. Its error quotes the first bad entry and says what to write instead.
func ParsePlaces(entries []string) (*Places, error) {
	p := new(Places)
	for _, entry := range entries {
		if !p.add(entry) {
			return nil, fmt.Errorf("%s is not a place: %s", quote(entry), adviseOnEntry(entry))
		}
	}
	slices.Sort(p.subdivisions)
	slices.Sort(p.networks)
	return p, nil
}

func (p *Places) add(entry string) bool {
	if c := parseCountry(entry); c.assigned() {
		p.countries[c] = true
		p.needs |= FieldCountry
		return true
	}
	if c, r := parseSubdivision(entry); c.assigned() {
		p.subdivisions = append(p.subdivisions, subdivisionKey(c, r))
		p.needs |= FieldSubdivision
		return true
	}
	if code, ok := cutPrefixFold(entry, continentPrefix); ok && parseContinent(code) != 0 {
		p.continents[parseContinent(code)] = true
		p.needs |= FieldContinent
		return true
	}
	if _, ok := cutPrefixFold(entry, "AS"); ok && parseASN(entry) != 0 {
		p.networks = append(p.networks, parseASN(entry))
		p.needs |= FieldASN
		return true
	}
	return false
}

// Needs returns the fields that a locator must serve for every entry to be able
// to match.
func (p *Places) Needs() Fields { return p.needs }

// Find says whether l is one of the places. A client whose country is known and
// whose subdivision is not is Unlisted, not Unknown, for subdivision entries.
func (p *Places) Find(l Location) Membership {
	if p.countries[l.country] || p.continents[l.continent] ||
		p.hasSubdivision(l.country, l.region) || p.hasSubdivision(l.country, l.district) ||
		holds(p.networks, l.asn) {
		return Listed
	}
	known := l.fields()
	if l.country != 0 {
		known |= FieldSubdivision
	}
	if known&p.needs == 0 {
		return Unknown
	}
	return Unlisted
}

func (p *Places) hasSubdivision(c country, r region) bool {
	return r != 0 && holds(p.subdivisions, subdivisionKey(c, r))
}

func subdivisionKey(c country, r region) uint32 { return uint32(c)<<16 | uint32(r) }

func holds(sorted []uint32, n uint32) bool {
	_, found := slices.BinarySearch(sorted, n)
	return found
}

func cutPrefixFold(s, prefix string) (string, bool) {
	if len(s) < len(prefix) || !strings.EqualFold(s[:len(prefix)], prefix) {
		return s, false
	}
	return s[len(prefix):], true
}
