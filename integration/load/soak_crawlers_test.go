package load

import (
	"fmt"
	"net/http"
	"sync"
	"testing"
	"time"

	ct "github.com/caddyguard/caddy-guard/internal/caddytest"
	"github.com/caddyguard/caddy-guard/internal/dnstest"
)

// nthImpostor is in one of 1,000 IPv4 /16s or, for odd n, of 100 IPv6 /32s.
func nthImpostor(n int) string {
	i := n / 2
	if n%2 == 0 {
		return fmt.Sprintf("%d.%d.%d.%d", 11+i%1000/250, i%250, i/1000%256, i/256_000)
	}
	return fmt.Sprintf("2a01:%x:%x:%x::1", i%100, i/100&0xffff, i/100>>16)
}

// Every request of the flood claims to be Yandex from a new address. DNS denies those
// of IPv4, and never answers for those of IPv6. In each stage a real crawler comes from a new network.
func TestSoakFalseClaims(t *testing.T) {
	const stages, senders = 5, 4
	perSender := int(soak(t) * 2_000_000 / stages / senders)
	dns := dnstest.Start(t)
	dns.Ignore(".ip6.arpa.")
	c := ct.Start(t, ct.Site(fmt.Sprintf("crawlers {\nranges all off\nresolvers %s\n}", dns.Address), "bot_acl allow search"))
	transport := &http.Transport{MaxIdleConnsPerHost: senders}
	before := vitalsOf(t, c)
	for stage := range stages {
		var flood sync.WaitGroup
		for sender := range senders {
			flood.Go(func() {
				for n := range perSender {
					c.Want(http.StatusForbidden, "/", ct.Using(transport), ct.From(nthImpostor((stage*senders+sender)*perSender+n)), asYandex)
				}
			})
		}
		time.Sleep(200 * time.Millisecond)
		address, began := fmt.Sprintf("198.%d.0.1", 18+stage), time.Now()
		dns.Both(address, fmt.Sprintf("spider-%d.yandex.com", stage))
		ct.Eventually(t, "the real crawler's proof", func() bool { return c.Get("/", ct.From(address), asYandex).Status == http.StatusOK })
		waited := time.Since(began)
		flood.Wait()
		transport.CloseIdleConnections()
		c.Want(http.StatusOK, "/", ct.From("198.18.0.1"), asYandex)
		now := vitalsOf(t, c)
		t.Logf("after %d false claims: %v; the real crawler was verified in %v", (stage+1)*senders*perSender, now, waited.Round(time.Millisecond))
		// Each of the 36 lookups that may run has a socket, and a goroutine beside its own.
		if now.heap > before.heap+12 || now.goroutines > before.goroutines+3*36 || now.descriptors > before.descriptors+2*36 {
			t.Errorf("the process grew from %v to %v", before, now)
		}
	}
}
