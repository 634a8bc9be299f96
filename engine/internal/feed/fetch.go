package feed

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	"golang.org/x/net/http/httpguts"

	"github.com/caddyguard/caddy-guard/engine/internal/fetch"
	"github.com/caddyguard/caddy-guard/engine/internal/setting"
	"github.com/caddyguard/caddy-guard/engine/internal/source"
)

// The defaults of `refresh`. Four downloads a day fit AbuseIPDB's five, and
// are far from Spamhaus's one an hour.
const (
	ListRefresh    = setting.Duration(6 * time.Hour)
	locatorRefresh = setting.Duration(24 * time.Hour)
	hostRefresh    = setting.Duration(time.Minute)
)

// Fetch holds the options of anything that takes a URL or follows a DNS name.
type Fetch struct {
	// How often to ask again: 1s to 90d, or "off". The default is 6h for a
	// list, 24h for a locator and 1m for a DNS name.
	Refresh setting.Duration `json:"refresh,omitempty"`
	// Headers to send to the URLs' host, and to no other. Values may hold
	// {env.*} and {file.*}.
	URLHeader map[string]setting.List `json:"url_header,omitempty"`
	// Load even when there is neither a stored copy nor an answer, and keep trying.
	Optional bool `json:"optional,omitempty"`
}

// MayBeURL allows for a URL that is in a placeholder.
func MayBeURL(text string) bool { return fetch.IsURL(text) || strings.HasPrefix(text, "{") }

// CheckFetch finds the mistakes in the options, given what there is to fetch.
func (f Fetch) CheckFetch(hasURLs, hasHosts bool) error {
	const nothing = "there is no URL for it to apply to: remove it"
	switch {
	case !hasURLs && len(f.URLHeader) > 0:
		return setting.Problem("url_header", nothing)
	case !hasURLs && !hasHosts && f.Refresh != 0:
		return setting.Problem("refresh", nothing+", or for a file write reload_interval")
	case !hasURLs && !hasHosts && f.Optional:
		return setting.Problem("optional", nothing)
	}
	for name := range f.URLHeader {
		// The text is not quoted, since it may be a whole header with its value.
		if setting.CheckHeaderName(name) != nil {
			return setting.BadValue("url_header", name, errors.New("a name is not valid: write it without a colon or spaces, and then the value"))
		}
	}
	if f.Refresh == setting.Off {
		return nil
	}
	return setting.Between("refresh", f.Refresh, setting.Duration(time.Second), setting.Duration(90*setting.Day))
}

// Remotes makes the sources of one policy or locator.
type Remotes struct {
	Fetch
	// Expand resolves the load-time placeholders in an option's value.
	Expand    func(option, text string) (string, error)
	publisher string // of the URLs so far
}

func (r *Remotes) of(request fetch.Request, usual setting.Duration) source.Remote {
	return source.Remote{Request: request, Refresh: time.Duration(max(cmp.Or(r.Refresh, usual), 0)), Optional: r.Optional}
}

// Host follows a DNS name.
func (r *Remotes) Host(option, written string) (source.Remote, error) {
	name, err := r.Expand(option, written)
	return r.of(fetch.Host(name), hostRefresh), err
}

// List fetches a list from a URL.
func (r *Remotes) List(option, written string) (source.Remote, error) {
	return r.url(option, written, ListRefresh)
}

func (r *Remotes) url(option, written string, usual setting.Duration) (source.Remote, error) {
	header, hasKey := http.Header{}, false
	for name, values := range r.URLHeader {
		for _, written := range values {
			value, err := r.Expand("url_header", written)
			if value = strings.TrimSpace(value); err == nil && !httpguts.ValidHeaderFieldValue(value) {
				err = fmt.Errorf("url_header: the value of %s has a line break or a control character: remove it", name)
			}
			if err != nil {
				return source.Remote{}, err
			}
			header.Add(name, value)
		}
		hasKey = hasKey || !strings.EqualFold(name, "Accept") && !strings.EqualFold(name, "User-Agent")
	}
	expanded, err := r.Expand(option, written)
	if err != nil {
		return source.Remote{}, err
	}
	request, err := fetch.URL(written, expanded, header)
	if err != nil {
		return source.Remote{}, fmt.Errorf("%s: %w", option, err)
	}
	if r.publisher = cmp.Or(r.publisher, request.Publisher()); hasKey && r.publisher != request.Publisher() {
		return source.Remote{}, fmt.Errorf("url_header: it would send one publisher's key to another: give %s a definition of its own", request.Name)
	}
	return r.of(request, usual), nil
}

// Location takes a locator's path or URL.
func (r *Remotes) Location(option, written string) (at source.Location, err error) {
	if at.Path, err = r.Expand(option, written); err != nil || !fetch.IsURL(at.Path) {
		return at, err
	}
	remote, err := r.url(option, written, locatorRefresh)
	return source.Location{Remote: remote}, err
}
