// Package integration tests the plugin as its users meet it: through a real
// Caddy process, with real clients and servers on loopback.
package integration

import (
	"testing"

	"github.com/caddyguard/caddy-guard/internal/caddytest"
)

func TestMain(m *testing.M) { caddytest.Main(m) }
