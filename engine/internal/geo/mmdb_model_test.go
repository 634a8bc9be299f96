package geo

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"os"
	"testing"

	"github.com/oschwald/maxminddb-golang/v2"

	"github.com/caddyguard/caddy-guard/engine/internal/iprange"
	"github.com/caddyguard/caddy-guard/internal/mmdbtest"
)

func compileAuto(tb testing.TB, file []byte) (*compiledMMDB, error) {
	s, err := newSchema("auto", nil)
	if err != nil {
		tb.Fatal(err)
	}
	db, _, err := compileMMDB(file, s)
	return db, err
}

// openBoth returns a file's compiled table and the library's reader of it.
func openBoth(tb testing.TB, file []byte) (*compiledMMDB, *maxminddb.Reader) {
	tb.Helper()
	db, err := compileAuto(tb, file)
	if err != nil {
		tb.Fatal(err)
	}
	reader, err := maxminddb.OpenBytes(file)
	if err != nil {
		tb.Fatal(err)
	}
	return db, reader
}

func realFile(tb testing.TB, name string) []byte {
	tb.Helper()
	file, err := os.ReadFile(mmdbtest.RealData(tb, name))
	if err != nil {
		tb.Fatal(err)
	}
	return file
}

// agreeAtEdges compares the country at both ends of every nth network, empty
// and aliased ones included, with what the reader decodes at path.
func agreeAtEdges(t *testing.T, file []byte, nth int, path ...any) {
	t.Helper()
	db, reader := openBoth(t, file)
	seen := 0
	for network := range reader.Networks(maxminddb.IncludeAliasedNetworks(), maxminddb.IncludeNetworksWithoutData()) {
		if seen++; seen%nth != 0 {
			continue
		}
		edges := iprange.FromPrefix(network.Prefix())
		for _, addr := range []netip.Addr{edges.First, edges.Last} {
			var want string
			if err := reader.Lookup(addr.Unmap()).DecodePath(&want, path...); err != nil {
				t.Fatal(err)
			}
			if got := db.locate(addr).Country(); got != want {
				t.Fatalf("%s in %s: the table says %q and the reader %q", addr, network.Prefix(), got, want)
			}
		}
	}
	if seen < nth {
		t.Fatal("no network was compared")
	}
}

// nestedNetworks crowds prefixes of every length around a few addresses, the
// first and last of each family among them.
func nestedNetworks(random *rand.Rand, ipv4Only bool) map[string]record {
	centres := []string{"0.0.0.0", "127.255.255.255", "192.0.2.77", "255.255.255.255"}
	if !ipv4Only {
		centres = append(centres, "2400::", "2a00:1:2:3:ffff:ffff:ffff:ffff", "8000::1", "ffff:ffff:ffff:ffff:ffff:ffff:ffff:ffff")
	}
	countries := []string{"US", "DE", "JP", "XK", ""}
	networks := map[string]record{"198.51.100.0/24": mmdbtest.GeoIP2("BR")}
	for range random.IntN(60) {
		centre := netip.MustParseAddr(centres[random.IntN(len(centres))])
		bits, shortest := centre.BitLen(), 1
		if centre.Is6() {
			shortest = 8 // shorter ones would hold the aliases
		}
		length := shortest + random.IntN(bits-shortest+1)
		b := centre.AsSlice()
		if flip := length - 1 - random.IntN(3); flip >= shortest && random.IntN(2) == 0 {
			b[flip/8] ^= 0x80 >> (flip % 8)
		}
		addr, _ := netip.AddrFromSlice(b)
		networks[netip.PrefixFrom(addr, length).Masked().String()] = mmdbtest.GeoIP2(countries[random.IntN(len(countries))])
	}
	return networks
}

func TestTableAgreesWithTheReader(t *testing.T) {
	t.Parallel()
	for seed := range uint64(90) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			file := mmdbtest.Database{IPv4Only: seed%5 == 0, NoAliases: seed%2 == 0, RecordSize: 24 + 4*int(seed%3)}
			file.Networks = nestedNetworks(rand.New(rand.NewPCG(seed, 1)), file.IPv4Only)
			agreeAtEdges(t, file.Bytes(t), 1, "country", "iso_code")
		})
	}
	t.Run("one network holds both families", func(t *testing.T) {
		file := mmdbtest.Countries(map[string]string{"::/1": "US", "8000::/2": "DE"})
		file.NoAliases = true
		db, _ := openBoth(t, file.Bytes(t))
		places{"0.0.0.0": "US NA", "255.255.255.255": "US NA", "::": "US NA", "7fff::": "US NA", "8000::": "DE EU", "c000::": ""}.check(t, db.locate)
	})
}

func TestTableAgreesWithTheReaderOnPublishedDatabases(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		nth  int
		path []any
	}{
		"GeoIP2-City-Test.mmdb":       {1, []any{"country", "iso_code"}},
		"GeoLite2-Country-Test.mmdb":  {1, []any{"country", "iso_code"}},
		"ipinfo_lite_sample.mmdb":     {1, []any{"country_code"}},
		"ipinfo_location_sample.mmdb": {1, []any{"country_code"}},
		"ip_country_asn_sample.mmdb":  {1, []any{"country"}},
		"geo-whois-asn-country.mmdb":  {17, []any{"country_code"}},
	} {
		t.Run(name, func(t *testing.T) { agreeAtEdges(t, realFile(t, name), c.nth, c.path...) })
	}
}
