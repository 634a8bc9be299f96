package cli

import (
	"strings"
	"testing"

	"github.com/caddyguard/caddy-guard/engine"
	"github.com/caddyguard/caddy-guard/engine/api"
)

func TestStatusTellsNoRateFromATrap(t *testing.T) {
	zero := api.Settings{Rate: "0/s"}
	for kind, want := range map[engine.Kind]string{engine.KindAbuseDefense: " none ", engine.KindRateLimit: " 0/s "} {
		var out strings.Builder
		showConditions(&out, []api.PolicyStatus{{Name: "app", Kind: kind, Effective: zero, Configured: zero}})
		if !strings.Contains(out.String(), want) {
			t.Errorf("the rate of a %s is not%s:\n%s", kind, want, &out)
		}
	}
}
