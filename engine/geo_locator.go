package engine

import (
	"fmt"

	"github.com/caddyguard/caddy-guard/engine/internal/fetch"
	"github.com/caddyguard/caddy-guard/engine/internal/geo"
	"github.com/caddyguard/caddy-guard/engine/internal/locator"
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

func (e *Engine) addLocator(name string, config GeoLocator) error {
	err := firstError(CheckName(name), config.Check())
	if err == nil {
		e.locators[name], err = config.open(e, pool.Zero[locator.Lookups](e.leases, "lookups", name))
	}
	if err != nil {
		return config.Origin.Wrap(fmt.Sprintf("geo_locator %q", name), err)
	}
	return nil
}

func (c GeoLocator) open(e *Engine, lookups *locator.Lookups) (_ *locator.Locator, err error) {
	remotes := &remotes{Fetch: c.Fetch, engine: e}
	var table locator.Table
	switch c.Type {
	case "mmdb":
		options := geo.MMDBOptions{Schema: c.Schema, Fields: c.fieldPaths(), Watch: c.settings()}
		if options.Location, err = remotes.location("path", c.Path); err == nil {
			table, err = geo.OpenMMDB(e.files, options)
		}
	case "geofeed":
		options := geo.GeofeedOptions{Entries: c.Entry, Files: make([]source.Location, len(c.File)), Watch: c.settings()}
		for i, file := range c.File {
			if options.Files[i], err = remotes.location("file", file); err != nil {
				return nil, err
			}
		}
		table, err = geo.OpenGeofeed(e.files, options)
	default:
		return locator.OfHeaders(c.Country, c.Subdivision, c.Continent, c.UnknownValues, lookups), nil
	}
	return locator.OfTable(table, lookups), err
}
