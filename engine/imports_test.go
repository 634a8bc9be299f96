package engine

import (
	"os/exec"
	"strings"
	"testing"
)

func TestImportsRunOneWay(t *testing.T) {
	const module = "github.com/caddyguard/caddy-guard/"
	for packages, forbidden := range map[string][]string{
		"engine/...":      {"github.com/caddyserver/", "github.com/mholt/", "go.uber.org/zap", "github.com/prometheus/"},
		"caddyfile/...":   {module + "caddymodule", module + "l4module"},
		"caddymodule/...": {module + "l4module", "github.com/mholt/caddy-l4"},
	} {
		output, err := exec.Command("go", "list", "-deps", module+packages).Output()
		if err != nil || !strings.Contains(string(output), module+"engine\n") {
			t.Fatalf("go list %s: %v\n%s", packages, err, output)
		}
		for dependency := range strings.Lines(string(output)) {
			for _, prefix := range forbidden {
				if strings.HasPrefix(dependency, prefix) {
					t.Errorf("%s imports %s", packages, dependency)
				}
			}
		}
	}
}
