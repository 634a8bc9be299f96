package integration

import (
	"testing"

	ct "github.com/caddyguard/caddy-guard/internal/caddytest"
	"github.com/caddyguard/caddy-guard/internal/redistest"
)

func TestAKnownRefusalOutlastsAChangeOfTheStoresOptions(t *testing.T) {
	t.Parallel()
	config := func(server *redistest.Server, options string) string {
		return ct.Site(storeAt(server.URL(), options), limitOn("api", "2/h", "store default", "on_store_error allow"))
	}
	failing := redistest.Start(t, redistest.Options{})
	c := ct.Start(t, config(failing, ""))
	awaitStoreState(t, c, true)
	abuser := ct.From("192.0.2.66")
	c.WantEach([]int{200, 200, 429}, "/api", abuser)

	c.ExpectError(storeDownLine)
	failing.Kill()
	c.Reload(config(failing, "max_keys 5000"))
	c.WantEach([]int{429, 429}, "/api", abuser)
	c.Want(200, "/api", ct.From("192.0.2.1"))

	// A server that answers has the last word.
	c.Reload(config(redistest.Start(t, redistest.Options{}), ""))
	awaitStoreState(t, c, true)
	ct.Eventually(t, "the new server's counts to apply", func() bool {
		response, _ := c.Try("/api", abuser)
		return response.Status == 200
	})
}
