package describe

import (
	"net/http"
	"strconv"

	"github.com/caddyserver/caddy/v2"

	"github.com/caddyguard/caddy-guard/caddymodule/internal/host"
	"github.com/caddyguard/caddy-guard/engine"
)

func showsLocation(d *engine.Decision) bool {
	return d.Policy.SharesLocation || d.Objected() && d.Policy.Kind() == engine.KindGeoACL
}

// Locations sets the placeholders of each geo_acl that has `placeholders`.
func Locations(r *http.Request, decisions engine.Decisions) {
	for i := range decisions {
		if decisions[i].Policy.SharesLocation {
			shareLocation(host.Replacer(r), decisions[i].Location)
		}
	}
}

func shareLocation(repl *caddy.Replacer, location engine.Location) {
	var asn string
	if number := location.ASN(); number != 0 {
		asn = strconv.FormatUint(uint64(number), 10)
	}
	for _, field := range [...][2]string{
		{"guard.geo.country", location.Country()},
		{"guard.geo.subdivision", location.Subdivision()},
		{"guard.geo.continent", location.Continent()},
		{"guard.geo.asn", asn},
	} {
		// A policy that did not learn a field leaves another policy's value alone.
		if _, known := repl.Get(field[0]); field[1] != "" || !known {
			repl.Set(field[0], field[1])
		}
	}
}
