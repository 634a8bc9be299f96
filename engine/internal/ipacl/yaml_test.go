package ipacl

import (
	"strings"
	"testing"
)

const botRules = `# Rules
- name: partner
  action: DENY
  user_agent_regex: \+https://example\.com/bot
  remote_addresses:
    - 192.0.2.0/28 # the old range
    - 2001:db8:1::/48
`

var yamlShapes = map[string]shape{
	"yaml rules":       {botRules, "192.0.2.0/28@6 2001:db8:1::/48@7"},
	"yaml in brackets": {"\nbots:\n- name: a\n  remote_addresses: [\n    \"192.0.2.0/28\",\n    198.51.100.7,\n  ]\n", "192.0.2.0/28@5 198.51.100.7@6"},
	"yaml one line":    {"blocked: [192.0.2.1, 192.0.2.9]\n", "192.0.2.1@1 192.0.2.9@1"},
	"yaml bare":        {"- 192.0.2.1\n- '2001:db8::'\n- 192.0.2.10 - 192.0.2.20\n", "192.0.2.1@1 192.0.2.10-192.0.2.20@3 2001:db8::@2"},
	"yaml payload":     {"payload:\n  - '192.0.2.0/28'\n  - \"198.51.100.7/32\"\n", "192.0.2.0/28@2 198.51.100.7@3"},
	"yaml typed rules": {"payload:\n  - IP-CIDR,192.0.2.0/28,no-resolve\n  - IP-CIDR6,2001:db8::/32\n  - SRC-IP-CIDR,198.51.100.7/32\n",
		"192.0.2.0/28@2 198.51.100.7@4 2001:db8::/32@3"},
	"yaml keys":         {"\n192.0.2.1:\n  banned_at: '2026-03-01T02:10:00'\n\n2001:db8::1:\n  banned_at: 2026-03-01T02:10:00\n", "192.0.2.1@2 2001:db8::1@5"},
	"yaml keys in line": {"192.0.2.1: {banned_at: '2026-03-01T02:10:00'}\n", "192.0.2.1@1"},
	"yaml length":       {"- ip: 192.0.2.0\n  prefix_length: 24\n  enabled: True\n", "192.0.2.0/24@1"},
	"yaml alias":        {"ipv4: &all\n  - 192.0.2.1\nips: *all\n", "192.0.2.1@2 192.0.2.1@3"},
	"yaml empty":        {"ips: []\n", ""},

	"title with a colon": {"IP addresses:\n192.0.2.1\n  192.0.2.2\n", "192.0.2.1@2 192.0.2.2@3"},

	"caddy matcher":    {"@bots {\n\tremote_ip 192.0.2.0/28 198.51.100.7\n\tremote_ip 2001:db8::/32 # more\n}\nabort @bots\n", "192.0.2.0/28@2 198.51.100.7@2 2001:db8::/32@3"},
	"caddy snippet":    {"(bots) {\n\t@bots client_ip 192.0.2.1 \\\n\t\t192.0.2.9\n\thandle @bots {\n\t\trespond 403\n\t}\n}\n", "192.0.2.1@2 192.0.2.9@2"},
	"caddy fragment":   {"remote_ip 192.0.2.1\nremote_ip 192.0.2.9\n", "192.0.2.1@1 192.0.2.9@2"},
	"caddy proxies":    {"trusted_proxies static 192.0.2.0/28\n", "192.0.2.0/28@1"},
	"column remote_ip": {"remote_ip\n192.0.2.1\n", "192.0.2.1@2"},

	"network and its ends": {"network,first_ip,last_ip,owner\n192.0.2.0/28,192.0.2.0,192.0.2.15,A\n", "192.0.2.0/28@2"},
	"ends and network":     {"first,last,network\n192.0.2.0,192.0.2.15,192.0.2.0/28\n", "192.0.2.0/28@2"},
	"ends without header":  {"192.0.2.0/28,192.0.2.0,192.0.2.15,A\n", "192.0.2.0/28@1"},
}

var yamlRefusals = map[string]string{
	strings.Replace(botRules, "DENY", "ALLOW", 1):                `:6: "ALLOW" contradicts`,
	"whitelist:\n  ip:\n    - 192.0.2.1\n":                       "name of the group contradicts",
	"hooks:\n  - 192.0.2.1\nrunners:\n  - 192.0.2.2\n":           `among "hooks", "runners"`,
	"ipBlock:\n  cidr: 192.0.2.0/24\n  except:\n  - 192.0.2.7\n": "several groups",
	"payload:\n  - DOMAIN,example.com\n":                         "the YAML holds no address",
	"payload:\n  - '192.0.2.1'\n  - '192.0.2":                    "bad YAML",
	"payload:\n\t- 192.0.2.1\n":                                  ":2: bad YAML",
	"ips:\n  - 192.0.2.010\n":                                    ":2: ",
	"- &off {enabled: false}\n- <<: *off\n  ip: 192.0.2.1\n":     "contradicts",
	"ips: &a\n  - *a\n":                                          "aliases repeat too much",
	"- &a\n  <<: *a\n":                                           "aliases repeat too much",

	"@bots {\n\tremote_ip 192.0.2.1\n":                      "cut short",
	"@others not remote_ip 192.0.2.1\n":                     "a condition",
	"@others {\n\tnot {\n\t\tremote_ip 192.0.2.1\n\t}\n}\n": "a condition",
	"@a remote_ip 192.0.2.1\n@b remote_ip 192.0.2.2\n":      `among "a", "b"`,
	"@allowed remote_ip 192.0.2.1\n":                        "name contradicts",

	"network,first_ip,last_ip\n192.0.2.0/28,192.0.2.0,192.0.2.31\n": "both hold addresses",
	"network,first_ip,last_ip\n192.0.2.0/28,192.0.2.0,192.0.2.7\n":  "both hold addresses",
}

func TestSelectPicksFromYAML(t *testing.T) {
	t.Parallel()
	rules := botRules + "- name: friend\n  action: ALLOW\n  remote_addresses: [198.51.100.7]\n"
	for _, c := range []struct{ text, selector, want string }{
		{rules, `#(action=="DENY")#.remote_addresses`, "192.0.2.0/28 2001:db8:1::/48"},
		{"hooks:\n  - 192.0.2.1\nrunners:\n  - 192.0.2.2\n", "runners", "192.0.2.2"},
		{"a: [192.0.2.1]\nb: [192.0.2.2]\n---\nb: [192.0.2.3]\n", "b", "192.0.2.2 192.0.2.3"},
		{"@a remote_ip 192.0.2.1\n@b remote_ip 192.0.2.2\n", "b", "192.0.2.2"},
	} {
		got, _, err := parsed(fileOptions{maxEntries: 100, selectors: []string{c.selector}}, c.text)
		var entries []string
		for entry := range strings.FieldsSeq(got) {
			entry, _, _ = strings.Cut(entry, "@")
			entries = append(entries, entry)
		}
		if strings.Join(entries, " ") != c.want || err != nil {
			t.Errorf("select %s: got %s, %v; want %s", c.selector, got, err, c.want)
		}
	}
}

func TestYAMLIsBounded(t *testing.T) {
	t.Parallel()
	laughs := "a: &a [" + strings.Repeat("x", 1000) + "]\n"
	for name := 'b'; name < 'n'; name++ {
		laughs += string(name) + ": &" + string(name) + " [" + strings.Repeat("*"+string(name-1)+",", 9) + "]\n"
	}
	for text, want := range map[string]string{laughs: "aliases repeat too much", strings.Repeat("- 192.0.2.1\n", 400_000): "over the limit of 4 MiB"} {
		if _, _, err := parsed(denyFile, text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
