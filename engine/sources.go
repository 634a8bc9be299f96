package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"golang.org/x/net/http/httpguts"

	"github.com/caddyguard/caddy-guard/engine/api"
	"github.com/caddyguard/caddy-guard/engine/internal/control"
	"github.com/caddyguard/caddy-guard/engine/internal/fetch"
	"github.com/caddyguard/caddy-guard/engine/internal/setting"
	"github.com/caddyguard/caddy-guard/engine/internal/source"
)

// The defaults of `refresh`. Four downloads a day fit AbuseIPDB's five, and
// are far from Spamhaus's one an hour.
const (
	listRefresh    = Duration(6 * time.Hour)
	locatorRefresh = Duration(24 * time.Hour)
	hostRefresh    = Duration(time.Minute)
)

// Fetch holds the options of anything that takes a URL or follows a DNS name.
type Fetch struct {
	// How often to ask again: 1s to 90d, or "off". The default is 6h for a
	// list, 24h for a locator and 1m for a DNS name.
	Refresh Duration `json:"refresh,omitempty"`
	// Headers to send to the URLs' host, and to no other. Values may hold
	// {env.*} and {file.*}.
	URLHeader map[string]List `json:"url_header,omitempty"`
	// Load even when there is neither a stored copy nor an answer, and keep trying.
	Optional bool `json:"optional,omitempty"`
}

// mayBeURL allows for a URL that is in a placeholder.
func mayBeURL(text string) bool { return fetch.IsURL(text) || strings.HasPrefix(text, "{") }

func (f Fetch) check(hasURLs, hasHosts bool) error {
	const nothing = "there is no URL for it to apply to: remove it"
	switch {
	case !hasURLs && len(f.URLHeader) > 0:
		return optionError("url_header", nothing)
	case !hasURLs && !hasHosts && f.Refresh != 0:
		return optionError("refresh", nothing+", or for a file write reload_interval")
	case !hasURLs && !hasHosts && f.Optional:
		return optionError("optional", nothing)
	}
	for name := range f.URLHeader {
		// The text is not quoted, since it may be a whole header with its value.
		if setting.CheckHeaderName(name) != nil {
			return setting.BadValue("url_header", name, errors.New("a name is not valid: write it without a colon or spaces, and then the value"))
		}
	}
	if f.Refresh == Off {
		return nil
	}
	return between("refresh", f.Refresh, Duration(time.Second), Duration(90*setting.Day))
}

// remotes makes the sources of one policy or locator.
type remotes struct {
	Fetch
	engine    *Engine
	publisher string // of the URLs so far
}

func (r *remotes) of(request fetch.Request, usual Duration) source.Remote {
	return source.Remote{Request: request, Refresh: time.Duration(max(cmp.Or(r.Refresh, usual), 0)), Optional: r.Optional}
}

func (r *remotes) host(option, written string) (source.Remote, error) {
	name, err := r.engine.expand(option, written)
	return r.of(fetch.Host(name), hostRefresh), err
}

func (r *remotes) url(option, written string, usual Duration) (source.Remote, error) {
	header, hasKey := http.Header{}, false
	for name, values := range r.URLHeader {
		for _, written := range values {
			value, err := r.engine.expand("url_header", written)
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
	expanded, err := r.engine.expand(option, written)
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

// location takes a locator's path or URL.
func (r *remotes) location(option, written string) (at source.Location, err error) {
	if at.Path, err = r.engine.expand(option, written); err != nil || !fetch.IsURL(at.Path) {
		return at, err
	}
	remote, err := r.url(option, written, locatorRefresh)
	return source.Location{Remote: remote}, err
}

// sources names the files and URLs that the policy judges by, and those of them that have no data yet.
func (p *Policy) sources() (all, missing []string) {
	if p.addresses != nil {
		return p.addresses.list.Sources()
	}
	if p.crawlers != nil {
		return p.crawlers.Sources()
	}
	if p.places != nil {
		return p.places.locators.Sources()
	}
	return nil, nil
}

// sourceTrouble says what the policy does without its data, or without the latest.
func (p *Policy) sourceTrouble() control.Trouble {
	all, missing := p.sources()
	if cause := p.missingSource(missing); cause != "" {
		return control.Trouble{Condition: api.ConditionSourceMissing, Message: cause}
	}
	if cause := p.engine.files.Held(all); cause != "" {
		return control.Trouble{Condition: api.ConditionSourceHeld, Message: cause}
	}
	return control.Trouble{}
}

func (p *Policy) missingSource(missing []string) string {
	meanwhile := "its entries match no one"
	if p.crawlers != nil {
		meanwhile = "it verifies, refutes and adds no crawler"
		if len(missing) == 0 {
			return p.crawlers.Outage()
		}
	}
	if p.places != nil {
		meanwhile = "it places no one"
		if len(missing) == 0 {
			return p.places.locators.Unserved()
		}
	}
	if len(missing) == 0 {
		return ""
	}
	return fmt.Sprintf("There is no data from %s yet, so %s. It is retried; `caddy guard refresh` tries now and gives the cause.",
		strings.Join(missing, " and "), meanwhile)
}

// Refresh fetches now the URLs and DNS names of one policy or locator, or of all.
func (e *Engine) Refresh(r api.RefreshRequest) (api.RefreshResult, error) {
	var names []string
	if r.Policy != "" {
		policies, named := e.Policies(), e.currentLocators()[r.Policy]
		if i := slices.IndexFunc(policies, func(p *Policy) bool { return p.Name() == r.Policy }); i >= 0 {
			names, _ = policies[i].sources()
		} else if named != nil {
			names, _ = named.Sources()
		} else if _, err := e.control.Status(r.Policy, ""); err != nil { // for its advice on the name
			return api.RefreshResult{}, err
		}
		names = append(names, "") // never nil, which means all
	}
	return control.Refreshed(e.files.Renew(context.Background(), names, r.Accept)), nil
}
