// Package promises holds the code to what each release gave its users:
// configs, metrics, placeholders, commands, admin routes and stored data.
//
// Each folder of testdata was written by running that release. Nobody edits
// them: a failure here is a break to repair in the product or, if users gain by
// it, to list in breaks_test.go. A new release adds its own, on its own commit:
//
//	go test ./integration/promises -run TestRecord -record <release>
//
// Before that, add what is new in it to surfaceConfig and storedScenario. The
// older folders carry their own copies of both. A new format also needs its
// own case in stored_times_test.go.
package promises

import (
	"bytes"
	"encoding/json"
	"flag"
	"os"
	"path/filepath"
	"testing"

	ct "github.com/caddyguard/caddy-guard/internal/caddytest"
)

var record = flag.String("record", "", "write the fixtures of the checked-out code under this release name")

func TestMain(m *testing.M) { ct.Main(m) }

func TestRecord(t *testing.T) {
	if *record == "" {
		t.Skip("it runs only with -record")
	}
	dir := filepath.Join("testdata", *record)
	must(t, os.MkdirAll("testdata", 0o755))
	if err := os.Mkdir(dir, 0o755); err != nil {
		t.Fatalf("a release is recorded once: %v", err)
	}
	writeJSON(t, filepath.Join(dir, "stored.json"), recordStored(t))
	writeJSON(t, filepath.Join(dir, "surface.json"), recordSurface(t))
	writeJSON(t, filepath.Join(dir, "configs.json"), recordConfigs(t))
}

// eachRelease runs a check on every release's fixture of that name.
func eachRelease[Fixture any](t *testing.T, name string, check func(*testing.T, Fixture)) {
	t.Parallel()
	paths, _ := filepath.Glob(filepath.Join("testdata", "*", name))
	if len(paths) == 0 {
		t.Fatalf("no release has %s", name)
	}
	for _, path := range paths {
		t.Run(filepath.Base(filepath.Dir(path)), func(t *testing.T) {
			t.Parallel()
			var fixture Fixture
			must(t, json.Unmarshal([]byte(readFile(t, path)), &fixture))
			check(t, fixture)
		})
	}
}

func writeJSON[Fixture any](t *testing.T, path string, fixture Fixture) {
	var out bytes.Buffer
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", "\t")
	must(t, encoder.Encode(fixture))
	must(t, os.WriteFile(path, out.Bytes(), 0o644))
}

func readFile(t *testing.T, path string) string {
	t.Helper()
	content, err := os.ReadFile(path)
	must(t, err)
	return string(content)
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
