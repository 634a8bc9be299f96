package locator

import (
	"cmp"
	"fmt"

	"github.com/caddyguard/caddy-guard/engine/internal/feed"
	"github.com/caddyguard/caddy-guard/engine/internal/fetch"
	"github.com/caddyguard/caddy-guard/engine/internal/geo"
	"github.com/caddyguard/caddy-guard/engine/internal/setting"
	"github.com/caddyguard/caddy-guard/engine/internal/source"
)

// Config is a source of clients' locations.
type Config struct {
	// "mmdb", "geofeed" or "header".
	Type string `json:"type"`

	// mmdb: the database, as a file or a URL.
	Path string `json:"path,omitempty"`
	// mmdb: "auto" (the default), "geoip2", "ipinfo" or "custom".
	Schema string `json:"schema,omitempty"`
	// mmdb with schema "custom": for "country", "subdivision", "continent"
	// and "asn", the map keys and array indexes that lead to the value.
	Field map[string]setting.List `json:"field,omitempty"`

	// geofeed: lines in the format of RFC 8805. They beat a file's line for
	// the same prefix.
	Entry setting.List `json:"entry,omitempty"`
	// geofeed: files or URLs of such lines.
	File setting.List `json:"file,omitempty"`

	// header: the request headers in which a trusted proxy sends each value.
	Country     string `json:"country,omitempty"`
	Subdivision string `json:"subdivision,omitempty"`
	Continent   string `json:"continent,omitempty"`
	// header: values that mean no location. The default is XX, T1, ZZ and "-".
	UnknownValues setting.List `json:"unknown_values,omitempty"`

	feed.Watch
	feed.Fetch
	// Where this was written. The Caddyfile adapter fills it in.
	Origin setting.Origin `json:"origin,omitzero"`
}

// Check finds the mistakes that show without reading a file.
func (c Config) Check() error {
	if c.Type == "" {
		return setting.Problem("type", "it is missing: use mmdb, geofeed or header")
	}
	if err := setting.OneOf("type", c.Type, "mmdb", "geofeed", "header"); err != nil {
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
			return setting.Problem(option.name, fmt.Sprintf("it is an option of the %s locator, not of %s: remove it", option.owner, c.Type))
		}
	}
	hasFiles, hasURLs := false, false
	for _, at := range append(setting.List{c.Path}, c.File...) {
		hasFiles, hasURLs = hasFiles || at != "" && !fetch.IsURL(at), hasURLs || feed.MayBeURL(at)
	}
	if err := cmp.Or(c.CheckWatch(hasFiles, hasURLs), c.CheckFetch(hasURLs, false)); err != nil {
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

func (c Config) checkMMDB() error {
	if c.Path == "" {
		return setting.Problem("path", "the database file is missing: write `geo_locator <name> mmdb <path>`")
	}
	if err := setting.OneOf("schema", c.Schema, "auto", "geoip2", "ipinfo", "custom"); err != nil {
		return err
	}
	if err := geo.CheckMMDBSchema(c.Schema, c.fieldPaths()); err != nil {
		if len(c.Field) == 0 {
			return &setting.OptionError{Option: "schema", Err: err}
		}
		return &setting.OptionError{Option: "field", Err: err}
	}
	return nil
}

func (c Config) fieldPaths() map[string][]string {
	paths := make(map[string][]string, len(c.Field))
	for field, path := range c.Field {
		paths[field] = path
	}
	return paths
}

func (c Config) checkGeofeed() error {
	if len(c.Entry)+len(c.File) == 0 {
		return setting.Problem("file", "a geofeed has no data: add `file <path>` or `entry <prefix>,<country>`")
	}
	for _, entry := range c.Entry {
		if err := geo.CheckGeofeedEntry(entry); err != nil {
			return setting.BadValue("entry", entry, err)
		}
	}
	return nil
}

func (c Config) checkHeaders() error {
	if c.Country == "" && (c.Continent == "" || c.Subdivision != "") {
		return setting.Problem("country", "the header that carries the country is missing: add a line such as `country CF-IPCountry`")
	}
	for _, header := range [][2]string{{"country", c.Country}, {"subdivision", c.Subdivision}, {"continent", c.Continent}} {
		if err := setting.CheckHeaderName(header[1]); err != nil && header[1] != "" {
			return setting.BadValue(header[0], header[1], err)
		}
	}
	return nil
}

// Open reads the locator's data. expand is that of [feed.Remotes].
func (c Config) Open(files *source.Set, expand func(option, text string) (string, error), lookups *Lookups) (_ *Locator, err error) {
	remotes := &feed.Remotes{Fetch: c.Fetch, Expand: expand}
	var table Table
	switch c.Type {
	case "mmdb":
		options := geo.MMDBOptions{Schema: c.Schema, Fields: c.fieldPaths(), Watch: c.Watching()}
		if options.Location, err = remotes.Location("path", c.Path); err == nil {
			table, err = geo.OpenMMDB(files, options)
		}
	case "geofeed":
		options := geo.GeofeedOptions{Entries: c.Entry, Files: make([]source.Location, len(c.File)), Watch: c.Watching()}
		for i, file := range c.File {
			if options.Files[i], err = remotes.Location("file", file); err != nil {
				return nil, err
			}
		}
		table, err = geo.OpenGeofeed(files, options)
	default:
		return OfHeaders(c.Country, c.Subdivision, c.Continent, c.UnknownValues, lookups), nil
	}
	return OfTable(table, lookups), err
}
