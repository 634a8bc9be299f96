package engine

import (
	"fmt"
	"net/http"
	"net/netip"
	"sync/atomic"

	"github.com/caddyguard/caddy-guard/engine/internal/fetch"
	"github.com/caddyguard/caddy-guard/engine/internal/geo"
	"github.com/caddyguard/caddy-guard/engine/internal/pool"
	"github.com/caddyguard/caddy-guard/engine/internal/setting"
	"github.com/caddyguard/caddy-guard/engine/internal/source"
)

const defaultLocator = "default"

// GeoLocator is a source of clients' locations.
type GeoLocator struct {
	// "mmdb", "geofeed" or "header".
	Type string `json:"type"`

	// mmdb: the database, as a file or a URL.
	Path string `json:"path,omitempty"`
	// mmdb: "auto" (the default), "geoip2", "ipinfo" or "custom".
	Schema string `json:"schema,omitempty"`
	// mmdb with schema "custom": for "country", "subdivision", "continent"
	// and "asn", the map keys and array indexes that lead to the value.
	Field map[string]List `json:"field,omitempty"`

	// geofeed: lines in the format of RFC 8805. They beat a file's line for
	// the same prefix.
	Entry List `json:"entry,omitempty"`
	// geofeed: files or URLs of such lines.
	File List `json:"file,omitempty"`

	// header: the request headers in which a trusted proxy sends each value.
	Country     string `json:"country,omitempty"`
	Subdivision string `json:"subdivision,omitempty"`
	Continent   string `json:"continent,omitempty"`
	// header: values that mean no location. The default is XX, T1, ZZ and "-".
	UnknownValues List `json:"unknown_values,omitempty"`

	Watch
	Fetch
	// Where this was written. The Caddyfile adapter fills it in.
	Origin Origin `json:"origin,omitzero"`
}

// Check finds the mistakes that show without reading a file.
func (c GeoLocator) Check() error {
	if c.Type == "" {
		return optionError("type", "it is missing: use mmdb, geofeed or header")
	}
	if err := oneOf("type", c.Type, "mmdb", "geofeed", "header"); err != nil {
		return err
	}
	for _, option := range []struct {
		name, owner string
		set         bool
	}{
		{"path", "mmdb", c.Path != ""}, {"schema", "mmdb", c.Schema != ""}, {"field", "mmdb", len(c.Field) > 0},
		{"entry", "geofeed", len(c.Entry) > 0}, {"file", "geofeed", len(c.File) > 0},
		{"country", "header", c.Country != ""}, {"subdivision", "header", c.Subdivision != ""},
		{"continent", "header", c.Continent != ""}, {"unknown_values", "header", len(c.UnknownValues) > 0},
	} {
		if option.set && option.owner != c.Type {
			return optionError(option.name, fmt.Sprintf("it is an option of the %s locator, not of %s: remove it", option.owner, c.Type))
		}
	}
	hasFiles, hasURLs := false, false
	for _, at := range append(List{c.Path}, c.File...) {
		hasFiles, hasURLs = hasFiles || at != "" && !fetch.IsURL(at), hasURLs || mayBeURL(at)
	}
	if err := firstError(c.Watch.check(hasFiles, hasURLs), c.Fetch.check(hasURLs, false)); err != nil {
		return err
	}
	switch c.Type {
	case "mmdb":
		return c.checkMMDB()
	case "geofeed":
		return c.checkGeofeed()
	}
	return c.checkHeaders()
}

func (c GeoLocator) checkMMDB() error {
	if c.Path == "" {
		return optionError("path", "the database file is missing: write `geo_locator <name> mmdb <path>`")
	}
	if err := oneOf("schema", c.Schema, "auto", "geoip2", "ipinfo", "custom"); err != nil {
		return err
	}
	if err := geo.CheckMMDBSchema(c.Schema, c.fieldPaths()); err != nil {
		if len(c.Field) == 0 {
			return &OptionError{Option: "schema", Err: err}
		}
		return &OptionError{Option: "field", Err: err}
	}
	return nil
}

func (c GeoLocator) fieldPaths() map[string][]string {
	paths := make(map[string][]string, len(c.Field))
	for field, path := range c.Field {
		paths[field] = path
	}
	return paths
}

func (c GeoLocator) checkGeofeed() error {
	if len(c.Entry)+len(c.File) == 0 {
		return optionError("file", "a geofeed has no data: add `file <path>` or `entry <prefix>,<country>`")
	}
	for _, entry := range c.Entry {
		if err := geo.CheckGeofeedEntry(entry); err != nil {
			return setting.BadValue("entry", entry, err)
		}
	}
	return nil
}

func (c GeoLocator) checkHeaders() error {
	if c.Country == "" && (c.Continent == "" || c.Subdivision != "") {
		return optionError("country", "the header that carries the country is missing: add a line such as `country CF-IPCountry`")
	}
	for _, header := range [][2]string{{"country", c.Country}, {"subdivision", c.Subdivision}, {"continent", c.Continent}} {
		if err := setting.CheckHeaderName(header[1]); err != nil && header[1] != "" {
			return setting.BadValue(header[0], header[1], err)
		}
	}
	return nil
}

// locator is a compiled geo_locator: a table by address, or headers.
type locator struct {
	table interface {
		Locate(netip.Addr) geo.Location
		Serves() geo.Fields
		Sources() (all, missing []string)
		Restore()
	}
	headers *headerLocator
	lookups *lookupCounts
}

type lookupCounts struct{ found, notFound, failed atomic.Uint64 }

type headerLocator struct {
	reader *geo.HeaderReader
	// attributes are country, subdivision and continent; nil if not sent.
	attributes [3]*Attribute
	fields     geo.Fields
}

func (e *Engine) addLocator(name string, config GeoLocator) error {
	built := &locator{}
	err := firstError(CheckName(name), config.Check())
	if err == nil {
		err = config.open(e, built)
	}
	if err != nil {
		return config.Origin.Wrap(fmt.Sprintf("geo_locator %q", name), err)
	}
	built.lookups = pool.Zero[lookupCounts](e.leases, "lookups", name)
	e.locators[name] = built
	return nil
}

func (c GeoLocator) open(e *Engine, l *locator) (err error) {
	remotes := &remotes{Fetch: c.Fetch, engine: e}
	switch c.Type {
	case "mmdb":
		options := geo.MMDBOptions{Schema: c.Schema, Fields: c.fieldPaths(), Watch: c.settings()}
		if options.Location, err = remotes.location("path", c.Path); err == nil {
			l.table, err = geo.OpenMMDB(e.files, options)
		}
	case "geofeed":
		options := geo.GeofeedOptions{Entries: c.Entry, Files: make([]source.Location, len(c.File)), Watch: c.settings()}
		for i, file := range c.File {
			if options.Files[i], err = remotes.location("file", file); err != nil {
				return err
			}
		}
		l.table, err = geo.OpenGeofeed(e.files, options)
	default:
		l.headers = &headerLocator{reader: geo.NewHeaderReader(c.UnknownValues)}
		// A continent is derived from the country where no header carries it.
		gives := [3]geo.Fields{geo.FieldCountry | geo.FieldContinent, geo.FieldSubdivision, geo.FieldContinent}
		for i, header := range [3]string{c.Country, c.Subdivision, c.Continent} {
			if header != "" {
				l.headers.attributes[i] = &Attribute{Kind: AttributeProxyHeader, Name: http.CanonicalHeaderKey(header)}
				l.headers.fields |= gives[i]
			}
		}
	}
	return err
}

func (l *locator) serves() geo.Fields {
	if l.headers != nil {
		return l.headers.fields
	}
	return l.table.Serves()
}

func (l *locator) sources() (all, missing []string) {
	if l.table == nil {
		return nil, nil
	}
	return l.table.Sources()
}

// hidesSubdivisions reports whether the locator has countries alone. A geofeed
// never counts, since its author may have left a subdivision out on purpose.
func (l *locator) hidesSubdivisions() bool {
	_, isGeofeed := l.table.(*geo.Geofeed)
	return !isGeofeed && l.serves()&(geo.FieldCountry|geo.FieldSubdivision) == geo.FieldCountry
}

func (l *locator) locate(ev *Event, dryRun bool) Location {
	var found Location
	counter := &l.lookups.notFound
	switch {
	case l.headers != nil:
		var values [3]string
		for i, attribute := range l.headers.attributes {
			if attribute != nil {
				values[i], _ = ev.Read(attribute) // reading a header cannot fail
			}
		}
		found = l.headers.reader.Locate(values[0], values[1], values[2])
	case ev.Client.IsValid():
		found = l.table.Locate(ev.Client)
	default:
		counter = &l.lookups.failed
	}
	if found != (Location{}) {
		counter = &l.lookups.found
	}
	if !dryRun {
		counter.Add(1)
	}
	return found
}
