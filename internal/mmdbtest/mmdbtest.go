// Package mmdbtest generates MaxMind DB files for tests and benchmarks.
//
//	path := mmdbtest.Countries(map[string]string{"192.0.2.0/24": "US-TX"}).Write(t)
package mmdbtest

import (
	"bytes"
	"cmp"
	"maps"
	"math/rand/v2"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/maxmind/mmdbwriter"
	"github.com/maxmind/mmdbwriter/mmdbtype"
)

// Record is the data of one network.
type Record = mmdbtype.Map

// Database describes a file. Private and documentation networks may be used, and
// a longer prefix wins over a shorter one.
type Database struct {
	Networks   map[string]Record // by CIDR
	IPv4Only   bool
	NoAliases  bool      // leaves out ::ffff:0:0/96, 2001::/32 and 2002::/16
	RecordSize int       // 24, 28 (the default) or 32
	Built      time.Time // the default is now
}

// Countries returns a database in the GeoIP2 layout. Each place is a country
// ("US") or a subdivision ("US-TX").
func Countries(places map[string]string) Database {
	networks := make(map[string]Record, len(places))
	for cidr, place := range places {
		networks[cidr] = GeoIP2(place)
	}
	return Database{Networks: networks}
}

// GeoIP2 returns a record as MaxMind lays them out, for a place such as "US",
// "US-TX" or, with nested subdivisions, "GB-ENG-WBK".
func GeoIP2(place string) Record {
	codes := strings.Split(place, "-")
	record := Record{"country": Record{"iso_code": mmdbtype.String(codes[0])}}
	var subdivisions mmdbtype.Slice
	for _, code := range codes[1:] {
		subdivisions = append(subdivisions, Record{"iso_code": mmdbtype.String(code)})
	}
	if subdivisions != nil {
		record["subdivisions"] = subdivisions
	}
	return record
}

// ASN returns a record as GeoLite2-ASN lays them out.
func ASN(number uint32) Record {
	return Record{"autonomous_system_number": mmdbtype.Uint32(number)}
}

// Flat returns a record of strings from alternating keys and values.
func Flat(pairs ...string) Record {
	record := Record{}
	for pair := range slices.Chunk(pairs, 2) {
		record[mmdbtype.String(pair[0])] = mmdbtype.String(pair[1])
	}
	return record
}

// Random returns a database of about n networks with flat country_code records,
// the same for the same seed. Three in four are IPv4; the rest are in 2400::/6.
func Random(seed uint64, n int) Database {
	random := rand.New(rand.NewPCG(seed, 0))
	var records []Record
	for code := range strings.FieldsSeq("US CN JP DE GB KR BR FR CA IT AU NL RU IN TW MX ES SE ZA EG") {
		records = append(records, Flat("country_code", code))
	}
	networks := make(map[string]Record, n)
	for i := range n {
		var b [16]byte
		for j := range 6 {
			b[j] = byte(random.Uint32())
		}
		prefix := netip.PrefixFrom(netip.AddrFrom4([4]byte(b[:4])), 16+random.IntN(9))
		if i%4 == 3 {
			b[0] = 0x24 | b[0]&3
			prefix = netip.PrefixFrom(netip.AddrFrom16(b), 29+random.IntN(20))
		}
		networks[prefix.Masked().String()] = records[random.IntN(len(records))]
	}
	return Database{Networks: networks}
}

// Bytes returns the file's content.
func (d Database) Bytes(tb testing.TB) []byte {
	tb.Helper()
	options := mmdbwriter.Options{
		DatabaseType:            "Guard-Test",
		IncludeReservedNetworks: true,
		DisableIPv4Aliasing:     d.NoAliases,
		RecordSize:              d.RecordSize,
	}
	if d.IPv4Only {
		options.IPVersion = 4
	}
	if !d.Built.IsZero() {
		options.BuildEpoch = d.Built.Unix()
	}
	tree, err := mmdbwriter.New(options)
	if err != nil {
		tb.Fatal(err)
	}

	// The writer lets the later insert win, and keeps IPv4 under ::/96.
	var byDepth [129][]string
	for _, cidr := range slices.Sorted(maps.Keys(d.Networks)) {
		prefix := netip.MustParsePrefix(cidr)
		depth := prefix.Bits() + 128 - prefix.Addr().BitLen()
		byDepth[depth] = append(byDepth[depth], cidr)
	}
	for _, cidr := range slices.Concat(byDepth[:]...) {
		_, network, err := net.ParseCIDR(cidr)
		if err := cmp.Or(err, tree.Insert(network, d.Networks[cidr])); err != nil {
			tb.Fatalf("inserting %s: %v", cidr, err)
		}
	}

	var file bytes.Buffer
	if _, err := tree.WriteTo(&file); err != nil {
		tb.Fatal(err)
	}
	return file.Bytes()
}

// Write saves the file in a new temporary folder and returns its path.
func (d Database) Write(tb testing.TB) string {
	tb.Helper()
	path := filepath.Join(tb.TempDir(), "test.mmdb")
	if err := os.WriteFile(path, d.Bytes(tb), 0o600); err != nil {
		tb.Fatal(err)
	}
	return path
}

// RealData returns the path of a file in the folder that GUARD_DATA names, and
// skips the test when that is not set.
func RealData(tb testing.TB, name string) string {
	tb.Helper()
	folder := os.Getenv("GUARD_DATA")
	if folder == "" {
		tb.Skip("GUARD_DATA is not set")
	}
	return filepath.Join(folder, name)
}
