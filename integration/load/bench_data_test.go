package load

import (
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"strings"
	"sync"
	"testing"

	ct "github.com/caddyguard/caddy-guard/internal/caddytest"
	"github.com/caddyguard/caddy-guard/internal/mmdbtest"
)

const (
	listEntries  = 120_000
	geoNetworks  = 1_000_000
	benchClients = 100_000
)

// world is the data of the benchmarks. A quarter of everything is IPv6.
type world struct {
	blocklist []netip.Prefix
	mmdb      string
	// Each client is in a network of its own. Only the listed are on the blocklist.
	unlisted, listed []string
}

var generated struct {
	sync.Once
	world
}

func benchWorld(b *testing.B) *world {
	generated.Do(func() { generated.world = newWorld(b) })
	return &generated.world
}

func newWorld(b *testing.B) world {
	random := rand.New(rand.NewPCG(1, 2))
	var countries []mmdbtest.Record
	for code := range strings.FieldsSeq("US CN JP DE GB KR BR FR CA IT AU NL RU IN TW MX ES SE ZA EG") {
		countries = append(countries, mmdbtest.GeoIP2(code))
	}
	var w world
	records := make(map[string]mmdbtest.Record, geoNetworks)
	for len(records) < geoNetworks {
		n := len(records)
		network, host := randomNetwork(random, n%4 == 3)
		if records[network.String()] != nil || !host.IsGlobalUnicast() {
			continue
		}
		records[network.String()] = countries[random.IntN(len(countries))]
		switch {
		case n < listEntries:
			// As in public feeds, most entries are single addresses.
			entry := netip.PrefixFrom(host, host.BitLen())
			if random.IntN(5) == 0 {
				entry = network
			}
			w.blocklist, w.listed = append(w.blocklist, entry), append(w.listed, host.String())
		case n < listEntries+benchClients:
			w.unlisted = append(w.unlisted, host.String())
		}
	}
	w.listed = w.listed[:benchClients]
	w.mmdb = string(mmdbtest.Database{Networks: records}.Bytes(b))
	return w
}

// randomNetwork draws a /24, or a /48 of one of 4,096 providers, and a host in it.
func randomNetwork(random *rand.Rand, ipv6 bool) (netip.Prefix, netip.Addr) {
	var raw [16]byte
	binary.BigEndian.PutUint64(raw[:], random.Uint64())
	binary.BigEndian.PutUint64(raw[8:], random.Uint64())
	raw[0] = byte(1 + random.IntN(223))
	host, length := netip.AddrFrom4([4]byte(raw[:4])), 24
	if ipv6 {
		binary.BigEndian.PutUint32(raw[:], 0x2400_0000+random.Uint32N(4096)*2654435761%(1<<27))
		host, length = netip.AddrFrom16(raw), 48
	}
	return netip.PrefixFrom(host, length).Masked(), host
}

// writeFiles gives an instance the files that [guardedSites] names.
func (w *world) writeFiles(c *ct.Caddy) {
	c.WriteFile("blocklist.txt", formatEach("%s\n", w.blocklist)).WriteFile("countries.mmdb", w.mmdb)
}

func formatEach(format string, prefixes []netip.Prefix) string {
	var text strings.Builder
	for _, prefix := range prefixes {
		fmt.Fprintf(&text, format, prefix)
	}
	return text.String()
}

const trustLoopback = `
	servers {
		trusted_proxies static 127.0.0.1/32
		trusted_proxies_strict
	}`

// guardedSites follows the opening of a global block. No client is in the denied
// country, and each passes $PORT_SPENT once.
const guardedSites = trustLoopback + `
	guard {
		ip_acl blocklist deny_file $DIR/blocklist.txt
		geo_locator default mmdb $DIR/countries.mmdb
		geo_acl markets deny AQ
		rate_limit roomy 600/m
		rate_limit spent 1/d
	}
}
:$PORT {
	respond ok
}
:$PORT_ROOMY {
	ip_acl blocklist
	geo_acl markets
	rate_limit roomy
	respond ok
}
:$PORT_SPENT {
	ip_acl blocklist
	geo_acl markets
	rate_limit spent
	respond ok
}
`
