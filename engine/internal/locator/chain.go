package locator

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/caddyguard/caddy-guard/engine/internal/geo"
	"github.com/caddyguard/caddy-guard/engine/internal/key"
	"github.com/caddyguard/caddy-guard/engine/internal/verdict"
)

// Chain is the locators that one policy asks, in order.
type Chain struct {
	Locators []*Locator
	// Tested are the fields that the policy's entries test.
	Tested geo.Fields
	// Whole asks for the place and the network, whether they are tested or not.
	Whole bool
}

// Locate takes the place from the first locator that has one, and the network's
// number likewise. If that locator has only countries, a later one may add the
// subdivision. With dryRun it counts no lookup.
func (c *Chain) Locate(ev *verdict.Event, dryRun bool) geo.Location {
	var place geo.Location
	var asn uint32
	wantsPlace, wantsASN := c.Whole || c.Tested&^geo.FieldASN != 0, c.Whole || c.Tested&geo.FieldASN != 0
	several, lacksSubdivision := len(c.Locators) > 1, false
	for _, l := range c.Locators {
		needsPlace, needsASN := wantsPlace && !place.Placed() || lacksSubdivision, wantsASN && asn == 0
		if !needsPlace && !needsASN {
			break
		}
		if several {
			serves := l.serves()
			if (!needsPlace || serves&^geo.FieldASN == 0) && (!needsASN || serves&geo.FieldASN == 0) {
				continue
			}
		}
		found := l.locate(ev, dryRun)
		if !place.Placed() || lacksSubdivision && found.Country() == place.Country() {
			place = found
			lacksSubdivision = several && c.Tested&geo.FieldSubdivision != 0 && place.Placed() && l.hidesSubdivisions()
		}
		asn = cmp.Or(asn, found.ASN())
	}
	return place.WithASN(asn)
}

// Headers are those that the header locators read.
func (c *Chain) Headers() (headers []*key.Attribute) {
	for _, l := range c.Locators {
		headers = append(headers, l.headers[:]...)
	}
	return slices.DeleteFunc(headers, func(header *key.Attribute) bool { return header == nil })
}

// Sources names the files and URLs of all the locators, and those that have no data yet.
func (c *Chain) Sources() (all, missing []string) {
	for _, l := range c.Locators {
		more, lacking := l.Sources()
		all, missing = append(all, more...), append(missing, lacking...)
	}
	return all, missing
}

// lacks returns the fields that are tested and that no locator serves.
func (c *Chain) lacks() geo.Fields {
	lacking := c.Tested
	for _, l := range c.Locators {
		lacking &^= l.serves()
	}
	return lacking
}

// CheckServed refuses entries that could never match. names are the locators', for the error.
func (c *Chain) CheckServed(names string) error {
	namesRegions := false
	for _, l := range c.Locators {
		if _, missing := l.Sources(); len(missing) > 0 {
			return nil // what it serves is not known yet
		}
		// A file that has lost its fields must not stop a reload while good data serves.
		if l.table != nil && c.lacks() != 0 {
			l.table.Restore()
		}
		database, ok := l.table.(*geo.Database)
		namesRegions = namesRegions || ok && database.NamesRegions()
	}
	switch lacking := c.lacks(); {
	case lacking&geo.FieldSubdivision != 0 && namesRegions:
		return fmt.Errorf("the entries test subdivision codes, and locator %s has region names and no codes: "+
			"use an edition with ISO 3166-2 codes, such as GeoLite2 City, or remove those entries", names)
	case lacking != 0:
		return fmt.Errorf("the entries test %s, which no record of locator %s has: use data that has it, such as %s, or remove those entries",
			lacking, names, editionWith(lacking))
	}
	return nil
}

// Unserved is [Chain.CheckServed] for data that came after the load, as a sentence. It is empty if all is served.
func (c *Chain) Unserved() string {
	if lacking := c.lacks(); lacking != 0 {
		return fmt.Sprintf("Its entries test %s, which the data that came after the load does not have: use %s.", lacking, editionWith(lacking))
	}
	return ""
}

// editionWith names the kind of database that serves the fields.
func editionWith(fields geo.Fields) string {
	switch {
	case fields&geo.FieldSubdivision != 0:
		return "a City database"
	case fields == geo.FieldASN:
		return "an ASN database"
	}
	return "a Country database"
}
