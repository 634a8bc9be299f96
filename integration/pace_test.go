package integration

import (
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	ct "github.com/caddyguard/caddy-guard/internal/caddytest"
)

const pacedLine = "its refusals are sent late"

// pacedSite has one slot for everyone, which a held refusal must not keep.
const pacedSite = `
https://localhost:$PORT {
	route {
		rate_limit {
			key none
			concurrent 40
		}
		ip_acl /denied deny all
		respond ok
	}
}`

// burstOfRefusals sends more than a peer gets at once.
func burstOfRefusals(c *ct.Caddy, target string, options ...ct.Option) {
	var senders sync.WaitGroup
	for range 8 {
		senders.Go(func() {
			for range 150 {
				c.Want(403, target, options...)
			}
		})
	}
	senders.Wait()
}

func TestAFloodersRefusalsAreLateAndItsOtherRequestsAreNot(t *testing.T) {
	t.Parallel()
	for _, version := range []string{"HTTP/1.1", "HTTP/2.0", "HTTP/3.0"} {
		t.Run(version, func(t *testing.T) {
			t.Parallel()
			c := ct.Start(t, pacedSite)
			c.WantLogs(1, "certificate obtained successfully")
			const site = "https://127.0.0.1:$PORT"
			transport := httpVersions(t, "127.0.0.2")[version]
			if plain, ok := transport.(*http.Transport); ok {
				plain.MaxIdleConnsPerHost = 100
			}
			flooder := []ct.Option{ct.Header("Host", "localhost"), ct.Using(transport)}
			ct.Eventually(t, "the certificate to be served", func() bool {
				_, err := c.Try(site, flooder...)
				return err == nil
			})

			var flooding sync.WaitGroup
			var stop atomic.Bool
			var refused atomic.Int64
			send := func() {
				for !stop.Load() {
					if response, err := c.Try(site+"/denied", flooder...); err == nil && response.Status == 403 {
						refused.Add(1)
					}
				}
			}
			for range 8 {
				flooding.Go(send)
			}
			ct.Eventually(t, "the flood to be paced", func() bool { return strings.Contains(c.LogText(), pacedLine) })
			for range 52 {
				flooding.Go(send)
			}
			began, before := time.Now(), refused.Load()
			ct.Eventually(t, "more refusals", func() bool { return refused.Load() > before+120 })
			// Sixty refusals are held now, each for 600 ms, and the limiter has 40 slots.
			allowedAt := time.Now()
			for range 20 {
				c.Want(200, site, flooder...)
			}
			if took := time.Since(allowedAt); took > 6*time.Second {
				t.Errorf("20 allowed requests took %v", took)
			}
			if count, most := refused.Load()-before, 70+int64(time.Since(began)/(10*time.Millisecond)); count > most {
				t.Errorf("%d refusals, want at most %d", count, most)
			}
			stop.Store(true)
			flooding.Wait()
		})
	}
}

func TestNothingIsPacedForAProxyOrWhenItIsOff(t *testing.T) {
	t.Parallel()
	c := ct.Start(t, ct.Site("", "ip_acl deny all"))
	burstOfRefusals(c, "/", ct.From("192.0.2.1"))
	burstOfRefusals(c, "/", ct.From("192.0.2.1"))
	c.Reload(ct.Site("pace_refusals off", "ip_acl deny all"))
	burstOfRefusals(c, "/", ct.Via("127.0.0.2"))
	c.WantLogs(0, pacedLine)
	c.WantLoadError(ct.Site("pace_refusals 5", "ip_acl deny all"), "pace_refusals", "on|off")
}
