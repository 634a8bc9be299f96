package integration

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"

	ct "github.com/caddyguard/caddy-guard/internal/caddytest"
)

// casesCommand finds the comment with which a file of cases says how to run it.
var casesCommand = regexp.MustCompile(`(?m)^# +((?:\w+=\S+ )*)caddy (guard test .*)`)

func TestExamplesPassTheirCases(t *testing.T) {
	t.Parallel()
	for _, file := range projectFiles(t, "examples/*/cases.yaml") {
		t.Run(path.Base(path.Dir(file)), func(t *testing.T) {
			t.Parallel()
			c := copyExample(t, path.Base(path.Dir(file)))
			command := "guard test --config Caddyfile cases.yaml"
			if written := casesCommand.FindStringSubmatch(readProjectFile(t, file)); written != nil {
				c.Env, command = strings.Fields(written[1]), written[2]
			}
			// We ship no database of networks.
			c.WriteFile("GeoLite2-ASN.mmdb", readProjectFile(t, "examples/stand-in.mmdb"))
			if stdout, stderr, err := c.Run(strings.Fields(command)...); err != nil || !strings.Contains(stdout, "cases passed") {
				t.Errorf("caddy %s: %v\n%s%s", command, err, stdout, stderr)
			}
		})
	}
}

// runCases returns what `caddy guard test` printed on both streams, and its exit status.
func runCases(t *testing.T, c *ct.Caddy, config, cases string, flags ...string) (output string, status int) {
	t.Helper()
	c.WriteFile("Caddyfile", config).WriteFile("cases.yaml", cases)
	stdout, stderr, err := c.Run(append([]string{"guard", "test", "--config", "Caddyfile", "cases.yaml"}, flags...)...)
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		status = exit.ExitCode()
	} else if err != nil {
		t.Fatal(err)
	}
	return stdout + stderr, status
}

const testedSite = `{
	guard {
		rate_limit trap 0/s {
			ban 1h everywhere
		}
		rate_limit login 2/15m {
			key form:user
			count_status 401
			ban 1h
		}
	}
	servers {
		trusted_proxies static 127.0.0.1/32
	}
}
http://shop.test:8080 {
	ip_acl deny_file blocked.txt
	rate_limit /api 3/m
	rate_limit /.env trap
	rate_limit /login login
	rate_limit /trial 1/d {
		mode log_only
	}
	rate_limit /month 1/month
	ip_acl /puzzle deny all {
		action challenge
	}
	ip_acl /hole deny all {
		action drop
	}
	map {header.X-Key} {plan} {
		k1 pro
		default free
	}
	rate_limit /plan 1/d {
		tier {plan} {
			pro 3/d
		}
	}
	@outsider {
		path /staff
		not ip_acl allow 192.0.2.0/24
	}
	respond @outsider 404
	rewrite /old /new
	@wrong {
		path /login
		header X-Wrong *
	}
	respond @wrong 401
	respond ok
}
`

// story is requests to testedSite, each with what it must get.
var story = []struct {
	client, path, more string
	expect             string
}{
	{"203.0.113.8", "/api", "repeat: 3", "allow"},
	{"203.0.113.8", "/api", "", "429"},
	{"2001:db8::1", "/api", "", "200"},
	{"198.51.100.7", "/", "", "403"},
	{"203.0.113.9", "/.env", "", "429"},
	{"203.0.113.9", "/", "", "403"},
	{"203.0.113.10", "/trial", "repeat: 3", "allow"},
	{"203.0.113.10", "/puzzle", "", "challenge"},
	{"203.0.113.10", "/hole", "", "drop"},
	{"203.0.113.10", "/staff", "", "404"},
	{"192.0.2.1", "/staff", "", "allow"},
	{"203.0.113.11", "/plan", "repeat: 3, headers: {X-Key: k1}", "allow"},
	{"203.0.113.12", "/plan", "repeat: 2", "429"},
	{"203.0.113.13", "/login", "body: user=ann, repeat: 9", "allow"},
	{"203.0.113.13", "/login", "body: user=ann, repeat: 2, status: 401", "401"},
	{"203.0.113.14", "/login", "body: user=ann", "429"},
	{"203.0.113.14", "/login", "body: user=bob, repeat: 3, headers: {X-Wrong: yes}", "429"},
	{"203.0.113.15", "/month", "repeat: 2", "429"},
	{"203.0.113.9", "/", "after: 59m", "403"},
	{"203.0.113.9", "/", "after: 2m", "allow"},
	{"203.0.113.8", "/api", "", "allow"},
	{"203.0.113.15", "/month", "after: 10d", "429"},
	{"203.0.113.15", "/month", "after: 10d", "allow"},
}

func storyAsCases(expect func(string) string) (text string) {
	for i, step := range story {
		text += fmt.Sprintf("- {name: step %d, client: '%s', url: 'http://shop.test:8080%s', expect: %s, %s}\n", i+1, step.client, step.path, expect(step.expect), step.more)
	}
	return text
}

func TestCasesRunInOrderOnOneClock(t *testing.T) {
	t.Parallel()
	c := ct.New(t).WriteFile("blocked.txt", "# ours\n198.51.100.0/24\n")
	if output, status := runCases(t, c, testedSite, storyAsCases(strings.Clone)); status != 0 || !strings.HasPrefix(output, fmt.Sprint(len(story), " cases passed")) {
		t.Errorf("exit status %d:\n%s", status, output)
	}

	// Each case must be able to fail, and then names its rule.
	opposite := func(expect string) string {
		return map[bool]string{true: "429", false: "allow"}[slices.Contains([]string{"allow", "200", "401"}, expect)]
	}
	output, status := runCases(t, c, testedSite, storyAsCases(opposite))
	if status != 1 || strings.Count(output, "FAIL ") != len(story) {
		t.Errorf("exit status %d:\n%s", status, output)
	}
	operator{c, t}.wantTexts(output,
		"FAIL step 2 (cases.yaml:2) GET http://shop.test:8080/api from 203.0.113.8 expected allow, got 429 rate_limit",
		"blocked (rate_limit) by rate 3/m by client_ip, at Caddyfile:18",
		"by deny 198.51.100.0/24, at blocked.txt:2",
		"rate_limit trap: blocked (banned_everywhere) by rate 0/s",
		"expected 429, got allow (200)", "would_block (rate_limit) by rate 1/d", "got challenge", "got drop", "as a matcher by", "request 3 was the first to be refused",
		fmt.Sprintf("%d of %[1]d cases failed", len(story)))

	output, _ = runCases(t, c, testedSite, storyAsCases(opposite), "--json")
	var report struct {
		Failures []struct{ Name, Got string }
	}
	if err := json.NewDecoder(strings.NewReader(output)).Decode(&report); err != nil || len(report.Failures) != len(story) || report.Failures[1].Got != "429" {
		t.Errorf("%v:\n%s", err, output)
	}
}

func TestCasesGoPastAuthenticationAndTouchNothing(t *testing.T) {
	t.Parallel()
	c, outside := ct.New(t), newPublisher(t)
	config := strings.NewReplacer("$URL", outside.URL, "$HOST", strings.TrimPrefix(outside.URL, "http://")).Replace(`{
		guard {
			store default redis redis://$HOST
			notify $URL/hook
			crowdsec $URL {env.NOT_SET_HERE}
			crawlers {
				ranges googlebot $URL/googlebot.json
				resolvers $HOST
			}
			rate_limit user 1/month {
				key header:X-User
				store default
				ban 1h
			}
		}
	}
	example.com {
		log {
			output file access.log
		}
		ip_acl deny_url $URL/list.txt?token=secret
		bot_acl /feed allow googlebot
		bot_acl deny ai
		load_shed
		route /api {
			request_header -X-User
			forward_auth $HOST {
				uri /check
				copy_headers X-User
			}
			rate_limit user
		}
		route /private {
			basic_auth {
				ann not-a-hash
			}
			rate_limit 1/d {
				key {http.auth.user.id}
			}
		}
		reverse_proxy $HOST
	}`)
	const cases = `
- &ann {name: ann, client: 192.0.2.1, url: example.com/api, headers: {X-User: ann}, expect: allow}
- {<<: *ann, name: ann elsewhere, client: 192.0.2.2, expect: 429}
- {<<: *ann, name: bob, headers: {X-User: bob}}
- {<<: *ann, name: signed in, url: example.com/private, headers: {Authorization: Basic YW5uOng=}}
- {<<: *ann, name: by a plugin, url: example.com/private, placeholders: {http.auth.user.id: ann}, expect: 429}
- {<<: *ann, name: no upstream is overloaded, url: example.com, repeat: 1000}
- {<<: *ann, name: an AI crawler, url: example.com, headers: {User-Agent: GPTBot/1.2}, expect: 403}
- {<<: *ann, name: no proof, url: example.com/feed, headers: {User-Agent: Googlebot/2.1}, expect: 403}
`
	const listed = "- {name: listed, client: 203.0.113.7, url: example.com, expect: 403}\n" +
		"- {name: proved, client: 198.51.100.1, url: example.com/feed, headers: {User-Agent: Googlebot/2.1}, expect: allow}\n"
	if output, status := runCases(t, c, config, cases); status != 0 || !strings.Contains(output, ", "+outside.URL+"/list.txt") || strings.Contains(output, "secret") {
		t.Errorf("exit status %d:\n%s", status, output)
	}
	c.WriteFile("list.txt", "203.0.113.0/24\n").WriteFile("google.txt", "198.51.100.0/24\n")
	proof := "--copy=" + outside.URL + "/googlebot.json=google.txt"
	if output, status := runCases(t, c, config, cases+listed, proof, "--copy", outside.URL+"/list.txt?token=secret=list.txt"); status != 0 || strings.Contains(output, "/list.txt") {
		t.Errorf("exit status %d:\n%s", status, output)
	}
	if output, status := runCases(t, c, config, cases, "--copy", outside.URL+"/lists.txt=list.txt"); status != 1 || !strings.Contains(output, "did you mean") {
		t.Errorf("exit status %d:\n%s", status, output)
	}

	// None of these may pass for lack of a verdict.
	output, status := runCases(t, c, config, `
- {name: nobody, client: 192.0.2.1, url: example.com/private, expect: allow}
- {name: a typo, client: 192.0.2.1, url: exmaple.com, expect: allow}
- {name: a stranger, client: 192.0.2.1, peer: 10.0.0.1, url: example.com, expect: allow}`)
	operator{c, t}.wantTexts(output, "it needs {http.auth.user.id}", "no site of the config has this host", "not in the server's trusted_proxies", "3 of 3 cases failed")

	var names []string
	files, _ := os.ReadDir(c.Dir)
	for _, file := range files {
		names = append(names, file.Name())
	}
	if status != 1 || len(outside.requests) > 0 || !slices.Equal(names, []string{"Caddyfile", "cases.yaml", "google.txt", "list.txt"}) {
		t.Errorf("exit status %d, %d requests, and the files %v", status, len(outside.requests), names)
	}
}
