package promises

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/caddyserver/caddy/v2/caddyconfig"

	ct "github.com/caddyguard/caddy-guard/internal/caddytest"
)

// releasedConfig is an example or a config of the manual, and what it did.
type releasedConfig struct {
	Name      string            `json:"name"`
	Caddyfile string            `json:"caddyfile,omitempty"`
	JSON      string            `json:"json"`
	Files     map[string]string `json:"files,omitempty"`
	Verdicts  []string          `json:"verdicts"`
}

func TestReleasedConfigsGiveTheSameVerdicts(t *testing.T) {
	eachRelease(t, "configs.json", func(t *testing.T, configs []releasedConfig) {
		if testing.Short() {
			t.Skip("it loads dozens of configs")
		}
		box := newSandbox(t)
		for _, config := range configs {
			config.JSON = upgraded(config.JSON)
			forms := map[string]string{"its released JSON": config.JSON}
			if config.Caddyfile != "" {
				config.Caddyfile = upgraded(config.Caddyfile)
				if adapted := adapt(t, config); adapted != config.JSON {
					forms["its Caddyfile"] = adapted
				}
			}
			for form, text := range forms {
				got := box.verdicts(t, config, text)
				if lost := broken(config.Name+": ", config.Verdicts, got); len(lost) > 0 {
					t.Errorf("%s, from %s, gave\n\t%s\nand now gives\n\t%s", config.Name, form,
						strings.Join(lost, "\n\t"), strings.Join(missing(got, config.Verdicts), "\n\t"))
				}
			}
		}
	})
}

// missing returns the lines of want that got lacks.
func missing(want, got []string) (lines []string) {
	for _, line := range want {
		if !slices.Contains(got, line) {
			lines = append(lines, line)
		}
	}
	return lines
}

func adapt(t *testing.T, config releasedConfig) string {
	adapted, _, err := caddyconfig.GetAdapter("caddyfile").Adapt([]byte(config.Caddyfile), nil)
	if err != nil {
		t.Fatalf("%s no longer adapts: %v", config.Name, err)
	}
	return string(adapted)
}

// examples returns those of the checked-out code, with their small files.
func examples(t *testing.T) (configs []releasedConfig) {
	for _, path := range projectFiles(t, "examples/*/Caddyfile", "examples/*/caddy.json") {
		config := releasedConfig{Name: path, Files: map[string]string{}}
		text := readFile(t, filepath.Join("../..", path))
		if json.Valid([]byte(text)) {
			config.JSON = text
		} else {
			config.Caddyfile = text
		}
		for _, name := range regexp.MustCompile(`[\w/]+\.(txt|csv)`).FindAllString(text, -1) {
			if content, err := os.ReadFile(filepath.Join("../..", filepath.Dir(path), name)); err == nil {
				config.Files[filepath.Base(name)] = string(content)
			}
		}
		configs = append(configs, config)
	}
	return configs
}

func recordConfigs(t *testing.T) (recorded []releasedConfig) {
	configs := examples(t)
	fenced := regexp.MustCompile("(?ms)^```caddyfile\n(.*?)^```")
	for _, page := range projectFiles(t, "README.md", "docs/*.md") {
		for i, block := range fenced.FindAllStringSubmatch(readFile(t, filepath.Join("../..", page)), -1) {
			configs = append(configs, releasedConfig{Name: fmt.Sprintf("%s, block %d", page, i+1), Caddyfile: block[1]})
		}
	}
	box := newSandbox(t)
	for _, config := range configs {
		if config.Caddyfile != "" {
			config.JSON = adapt(t, config)
		}
		if _, _, err := box.tryLoad(t, config, config.JSON); err != nil {
			t.Logf("%s is left out, as it does not load by itself: %v", config.Name, err)
			continue
		}
		config.Verdicts = box.verdicts(t, config, config.JSON)
		recorded = append(recorded, config)
	}
	return recorded
}

// listenAddress differs with each run, and is in the names of some inline policies.
var listenAddress = regexp.MustCompile(`127\.0\.0\.1:\d+`)

// clients are private, in Texas, in Antarctica, on most deny lists, and in Germany.
var clients = []string{"10.0.0.5", "192.0.2.7", "198.51.100.7", "203.0.113.7", "2001:db8::7"}

// verdicts loads one form of a config and describes what it does. No client
// sends ten requests, so that no limit by the second makes the result depend on
// the machine's speed.
func (s *sandbox) verdicts(t *testing.T, config releasedConfig, text string) (lines []string) {
	sites, streams := s.load(t, config, text)
	for _, client := range clients {
		lines = append(lines, fmt.Sprintf("explain %s: %s", client, s.explain(t, client)))
	}
	// The released JSON names the targets, so that they are the same for both forms.
	hosts, paths := matched(config.JSON, "host", "localhost"), matched(config.JSON, "paths?", "/")
	if !slices.Contains(paths, "/") {
		paths = append(paths, "/")
	}
	repeater := 100
	for i, port := range sites {
		for _, host := range hosts {
			for _, path := range paths {
				ask := func(method, client string) string {
					return s.answer(port, path, ct.Method(method), ct.From(client), ct.Header("Host", host),
						ct.Header("CF-Connecting-IP", client), ct.Header("CF-IPCountry", "US"))
				}
				line := fmt.Sprintf("server %d %s%s: GET from each client", i, host, path)
				for _, client := range clients {
					line += " " + ask("GET", client)
				}
				line += "; POST from one"
				repeater++
				for range 6 {
					line += " " + ask("POST", fmt.Sprint("192.0.2.", repeater))
				}
				lines = append(lines, line)
			}
		}
	}
	for i, port := range streams {
		lines = append(lines, fmt.Sprintf("layer4 listener %d: %s", i, s.answer(port, "/", ct.Via("127.0.0.2"))))
	}
	counts := map[string]float64{}
	for _, series := range s.Series("caddy_guard_decisions_total", "plane=http") {
		if series.Value > 0 {
			counts[series.Labels["policy"]+" "+series.Labels["scope"]+" "+series.Labels["result"]] += series.Value
		}
	}
	for _, labels := range slices.Sorted(maps.Keys(counts)) {
		lines = append(lines, fmt.Sprintf("decisions %s: %v", labels, counts[labels]))
	}
	for i := range lines {
		lines[i] = listenAddress.ReplaceAllString(lines[i], "<listen>")
	}
	return lines
}

// matched returns a value for each host or path pattern in a JSON config.
func matched(config, field, fallback string) (values []string) {
	for _, match := range regexp.MustCompile(`"`+field+`":\s*\[?"([^"]+)"`).FindAllStringSubmatch(config, -1) {
		if !dataFile.MatchString(match[0]) && !fetchedFile.MatchString(match[0]) {
			values = append(values, strings.ReplaceAll(match[1], "*", "x"))
		}
	}
	if values == nil {
		return []string{fallback}
	}
	slices.Sort(values)
	return slices.Compact(values)
}

func (s *sandbox) answer(port int, path string, options ...ct.Option) string {
	response, err := s.Try(fmt.Sprintf("http://127.0.0.1:%d%s", port, path), options...)
	if err != nil {
		return "closed"
	}
	return fmt.Sprint(response.Status)
}

// explain gives every policy's verdict on a client, and the quota of each limiter.
func (s *sandbox) explain(t *testing.T, client string) string {
	var explanation struct {
		Policies []struct {
			Policy, Result, Reason string
			Quota                  struct {
				Rate      string
				Remaining int
			}
		}
	}
	// Explain does not guess at the inputs that these configs read, so the question gives them.
	const inputs = `{"header:User-Agent": "Mozilla/5.0", "header:X-Plan": "", "header:CF-IPCountry": ""}`
	response := s.Admin("/guard/explain", ct.Post("application/json", fmt.Sprintf(`{"address": %q, "attributes": %s}`, client, inputs)))
	must(t, json.Unmarshal([]byte(response.Body), &explanation))
	var verdicts []string
	for _, p := range explanation.Policies {
		verdict := p.Policy + " " + cmp.Or(p.Reason, p.Result)
		if p.Quota.Rate != "" {
			verdict += fmt.Sprintf(" %d of %s", p.Quota.Remaining, p.Quota.Rate)
		}
		verdicts = append(verdicts, verdict)
	}
	slices.Sort(verdicts)
	return strings.Join(verdicts, ", ")
}

// projectFiles returns the paths, from the root, that match the patterns.
func projectFiles(t *testing.T, patterns ...string) (paths []string) {
	for _, pattern := range patterns {
		matches, err := fs.Glob(os.DirFS("../.."), pattern)
		must(t, err)
		paths = append(paths, matches...)
	}
	return paths
}
