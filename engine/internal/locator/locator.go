// Package locator places the client of an event: by its address in a table of package
// geo, or by the headers of a trusted proxy. A [Chain] asks several locators in turn.
package locator

import (
	"net/http"
	"net/netip"
	"sync/atomic"

	"github.com/caddyguard/caddy-guard/engine/internal/geo"
	"github.com/caddyguard/caddy-guard/engine/internal/key"
	"github.com/caddyguard/caddy-guard/engine/internal/verdict"
)

// Table is a database or a geofeed.
type Table interface {
	Locate(netip.Addr) geo.Location
	Serves() geo.Fields
	Sources() (all, missing []string)
	Restore()
}

// Lookups counts the answers of a locator. It outlives a config.
type Lookups struct{ Found, NotFound, Failed atomic.Uint64 }

// Locator is a compiled geo_locator. It has a table or else a reader of headers.
type Locator struct {
	table  Table
	reader *geo.HeaderReader
	// headers carry the country, the subdivision and the continent. One that is not sent is nil.
	headers      [3]*key.Attribute
	headerFields geo.Fields
	Lookups      *Lookups
}

// OfTable returns a locator that goes by the client's address.
func OfTable(table Table, lookups *Lookups) *Locator { return &Locator{table: table, Lookups: lookups} }

// OfHeaders returns a locator that reads the headers of these names, of which some may be empty.
func OfHeaders(country, subdivision, continent string, unknownValues []string, lookups *Lookups) *Locator {
	l := &Locator{reader: geo.NewHeaderReader(unknownValues), Lookups: lookups}
	// A continent is derived from the country where no header carries it.
	gives := [3]geo.Fields{geo.FieldCountry | geo.FieldContinent, geo.FieldSubdivision, geo.FieldContinent}
	for i, header := range [3]string{country, subdivision, continent} {
		if header != "" {
			l.headers[i] = &key.Attribute{Kind: key.AttributeProxyHeader, Name: http.CanonicalHeaderKey(header)}
			l.headerFields |= gives[i]
		}
	}
	return l
}

func (l *Locator) serves() geo.Fields {
	if l.table == nil {
		return l.headerFields
	}
	return l.table.Serves()
}

// Sources names the locator's files and URLs, and those of them that have no data yet.
func (l *Locator) Sources() (all, missing []string) {
	if l.table == nil {
		return nil, nil
	}
	return l.table.Sources()
}

// hidesSubdivisions reports whether the locator has countries alone. A geofeed
// never counts, since its author may have left a subdivision out on purpose.
func (l *Locator) hidesSubdivisions() bool {
	_, isGeofeed := l.table.(*geo.Geofeed)
	return !isGeofeed && l.serves()&(geo.FieldCountry|geo.FieldSubdivision) == geo.FieldCountry
}

func (l *Locator) locate(ev *verdict.Event, dryRun bool) geo.Location {
	var found geo.Location
	counter := &l.Lookups.NotFound
	switch {
	case l.table == nil:
		var values [3]string
		for i, header := range l.headers {
			if header != nil {
				values[i], _ = ev.Read(header) // reading a header cannot fail
			}
		}
		found = l.reader.Locate(values[0], values[1], values[2])
	case ev.Client.IsValid():
		found = l.table.Locate(ev.Client)
	default:
		counter = &l.Lookups.Failed
	}
	if found != (geo.Location{}) {
		counter = &l.Lookups.Found
	}
	if !dryRun {
		counter.Add(1)
	}
	return found
}
