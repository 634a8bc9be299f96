package integration

import (
	"bufio"
	"net/netip"
	"os"
	"strings"
	"testing"

	"github.com/oschwald/maxminddb-golang/v2"

	ct "github.com/caddyguard/caddy-guard/internal/caddytest"
	"github.com/caddyguard/caddy-guard/internal/mmdbtest"
)

func TestQuickstart(t *testing.T) {
	t.Parallel()
	c := copyExample(t, "quickstart")
	c.Start(strings.Replace(readProjectFile(t, "examples/quickstart/Caddyfile"), "{$PORT:8080}", "$PORT", 1))
	c.WantLogs(0, `"warn"`, `"logger":"guard"`)
	c.Want(403, "/", ct.From("203.0.113.7"))
	c.Want(403, "/", ct.From("198.51.100.7"))
	c.WantEach([]int{200, 200, 200, 200, 200, 429}, "/")
	if greeting := c.Want(200, "/", ct.From("192.0.2.1")).Body; greeting != "Hello, 192.0.2.1" {
		t.Errorf("greeting %q", greeting)
	}
}

// The main job: a real blocklist, a real database and a limit, across `caddy reload`.
func TestRealDataAcrossAReload(t *testing.T) {
	t.Parallel()
	blocklist, database := mmdbtest.RealData(t, "ipsum.txt"), mmdbtest.RealData(t, "geo-whois-asn-country.mmdb")
	c := ct.Start(t, ct.Site("geo_locator default mmdb "+database, `
		ip_acl deny_file `+blocklist+`
		geo_acl deny US
		rate_limit 3/h`))

	list, err := os.Open(blocklist)
	if err != nil {
		t.Fatal(err)
	}
	defer list.Close()
	reader, err := maxminddb.Open(database)
	if err != nil {
		t.Fatal(err)
	}
	defer reader.Close()
	listed := map[netip.Addr]bool{}
	var sample []netip.Addr
	for lines := bufio.NewScanner(list); lines.Scan(); {
		if address, err := netip.ParseAddr(strings.Split(lines.Text(), "\t")[0]); err == nil {
			if listed[address] = true; len(listed)%500 == 0 {
				sample = append(sample, address, address.Next())
			}
		}
	}

	var customer netip.Addr
	for _, address := range sample {
		var country string
		if err := reader.Lookup(address).DecodePath(&country, "country_code"); err != nil {
			t.Fatal(err)
		}
		want := ct.Response{Status: 200, Body: "ok"}
		if listed[address] {
			want = ct.Response{Status: 403}
		} else if country == "US" {
			want = ct.Response{Status: 403, Body: "This service is not available in your location.\n"}
		} else {
			customer = address
		}
		if got := c.Get("/", ct.From(address.String())); got.Status != want.Status || got.Body != want.Body {
			t.Errorf("%s (%s): %d %q, want %d %q", address, country, got.Status, got.Body, want.Status, want.Body)
		}
	}

	c.Want(200, "/", ct.From(customer.String()))
	if _, stderr, err := c.Run("reload", "--force", "--config", "Caddyfile"); err != nil {
		t.Fatalf("caddy reload: %v\n%s", err, stderr)
	}
	c.WantEach([]int{200, 429}, "/", ct.From(customer.String()), ct.Via("127.0.0.1"))
}
