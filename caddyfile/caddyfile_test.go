package caddyfile

import (
	"bytes"
	"encoding/json"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"

	"github.com/caddyguard/caddy-guard/engine"
)

// parseSample parses one directive, or a guard option, with the parser that
// its first word calls for, and returns the JSON.
func parseSample(t *testing.T, text string) ([]byte, error) {
	tokens, err := caddyfile.Tokenize([]byte(text), "Caddyfile")
	if err != nil || len(tokens) == 0 {
		t.Skip("not a Caddyfile")
	}
	d := caddyfile.NewDispenser(tokens)
	switch tokens[0].Text {
	case "ip_acl":
		return roundTrip(t, d, IPACL)
	case "geo_acl":
		return roundTrip(t, d, GeoACL)
	case "rate_limit":
		return roundTrip(t, d, RateLimit)
	case "abuse_defense":
		return roundTrip(t, d, AbuseDefense)
	case "listener":
		return roundTrip(t, d, Listener)
	}
	return roundTrip(t, d, func(d *caddyfile.Dispenser) (config engine.Config, err error) {
		err = Global(d, &config)
		return config, err
	})
}

// roundTrip also checks that Caddy could read back the JSON that it returns.
func roundTrip[C any](t *testing.T, d *caddyfile.Dispenser, parse func(*caddyfile.Dispenser) (C, error)) ([]byte, error) {
	config, err := parse(d)
	if err != nil {
		return nil, err
	}
	encoded, err := json.Marshal(config)
	if err != nil {
		t.Fatal(err)
	}
	decoder := json.NewDecoder(bytes.NewReader(encoded))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(new(C)); err != nil {
		t.Fatalf("%s does not load: %v", encoded, err)
	}
	return encoded, nil
}

// fixtures maps each file's name to its Caddyfile and the JSON that it gives.
func fixtures(t testing.TB) map[string][]string {
	paths, _ := filepath.Glob("testdata/*.txt")
	if len(paths) == 0 {
		t.Fatal("no fixtures")
	}
	found := map[string][]string{}
	for _, path := range paths {
		content, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		found[filepath.Base(path)] = strings.Split(string(content), "----------\n")
	}
	return found
}

func TestFixtures(t *testing.T) {
	for name, fixture := range fixtures(t) {
		t.Run(name, func(t *testing.T) {
			encoded, err := parseSample(t, fixture[0])
			if err != nil {
				t.Fatal(err)
			}
			var got, want map[string]any // only compared
			if err := json.Unmarshal([]byte(fixture[1]), &want); err != nil {
				t.Fatal(err)
			}
			if json.Unmarshal(encoded, &got) != nil || !reflect.DeepEqual(got, want) {
				t.Errorf("got %s", encoded)
			}
		})
	}
}

func FuzzCaddyfile(f *testing.F) {
	for _, fixture := range fixtures(f) {
		f.Add(fixture[0])
	}
	f.Add("geo_acl deny US-TX continent:EU {\npath /a none\n}")
	f.Add("abuse_defense app")
	f.Fuzz(func(t *testing.T, text string) {
		if _, err := parseSample(t, text); err != nil && !strings.Contains(err.Error(), ", at Caddyfile:") {
			t.Errorf("the error names no line: %v", err)
		}
	})
}
