package integration

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"

	ct "github.com/caddyguard/caddy-guard/internal/caddytest"
	"github.com/caddyguard/caddy-guard/internal/mmdbtest"
	"github.com/caddyguard/caddy-guard/internal/testtool"
)

// copyExample puts an example's files into a new instance's directory.
func copyExample(t *testing.T, name string) *ct.Caddy {
	t.Helper()
	c := ct.New(t)
	if err := os.CopyFS(c.Dir, os.DirFS(filepath.Join("../examples", name))); err != nil {
		t.Fatal(err)
	}
	return c
}

func TestEveryExampleValidates(t *testing.T) {
	t.Parallel()
	// We ship no database, so a generated one stands in for each that is named.
	database := mmdbtest.Countries(map[string]string{"192.0.2.0/24": "US-TX", "2001:db8::/32": "DE"})
	database.Networks["198.51.100.0/24"] = mmdbtest.ASN(64496)
	databasePath := database.Write(t)
	publisher := newPublisher(t)
	t.Cleanup(func() {
		if len(publisher.requests) > 0 {
			t.Errorf("caddy validate asked for %s", publisher.requests[0].URL.Path)
		}
	})
	namedDatabase, environment := regexp.MustCompile(`\S+\.mmdb`), regexp.MustCompile(`\{env\.(\w+)\}`)
	for _, path := range projectFiles(t, "examples/*/Caddyfile", "examples/*/caddy.json") {
		name, file := filepath.Base(filepath.Dir(path)), filepath.Base(path)
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			config := readProjectFile(t, path)
			if file == "Caddyfile" && string(caddyfile.Format([]byte(config))) != config {
				t.Error("caddy fmt would change it")
			}
			if trustsNeighbours.MatchString(config) {
				t.Error("it trusts a whole private network, whose clients could choose their address")
			}
			if strings.Contains(config, "CF-") && strings.Contains(config, "CloudFront-") {
				t.Error("it mixes the headers of two CDNs, and each passes the other's on from any client")
			}
			c := copyExample(t, name).WriteFile(file, namedDatabase.ReplaceAllLiteralString(publisher.standIn(config), databasePath))
			for _, variable := range environment.FindAllStringSubmatch(config, -1) {
				c.Env = append(c.Env, variable[1]+"=example")
			}
			wantValidWithoutWarning(t, c, file)
		})
	}
}

var (
	trustsNeighbours = regexp.MustCompile(`trusted_proxies static .*(private_ranges|/(\d|1[0-6])\b)`)
	ourWarning       = regexp.MustCompile(`"warn".*"logger":"[\w.]*(guard|ip_acl|geo_acl|rate_limit|abuse_defense)`)
)

func wantValidWithoutWarning(t *testing.T, c *ct.Caddy, file string) {
	t.Helper()
	if _, log, err := c.Run("validate", "--config", file); err != nil || ourWarning.MatchString(log) {
		t.Errorf("caddy validate: %v\n%s", err, log)
	}
}

func TestREADMEConfigsValidateWithoutWarning(t *testing.T) {
	t.Parallel()
	blocks := fencedBlocks(readProjectFile(t, "README.md"), "caddyfile")
	if len(blocks) == 0 {
		t.Fatal("the README has no Caddyfile")
	}
	for _, block := range blocks {
		c := ct.New(t).WriteFile("blocklist.txt", "203.0.113.7\n")
		wantValidWithoutWarning(t, c, c.WriteConfig(block))
	}
}

func TestJSONExampleLoadsAndChangesOnePolicyWithCurl(t *testing.T) {
	t.Parallel()
	testtool.Find(t, "curl")
	c := copyExample(t, "json")
	config := strings.Replace(readProjectFile(t, "examples/json/caddy.json"), ":8080", ":$PORT", 1)
	c.Start("{}").WriteConfig(config)
	run := func(script string) {
		t.Helper()
		cmd := exec.Command("sh", c.Path(script))
		cmd.Env = append(os.Environ(), "CADDY_ADMIN="+c.Address("ADMIN"))
		if output, err := cmd.CombinedOutput(); err != nil {
			t.Fatalf("%s: %v\n%s", script, err, output)
		}
	}

	run("load.sh")
	c.WantEach([]int{200, 200, 200, 200, 200, 429}, "/login", ct.Via("127.0.0.2"))
	c.Want(200, "/", ct.Via("127.0.0.3"))

	run("change-policy.sh")
	ct.Eventually(t, "the changed list", func() bool {
		response, _ := c.Try("/", ct.Via("127.0.0.3"))
		return response.Status == 403
	})
	c.Want(429, "/login", ct.Via("127.0.0.2"))
}

func TestModulesAreListed(t *testing.T) {
	t.Parallel()
	listed, _, err := ct.New(t).Run("list-modules")
	if err != nil {
		t.Fatal(err)
	}
	for _, id := range []string{
		"guard", "admin.api.guard", "caddy.listeners.guard", "layer4",
		"http.handlers.ip_acl", "http.handlers.geo_acl", "http.handlers.rate_limit", "http.handlers.abuse_defense",
		"http.handlers.bot_acl", "http.matchers.bot_acl", "http.matchers.ip_acl", "http.matchers.geo_acl",
		"layer4.handlers.ip_acl", "layer4.handlers.geo_acl", "layer4.handlers.rate_limit",
		"layer4.matchers.ip_acl", "layer4.matchers.geo_acl", "layer4.matchers.rate_limit",
	} {
		if !strings.Contains("\n"+listed, "\n"+id+"\n") {
			t.Errorf("caddy list-modules lacks %s", id)
		}
	}
}
