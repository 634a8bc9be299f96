package integration

import (
	"encoding/binary"
	"fmt"
	"os"
	"strings"
	"testing"
	"unicode/utf16"

	ct "github.com/caddyguard/caddy-guard/internal/caddytest"
	"github.com/caddyguard/caddy-guard/internal/mmdbtest"
)

// listSample is a file, some addresses that it lists, and some beside them.
type listSample struct{ content, listed, unlisted string }

const (
	listWhole, listAroundWhole = "192.0.2.0 192.0.2.255", "192.0.1.255 192.0.3.0"
	listRange, listAroundRange = "192.0.2.10 192.0.2.15 192.0.2.20", "192.0.2.9 192.0.2.21"
	listBoth, listAroundBoth   = listWhole + " 2001:db8:a::1", listAroundWhole + " 2001:db8:b::"
)

var listSamples = map[string]listSample{
	"firehol":  {"#\n# firehol_level2\n#\n192.0.2.0/24 # note\n\n2001:db8:a::/48\n", listBoth, listAroundBoth},
	"tor":      {"192.0.2.7\n198.51.100.7\n", "192.0.2.7 198.51.100.7", "192.0.2.8"},
	"spamhaus": {"; Spamhaus DROP List\n; Expires: soon\n192.0.2.0/24 ; SBL1\n", listWhole, listAroundWhole},
	"ipsum":    {"# IP\tnumber of (black)lists\n192.0.2.7\t10\n198.51.100.7\t3\n", "192.0.2.7 198.51.100.7", "192.0.2.8 192.0.2.10"},
	"dshield": {
		"# DShield\nStart\tEnd\tNetblock\tAttacks\tName\tCountry\temail\n192.0.2.0\t192.0.2.255\t24\t331\tEXAMPLE-AS\tUS\tabuse@example.com\n",
		listWhole, listAroundWhole,
	},
	"dshield-bare": {"192.0.2.0\t192.0.2.255\t24\t331\tEXAMPLE-AS\tUS\tNone\n", listWhole, listAroundWhole},
	"range":        {"192.0.2.10-192.0.2.20\n", listRange, listAroundRange},
	"spaced-range": {"192.0.2.10 - 192.0.2.20\n", listRange, listAroundRange},
	"netmask":      {"192.0.2.0/255.255.255.0\n", listWhole, listAroundWhole},
	"several":      {"192.0.2.1, 192.0.2.9\n", "192.0.2.1 192.0.2.9", "192.0.2.5"},
	"nginx":        {"# generated\nVERB 192.0.2.1;\nVERB 2001:db8:a::/48;\n", "192.0.2.1 2001:db8:a::1", "192.0.2.2"},
	"sheet": {
		"Blocked networks,,\nName,Network,Added\n\"Smith, J\",\"192.0.2.0/24\",2026-01-02\nLab,2001:db8:a::/48,2026-01-03\n",
		listBoth, listAroundBoth,
	},
	"sheet-semicolons": {"Name;Added;Network\nBüro;02.01.2026;192.0.2.0/24\n", listWhole, listAroundWhole},
	"sheet-tabs":       {"Name\tFirst\tLast\nLab\t192.0.2.10\t192.0.2.20\n", listRange, listAroundRange},
	"aws": {
		`{"syncToken": "1", "prefixes": [{"ip_prefix": "192.0.2.0/24", "region": "eu-west-1"}],` + "\n" +
			`"ipv6_prefixes": [{"ipv6_prefix": "2001:db8:a::/48"}]}` + "\n",
		listBoth, listAroundBoth,
	},
	"google": {`{"prefixes": [{"ipv4Prefix": "192.0.2.0/24"}, {"ipv6Prefix": "2001:db8:a::/48"}]}`, listBoth, listAroundBoth},
	"spamhaus-json": {
		`{"cidr":"192.0.2.0/24","sblid":"SBL1","rir":"arin"}` + "\n" + `{"type":"metadata","timestamp":1,"records":1}` + "\n",
		listWhole, listAroundWhole,
	},
	"array":  {"[\n\"192.0.2.0/24\",\n\"2001:db8:a::/48\"\n]\n", listBoth, listAroundBoth},
	"untidy": {"  192.0.2.0/24  \n192.0.2.0/24\n\t2001:DB8:A::/48 \n", listBoth, listAroundBoth},
}

func listAsUTF16(text string) string {
	var encoded []byte
	for _, unit := range utf16.Encode([]rune("\ufeff" + text)) {
		encoded = binary.LittleEndian.AppendUint16(encoded, unit)
	}
	return string(encoded)
}

func listWant(c *ct.Caddy, status int, path, clients string) {
	for client := range strings.FieldsSeq(clients) {
		c.Want(status, path+"?client="+client, ct.From(client))
	}
}

func TestListFilesOfEveryShapeHoweverSaved(t *testing.T) {
	t.Parallel()
	windows := strings.NewReplacer("\n", "\r\n").Replace
	savings := map[string]func(string) string{
		"clean":   func(text string) string { return text },
		"notepad": func(text string) string { return "\ufeff" + windows(strings.TrimSuffix(text, "\n")) },
		"utf16":   func(text string) string { return listAsUTF16(windows(text)) },
	}
	c := ct.New(t)
	var directives string
	var checks []func()
	for shape, sample := range listSamples {
		for saving, save := range savings {
			for verb, status := range map[string][2]int{"allow": {200, 403}, "deny": {403, 200}} {
				name := shape + "-" + saving + "-" + verb
				c.WriteFile(name, save(strings.ReplaceAll(sample.content, "VERB", verb)))
				directives += fmt.Sprintf("ip_acl /%s %s_file %[1]s\n", name, verb)
				checks = append(checks, func() {
					listWant(c, status[0], "/"+name, sample.listed)
					listWant(c, status[1], "/"+name, sample.unlisted)
				})
			}
		}
	}
	c.Start(ct.Site("", directives+`
		ip_acl /range deny 192.0.2.10-192.0.2.20
		ip_acl /spaced deny 192.0.2.10 - 192.0.2.20
		ip_acl /netmask deny 192.0.2.0/255.255.255.0`))
	for _, check := range checks {
		check()
	}
	for path, sample := range map[string]string{"/range": "range", "/spaced": "range", "/netmask": "netmask"} {
		listWant(c, 403, path, listSamples[sample].listed)
		listWant(c, 200, path, listSamples[sample].unlisted)
	}
}

func TestAmbiguousListFilesFailTheLoad(t *testing.T) {
	t.Parallel()
	c := ct.Start(t, ct.Site("", "ip_acl deny 192.0.2.1"))
	for content, want := range map[string][]string{
		"192.0.2.1\n192.000.002.010\n":                    {"list.txt:2", "zero"},
		"192.0.2.1\n\nbad.example.com\n":                  {"list.txt:3", "host name"},
		"<!DOCTYPE html>\n<p>Ray 192.0.2.9</p>":           {"list.txt", "line 1", "HTML"},
		"deny 192.0.2.1;\nallow 192.0.2.2;\n":             {"list.txt:2", "contradicts deny_file"},
		"Name,Source,Gateway\nLab,192.0.2.9,192.0.2.1\n":  {"list.txt:2", "Source", "Gateway"},
		"Name,Source,Target\nLab,192.0.2.1,203.0.113.9\n": {"list.txt:2", "Source", "Target"},
		`{"prefixes": [{"ip_prefix": "192.0.2.0/24"},`:    {"list.txt:1", "cut short"},
	} {
		c.WriteFile("list.txt", content)
		c.WantLoadError(ct.Site("", "ip_acl deny_file list.txt"), want...)
	}
	c.Want(403, "/", ct.From("192.0.2.1"))
	c.Want(200, "/", ct.From("192.0.2.9"))
}

func TestListFileWarnings(t *testing.T) {
	t.Parallel()
	c := ct.New(t).
		WriteFile("flawed.txt", "192.0.2.1\nbad.example.com\n192.0.2.010\n192.0.2.3\n").
		WriteFile("level1.netset", "192.0.2.0/24\n10.0.0.0/8\n192.168.0.0/16\n").
		Start(ct.Site("", `
			ip_acl /flawed deny_file flawed.txt {
				skip_bad_lines
			}
			ip_acl /level1 deny_file level1.netset
			ip_acl /level1-exempt deny_file level1.netset {
				exempt private
			}`))
	listWant(c, 403, "/flawed", "192.0.2.1 192.0.2.3")
	listWant(c, 200, "/flawed", "192.0.2.8 192.0.2.10")
	c.WantLogs(1, `"level":"warn"`, "skipped 2 bad", "flawed.txt:2")

	c.Want(403, "/level1", ct.From("10.0.0.1"))
	c.Want(200, "/level1-exempt", ct.From("10.0.0.1"))
	c.WantLogs(1, `"level":"warn"`, "level1.netset:2", "private")
}

func TestPublishedBlocklist(t *testing.T) {
	t.Parallel()
	path := mmdbtest.RealData(t, "ipsum.txt")
	content, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	c := ct.Start(t, ct.Site("", fmt.Sprintf("ip_acl deny_file %q", path)))
	entries := 0
	for line := range strings.Lines(string(content)) {
		if strings.HasPrefix(line, "#") {
			continue
		}
		if entries++; entries%1000 == 1 {
			listWant(c, 403, "/", strings.Fields(line)[0])
		}
	}
	listWant(c, 200, "/", "192.0.2.1 10.0.0.1 2001:db8::1")
	c.WantMetric(float64(entries), "caddy_guard_source_entries")
}
