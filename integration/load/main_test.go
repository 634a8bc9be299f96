// Package load holds the benchmarks and soak tests of a whole server. None is in
// the quick suite: scripts/bench.sh and scripts/soak.sh run them, on Linux.
// Every address is generated, and only ever appears in a file or a header.
package load

import (
	"testing"

	"github.com/caddyguard/caddy-guard/internal/caddytest"
)

func TestMain(m *testing.M) { caddytest.Main(m) }

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
