package engine

import (
	"os/exec"
	"slices"
	"strings"
	"testing"
)

const module = "github.com/caddyguard/caddy-guard/"

func TestImportsRunOneWay(t *testing.T) {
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

// directImports maps each package that a pattern matches to the project's packages that it imports itself.
func directImports(t *testing.T, pattern string) map[string][]string {
	t.Helper()
	output, err := exec.Command("go", "list", "-f", `{{.ImportPath}} {{join .Imports " "}}`, module+pattern).Output()
	if err != nil || len(output) == 0 {
		t.Fatalf("go list %s: %v", pattern, err)
	}
	imports := map[string][]string{}
	for line := range strings.Lines(string(output)) {
		paths := strings.Fields(line)
		importer := strings.TrimPrefix(paths[0], module)
		for _, path := range paths[1:] {
			if ours, ok := strings.CutPrefix(path, module); ok {
				imports[importer] = append(imports[importer], ours)
			}
		}
	}
	return imports
}

func TestTheEngineIsInLayers(t *testing.T) {
	// A package may import none that is in a later layer. Those that are not listed are free to.
	layers := [][]string{
		{"engine/internal/limit", "engine/internal/iprange", "engine/internal/durable"},
		{"engine/internal/setting"},
		{"engine/api"},
		{"engine/internal/key", "engine/internal/geo", "engine/internal/ipacl", "engine/internal/redisstore", "engine/internal/persist", "engine/internal/bans"},
		{"engine/internal/verdict"},
		{"engine/internal/locator", "engine/internal/passes", "engine/internal/succession", "engine/internal/tally"},
		{"engine/internal/limiter"},
		{"engine"},
	}
	layerOf := func(path string) int {
		return slices.IndexFunc(layers, func(layer []string) bool { return slices.Contains(layer, path) })
	}
	for importer, imports := range directImports(t, "engine/...") {
		for _, imported := range imports {
			if layerOf(importer) >= 0 && layerOf(imported) > layerOf(importer) || imported == "engine" {
				t.Errorf("%s imports %s, which is above it", importer, imported)
			}
		}
	}
}
