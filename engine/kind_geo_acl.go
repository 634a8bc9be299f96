package engine

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"github.com/caddyguard/caddy-guard/engine/api"
	"github.com/caddyguard/caddy-guard/engine/internal/control"
	"github.com/caddyguard/caddy-guard/engine/internal/geo"
	"github.com/caddyguard/caddy-guard/engine/internal/limiter"
	"github.com/caddyguard/caddy-guard/engine/internal/locator"
	"github.com/caddyguard/caddy-guard/engine/internal/replay"
	"github.com/caddyguard/caddy-guard/engine/internal/setting"
	"github.com/caddyguard/caddy-guard/engine/internal/verdict"
)

const (
	defaultGeoMessage = "This service is not available in your location."
	maxGeoMessage     = 255
)

var geoACLKind = kindRow{
	kind:    KindGeoACL,
	example: "geo_acl allow US",
	defined: func(c Config) []namedPolicy { return byName(c.GeoACLs) },
	entryAsName: func(name string) error {
		if _, err := geo.ParsePlaces([]string{name}); err != nil {
			return nil
		}
		return fmt.Errorf("no geo_acl is named %q: define it in the guard global option, "+
			"or for the place write `geo_acl allow %[1]s` or `geo_acl deny %[1]s`", name)
	},
}

// GeoACL allows or denies clients by location or network.
type GeoACL struct {
	Common
	// The places to allow or to deny, never both: "US", "US-TX",
	// "continent:EU" or "AS13335", in any case.
	Allow List `json:"allow,omitempty"`
	Deny  List `json:"deny,omitempty"`
	// The locators to ask in turn. The default is the one named "default".
	Locator List `json:"locator,omitempty"`
	// The verdict on a client with no location: "allow" or "deny". The
	// default is the verdict on a place that is not listed.
	Unknown string `json:"unknown,omitempty"`
	// "reject" (the default), "count" to serve the request with the header
	// X-Guard-Geo-Denied, or "challenge".
	Action Action `json:"action,omitempty"`
	// One line that a refused client reads.
	Message string `json:"message,omitempty"`
	// Set the {guard.geo.*} placeholders on allowed requests too. With this
	// and no entries, the policy refuses no one.
	Placeholders bool `json:"placeholders,omitempty"`
}

// GeoACLDirective attaches geo_acls.
type GeoACLDirective struct {
	Attachment
	GeoACL
}

func (d GeoACLDirective) parts() (Attachment, policyConfig, bool) {
	return d.Attachment, d.GeoACL, !reflect.DeepEqual(d.GeoACL, GeoACL{Common: Common{Origin: d.Origin}})
}

func (GeoACL) kind() Kind { return KindGeoACL }

// Check finds the mistakes that show without the locators.
func (c GeoACL) Check() error {
	switch {
	case len(c.Allow) > 0 && len(c.Deny) > 0:
		return optionError("deny", "a geo_acl takes allow or deny, never both: put one of them in a second geo_acl")
	case len(c.Allow) == 0 && len(c.Deny) == 0 && (!c.Placeholders || c.Unknown != ""):
		return optionError("allow", "no place is listed: add a line such as `allow US CA` or `deny continent:AN`")
	case len(c.Message) > maxGeoMessage || strings.ContainsFunc(c.Message, unicode.IsControl):
		return optionError("message", fmt.Sprintf("it must be one line of at most %d bytes: use body for more", maxGeoMessage))
	}
	option, entries := c.entries()
	for _, entry := range entries {
		if _, err := geo.ParsePlaces([]string{entry}); err != nil {
			return setting.BadValue(option, entry, err)
		}
	}
	return firstError(
		c.checkForList(),
		oneOf("unknown", c.Unknown, "allow", "deny"),
		oneOf("action", c.Action, ActionReject, ActionCount, ActionChallenge),
	)
}

func (c GeoACL) entries() (option string, entries List) {
	if len(c.Allow) > 0 {
		return "allow", splitEntries(c.Allow)
	}
	return "deny", splitEntries(c.Deny)
}

func (c GeoACL) build(e *Engine, p *Policy) error {
	option, entries := c.entries()
	places, err := geo.ParsePlaces(entries)
	if err != nil {
		return err
	}
	isAllowList := option == "allow"
	list := &placeList{
		listRules:    listRules{p},
		places:       places,
		allowListed:  isAllowList,
		allowUnknown: c.Unknown == "allow" || c.Unknown == "" && !isAllowList,
		locators:     locator.Chain{Tested: places.Needs(), Whole: c.Placeholders},
	}
	names := c.Locator
	if len(names) == 0 {
		names = List{defaultLocator}
	}
	for _, name := range names {
		found, ok := e.locators[name]
		if !ok && len(e.locators) == 0 {
			return fmt.Errorf("there is no locator to place clients: add `geo_locator %s mmdb <path>` to the guard global option", name)
		}
		if !ok {
			return fmt.Errorf("locator: %w", undefined("geo_locator", name, slices.Collect(maps.Keys(e.locators))))
		}
		list.locators.Locators = append(list.locators.Locators, found)
	}
	if err := list.locators.CheckServed(strings.Join(names, ", ")); err != nil {
		return fmt.Errorf("%s: %w", option, err)
	}

	if isAllowList && len(c.Exempt) == 0 && c.Unknown == "" {
		p.Log.Warn("this allow list refuses private clients such as health checks, which have no location: add `exempt private`, or set `unknown`")
	}
	if c.Status == http.StatusUnavailableForLegalReasons && !c.namesBlocker() {
		p.Log.Warn(`status 451 should say who blocks (RFC 7725): add header Link "<https://...>; rel=\"blocked-by\""`)
	}
	message := cmp.Or(c.Message, defaultGeoMessage)
	p.Denied.Message, p.Denied.Body, p.Denied.Notice = message, message+"\n", c.Message
	p.Action = cmp.Or(c.Action, ActionReject)
	p.places, p.rules, p.SharesLocation = list, list, c.Placeholders
	return nil
}

var blockedBy = regexp.MustCompile(`(?i);\s*rel\s*=\s*("[^"]*)?blocked-by`)

func (c GeoACL) namesBlocker() bool {
	return slices.ContainsFunc(c.shape(verdict.Refusal{}).Header.Values("Link"), blockedBy.MatchString)
}

// placeList is a compiled geo_acl.
type placeList struct {
	listRules
	places                    *geo.Places
	locators                  locator.Chain
	allowListed, allowUnknown bool
}

func (l *placeList) judge(ev *Event, mode Mode, dryRun bool, d *Decision) {
	if l.policy.exempt.Admits(ev) {
		d.Result = verdict.Exempt
		return
	}
	d.Location = l.locators.Locate(ev, dryRun)
	switch membership := l.places.Find(d.Location); {
	case membership == geo.Unknown:
		if !l.allowUnknown {
			d.Object(verdict.ReasonLocationUnknown, mode)
		}
	case (membership == geo.Listed) != l.allowListed:
		d.Object(verdict.ReasonLocationDenied, mode)
	}
}

// TrustsHeaders reports whether the policy reads a header locator.
func (p *Policy) TrustsHeaders() bool {
	return p.places != nil && len(p.places.locators.Headers()) > 0
}

func (l *placeList) fits(at Placement) error {
	if l.policy.TrustsHeaders() && at.Plane != PlaneHTTP {
		return errors.New("a header locator reads HTTP requests: use an mmdb or geofeed locator on layer4")
	}
	return nil
}

func (l *placeList) explain(q control.Question, t *tuning, d *Decision, v *api.Verdict) {
	answers := q.Answers(nil)
	l.policy.judge(limiter.EventOf(answers), t, true, d)
	v.Rule = l.rule(d.Location)
	if l.places.Find(d.Location) != geo.Unknown {
		return
	}
	for _, header := range l.locators.Headers() {
		if missing := answers.Missing(*header); missing != "" {
			v.Result, v.Rule, v.Needs, v.Note = api.VerdictUnknown, "location from a proxy's header", "header:"+header.Name, missing
			return
		}
	}
}

func (l *placeList) rule(location Location) string {
	verb, entries := l.policy.config.(GeoACL).entries()
	if l.places.Find(location) == geo.Unknown {
		if l.allowUnknown {
			return "unknown allow"
		}
		return "unknown deny"
	}
	for _, entry := range entries {
		if place, err := geo.ParsePlaces([]string{entry}); err == nil && place.Find(location) == geo.Listed {
			return verb + " " + entry
		}
	}
	const shown = 8
	if len(entries) > shown {
		entries = append(slices.Clone(entries[:shown]), "...")
	}
	return fmt.Sprintf("not in %s %s", verb, strings.Join(entries, " "))
}

func (l *placeList) unrecorded(ev *Event) string {
	return replay.WhyUnrecorded(ev.Attributes, l.locators.Headers()...)
}
