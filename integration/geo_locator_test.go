package integration

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"strings"
	"testing"

	"github.com/maxmind/mmdbwriter/mmdbtype"
	"github.com/oschwald/maxminddb-golang/v2"

	ct "github.com/caddyguard/caddy-guard/internal/caddytest"
	"github.com/caddyguard/caddy-guard/internal/mmdbtest"
)

// geoEchoRoute answers on /<name> with the place that these locators give.
func geoEchoRoute(name, locators string) string {
	return geoRoute(name, "placeholders", "locator "+locators) + "respond /" + name + " " + geoEcho + "\n"
}

// geoWantPlaces checks what an echo route says of each client.
func geoWantPlaces(t *testing.T, c *ct.Caddy, path string, places map[string]string) {
	t.Helper()
	for client, want := range places {
		if got := c.Want(200, path, ct.From(client)).Body; got != want {
			t.Errorf("%s places %s in %s, want %s", path, client, got, want)
		}
	}
}

func TestGeoPublishedDatabases(t *testing.T) {
	t.Parallel()
	const whois = "geo-whois-asn-country.mmdb"
	files := map[string]map[string]string{
		"GeoIP2-City-Test.mmdb": {
			"81.2.69.142": "GB|GB-ENG|EU|", "216.160.83.56": "US|US-WA|NA|", "2.3.3.1": "||EU|", "214.1.1.1": "|||",
		},
		"GeoLite2-Country-Test.mmdb":  {"67.43.156.1": "BT||AS|"},
		"GeoLite2-ASN-Test.mmdb":      {"1.128.0.1": "|||1221"},
		"ipinfo_lite_sample.mmdb":     {"1.0.0.1": "AU||OC|13335", "1.0.1.1": "CN||AS|"},
		"ip_country_asn_sample.mmdb":  {"1.0.0.1": "AU||OC|13335", "1.0.1.1": "CN||AS|"},
		"ipinfo_location_sample.mmdb": {"1.0.0.1": "AU|AU-NSW|OC|"},
		whois:                         {"1.0.0.1": "AU||OC|", geoLAN: "|||"},
	}
	var locators, routes string
	for name := range files {
		locators += fmt.Sprintf("geo_locator %s mmdb %q\n", name, mmdbtest.RealData(t, name))
		routes += geoEchoRoute(name, name)
	}
	c := ct.Start(t, ct.Site(locators, routes+
		geoRoute("us", "allow US", "unknown deny", "locator GeoIP2-City-Test.mmdb")+
		geoRoute("markets", "allow US CN DE", "unknown deny", "locator "+whois)))
	for name, places := range files {
		geoWantPlaces(t, c, "/"+name, places)
	}
	c.Want(403, "/us", ct.From("81.2.69.142")) // in England, and registered in the US
	c.Want(200, "/us", ct.From("216.160.83.56"))

	reader, err := maxminddb.Open(mmdbtest.RealData(t, whois))
	if err != nil {
		t.Fatal(err)
	}
	defer reader.Close()
	random := rand.New(rand.NewPCG(1, 1))
	for i := range 300 {
		a, b := byte(random.Uint32()), byte(random.Uint32())
		client := netip.AddrFrom4([4]byte{a%126 + 1, b, a, 1})
		if i%3 == 0 {
			client = netip.AddrFrom16([16]byte{0x2a, a % 8, b, 15: 1})
		}
		var country string
		if err := reader.Lookup(client).DecodePath(&country, "country_code"); err != nil {
			t.Fatal(err)
		}
		want := 403
		if country == "US" || country == "CN" || country == "DE" {
			want = 200
		}
		c.Want(want, fmt.Sprintf("/markets?%s=%s", client, country), ct.From(client.String()))
	}
}

func TestGeoDatabaseOptions(t *testing.T) {
	t.Parallel()
	holding := func(r mmdbtest.Record) mmdbtest.Database {
		return mmdbtest.Database{Networks: map[string]mmdbtest.Record{"192.0.2.0/24": r, "2001:db8::/32": r}}
	}
	ipv4 := mmdbtest.Countries(map[string]string{"192.0.2.0/24": "FR"})
	ipv4.IPv4Only = true
	c := ct.Start(t, ct.Site(fmt.Sprintf(`
		geo_locator custom mmdb %s {
			schema custom
			field country site cc
			field subdivision site areas 0
			field asn as
		}
		geo_locator ipinfo mmdb %s {
			schema ipinfo
		}
		geo_locator ipv4 mmdb %s`,
		holding(mmdbtest.Record{
			"site": mmdbtest.Record{"cc": mmdbtype.String("US"), "areas": mmdbtype.Slice{mmdbtype.String("TX")}},
			"as":   mmdbtype.Uint32(64500),
		}).Write(t),
		holding(mmdbtest.Flat("country", "Peru", "country_code", "PE", "asn", "AS64501")).Write(t),
		ipv4.Write(t),
	), geoEchoRoute("custom", "custom")+geoEchoRoute("ipinfo", "ipinfo")+geoEchoRoute("ipv4", "ipv4")))

	geoWantPlaces(t, c, "/custom", map[string]string{"192.0.2.1": "US|US-TX|NA|64500"})
	geoWantPlaces(t, c, "/ipinfo", map[string]string{"2001:db8::1": "PE||SA|64501"})
	geoWantPlaces(t, c, "/ipv4", map[string]string{"192.0.2.1": "FR||EU|", "2001:db8::1": "|||"})
	c.WantLogs(1, `"level":"warn"`, "IPv4 networks only")
}

func TestGeofeedLocator(t *testing.T) {
	t.Parallel()
	const feed = "192.0.2.0/24,US,US-TX,Austin,78701,extra\n192.0.2.64/26,,,,\n192.0.2.128/26,ZZ\n" +
		"192.0.2.9,gb,gb-en # one host\n198.51.100.0/24,FR\n2001:DB8::/32,BR,BR-SP,São Paulo,\n"
	want := map[string]string{
		"192.0.2.1": "US|US-TX|NA|", "192.0.2.65": "|||", "192.0.2.129": "|||", "192.0.2.9": "GB|GB-EN|EU|",
		"198.51.100.1": "DE||EU|", "2001:db8::1": "BR|BR-SP|SA|", "203.0.113.1": "|||",
	}
	files := map[string]string{
		"clean":   "# prefix,country,region,city,postal\n" + feed,
		"excel":   "\ufeffOur networks;;\r\nPrefix;Country;Region\r\n" + strings.NewReplacer(",", ";", "\n", "\r\n").Replace(feed),
		"unicode": listAsUTF16(strings.ReplaceAll(feed, ",", "\t")),
		"flawed":  feed + "203.0.113.0/24,US,CA-ON\n203.0.113.0/33,US\n",
	}
	c := ct.New(t)
	var locators, routes string
	for name, content := range files {
		c.WriteFile(name+".csv", content)
		locators += fmt.Sprintf("geo_locator %s geofeed {\nfile %[1]s.csv\nentry 198.51.100.0/24,DE,,Bad Homburg\nentry 192.0.0.0/16,CA\n}\n", name)
		routes += geoEchoRoute(name, name)
	}
	c.Start(ct.Site(locators, routes))
	for name := range files {
		geoWantPlaces(t, c, "/"+name, want)
	}
	c.WantLogs(1, `"level":"warn"`, "geofeed")
	c.WantLogs(1, "skipped 2 bad geofeed lines", "flawed.csv", "line 7", "CA-ON")
}

func TestGeoHeaderLocator(t *testing.T) {
	t.Parallel()
	const locators = `
		geo_locator cloudflare header {
			country cf-ipcountry
		}
		geo_locator cloudfront header {
			country CloudFront-Viewer-Country
			subdivision CloudFront-Viewer-Country-Region
			continent X-Continent
			unknown_values AQ
		}`
	const distrust = "this server trusts none"
	config := ct.Site(locators, geoEchoRoute("cloudflare", "cloudflare")+geoEchoRoute("cloudfront", "cloudfront")+
		geoRoute("us", "allow US", "unknown deny", "locator cloudflare"))
	c := ct.Start(t, config)

	for value, want := range map[string]string{
		"DE": "DE||EU|", "us": "US||NA|", "XX": "|||", "T1": "|||", "ZZ": "|||", "-": "|||", "": "|||", "{env.HOME}": "|||",
	} {
		geoWantBody(t, c.Want(200, "/cloudflare", ct.Header("CF-IPCountry", value)), want)
	}
	country := func(code string) ct.Option { return ct.Header("CloudFront-Viewer-Country", code) }
	geoWantBody(t, c.Get("/cloudfront", country("US"), ct.Header("CloudFront-Viewer-Country-Region", "TX")), "US|US-TX|NA|")
	geoWantBody(t, c.Get("/cloudfront", country("TR"), ct.Header("X-Continent", "EU")), "TR||EU|")
	geoWantBody(t, c.Get("/cloudfront", country("AQ")), "|||")

	inUS := ct.Header("CF-IPCountry", "US")
	c.Want(200, "/us", inUS)
	c.Want(403, "/us", inUS, ct.Via("127.0.0.2"))
	c.Want(403, "/us", inUS, ct.Header("CF-IPCountry", "JP")) // a proxy that appends
	c.WantLogs(0, distrust)

	c.Reload(strings.NewReplacer("trusted_proxies static 127.0.0.1/32", "", "trusted_proxies_strict", "").Replace(config))
	c.WantLogs(1, `"level":"warn"`, distrust)
	c.Want(403, "/us", inUS)
}

func TestGeoLocatorsAreAskedInTurn(t *testing.T) {
	t.Parallel()
	networks := mmdbtest.Database{Networks: map[string]mmdbtest.Record{
		"192.0.2.0/24": mmdbtest.ASN(13335), "203.0.113.0/24": mmdbtest.ASN(64500), "2001:db8::/32": mmdbtest.ASN(64500),
	}}
	others := mmdbtest.Database{Networks: map[string]mmdbtest.Record{"192.0.0.0/3": mmdbtest.ASN(7), "2001:db8::/32": mmdbtest.ASN(7)}}
	c := ct.Start(t, ct.Site(geoWorld(t)+fmt.Sprintf(`
		geo_locator fixes geofeed {
			entry 192.0.2.128/25,CA
			entry 10.0.0.0/8,DE
			entry 198.51.100.0/24,ZZ
		}
		geo_locator networks mmdb %s
		geo_locator others mmdb %s
		geo_locator cdn header {
			country CF-IPCountry
		}`, networks.Write(t), others.Write(t)),
		geoEchoRoute("chain", "fixes networks default others")+
			geoRoute("network", "deny as13335", "locator default networks")+
			geoRoute("mixed", "allow DE AS64500", "unknown deny", "locator fixes default networks")+
			geoRoute("hidden", "deny US-TX", "locator cdn default")+
			geoRoute("corrected", "deny US-TX", "locator fixes default cdn")))

	geoWantServed(t, c, "/network", geoGermany, geoJapan, geoKosovo, geoEurope, geoUnplaced, geoLAN)
	c.WantMetric(0, "caddy_guard_geo_lookups_total", "locator=default")
	geoWantServed(t, c, "/mixed", geoGermany, geoLAN, geoJapan, geoUnplaced)
	geoWantPlaces(t, c, "/chain", map[string]string{
		geoTexas: "US|US-TX|NA|13335", geoOhio: "CA||NA|13335", geoGermany: "DE||EU|7", geoLAN: "DE||EU|", geoUnplaced: "|||64500",
	})
	// A later locator adds the subdivision only within the country that the first one gave.
	c.Want(403, "/hidden", ct.From(geoTexas), ct.Header("CF-IPCountry", "US"))
	c.Want(200, "/hidden", ct.From(geoOhio), ct.Header("CF-IPCountry", "US"))
	c.Want(200, "/hidden", ct.From(geoTexas), ct.Header("CF-IPCountry", "MX"))
}

func TestALocatorMayBeNamedForItsType(t *testing.T) {
	t.Parallel()
	c := ct.New(t).WriteFile("db.mmdb", string(mmdbtest.Random(1, 10).Bytes(t)))
	c.Start(ct.Site("geo_locator mmdb mmdb db.mmdb\ngeo_locator geofeed geofeed {\nentry 127.0.0.1,DE\n}", `
		geo_acl deny DE {
			locator geofeed mmdb
		}`))
	c.Want(403, "/")
}
