// Package testtool finds the programs that some tests run.
package testtool

import (
	"os"
	"os/exec"
	"strings"
	"testing"
)

// Find returns the path of the first of these programs that is on PATH.
// Without one the test is skipped, or fails if GUARD_REQUIRE_TOOLS is set.
func Find(t testing.TB, names ...string) string {
	t.Helper()
	for _, name := range names {
		if path, err := exec.LookPath(name); err == nil {
			return path
		}
	}
	stop := t.Skipf
	if os.Getenv("GUARD_REQUIRE_TOOLS") != "" {
		stop = t.Fatalf
	}
	stop("this test needs %s on PATH", strings.Join(names, " or "))
	return ""
}
