package ipacl

import (
	"log/slog"
	"maps"
	"strings"
	"testing"

	"github.com/caddyguard/caddy-guard/engine/internal/source"
	pack "github.com/caddyguard/caddy-guard/internal/archivetest"
)

var exportShapes = map[string]shape{
	"ipset save": {"create bad hash:net family inet\nadd bad 192.0.2.0/28 timeout 60 comment \"was 10.0.0.1\"\n" +
		"create bad6 hash:net family inet6\nadd bad6 2001:db8::/32\n", "192.0.2.0/28@2 2001:db8::/32@4"},
	"ipset script":  {"#!/bin/sh\nipset -exist create b hash:ip\nipset flush b\nipset -! add b 192.0.2.1\n", "192.0.2.1@4"},
	"ipset netmask": {"create b hash:ip netmask 24\nadd b 192.0.2.0\n", "192.0.2.0/24@2"},
	"ipset nomatch": {"add b 192.0.2.0/24\nadd b 192.0.2.128/25 nomatch\nadd b 198.51.100.1\n", "198.51.100.1@3 192.0.2.0/25@1"},
	"ipset empty":   {"create b hash:ip\n", ""},
	"ipset list": {"Name: b\nType: hash:ip\nHeader: family inet netmask 28\nNumber of entries: 1\nMembers:\n192.0.2.0 packets 0 bytes 0\n\n" +
		"Name: b-v6\nMembers:\n2001:db8::1\n", "192.0.2.0/28@6 2001:db8::1@10"},
	"nft set": {"table inet f {\n\tset ports {\n\t\telements = { 22, 80 }\n\t}\n\tset t {\n\t\ttype ipv4_addr\n\t\telements = { 192.0.2.1 timeout 1h expires 5m, 192.0.2.9 comment \"a, b\",\n" +
		"\t\t\t192.0.2.100-192.0.2.110,\n\t\t\t198.51.100.0/24 }\n\t}\n\tchain c {\n\t\tip saddr @t drop\n\t}\n}\n", "192.0.2.1@7 192.0.2.9@7 192.0.2.100-192.0.2.110@8 198.51.100.0/24@9"},
	"nft commands": {"flush set inet f t4\nadd element inet f t4 {192.0.2.1,192.0.2.2}\nadd element inet f t6 { 2001:db8::/32 }\n", "192.0.2.1@2 192.0.2.2@2 2001:db8::/32@3"},
	"nft define":   {"define bad = {\n192.0.2.0/24, # one\n}\n", "192.0.2.0/24@2"},
	"mikrotik": {"# 2026-01-02 by RouterOS\n/ip address\nadd address=10.0.0.1/24 interface=lan\n/ip firewall address-list\nremove [find list=b]\n" +
		"add address=192.0.2.0/28 comment=\"add address=10.0.0.2\" list=b\nadd address=192.0.2.99 disabled=yes list=b\nadd list=b address=\\\n    198.51.100.1\n" +
		"/ipv6 firewall address-list add list=\"b\" address=2001:db8::/32\n", "192.0.2.0/28@6 198.51.100.1@8 2001:db8::/32@10"},
	"mikrotik script": {":global L\n/ip/firewall/address-list\n:do {add list=$L address=192.0.2.0/24} on-error {}\n" +
		":if ([:len [find where list=$L and address=198.51.100.0/24]] = 0) do={ add list=$L address=198.51.100.0/24 }\n", "192.0.2.0/24@3 198.51.100.0/24@4"},
	"iptables":    {"*filter\n:INPUT ACCEPT [0:0]\n-A INPUT -i lo -j ACCEPT\n-A INPUT -s 192.0.2.1/32 -m comment --comment \"a b\" -j DROP\nCOMMIT\n", "192.0.2.1@4"},
	"apache":      {"<RequireAll>\nRequire all granted\nRequire not ip 192.0.2.1 198.51.100 2001:db8::/32\n</RequireAll>\n", "192.0.2.1@3 198.51.100.0/24@3 2001:db8::/32@3"},
	"apache none": {"<RequireNone>\nRequire ip 192.0.2.1\n</RequireNone>\n", "192.0.2.1@2"},
	"apache 2.2":  {"Order Allow,Deny\nAllow from all\ndeny from 192.0.2.0/255.255.255.0\nDeny from 198.51.\n", "192.0.2.0/24@3 198.51.0.0/16@4"},
	"hosts.deny": {"sshd: 192.0.2.1, 192.0.2.9\nALL : 198.51.100. [2001:db8::]/32 : deny\nsshd, ftpd: 203.0.113.1:spawn log %a\nsshd: 2001:db8::1\n",
		"192.0.2.1@1 192.0.2.9@1 198.51.100.0/24@2 203.0.113.1@3 2001:db8::/32@2 2001:db8::1@4"},
	"nginx geo include": {"\t192.0.2.0/28\t\t1;\n\t198.51.100.0/24\t\t0;\n203.0.113.1 spam; # note\n", "192.0.2.0/28@1 203.0.113.1@3"},
	"nginx geo":         {"geo $remote_addr $bad {\n default 0;\n 192.0.2.0/24 1;\n 192.0.2.0/25 \"\";\n 2001:db8::/32 yes;\n}\n", "192.0.2.128/25@3 2001:db8::/32@5"},
	"nginx geo verbs":   {"geo $v { default allow; 192.0.2.1 deny; 192.0.2.2 allow; }\n", "192.0.2.1@1"},
	"tor":               {"ExitNode 00FF\nPublished 2026-03-01 01:00:00\nExitAddress 192.0.2.1 2026-03-01 02:10:00\nExitAddress 192.0.2.2 2026-03-01 02:10:00\n", "192.0.2.1@3 192.0.2.2@4"},
	"p2p":               {"Example, Inc: AP2P:192.0.2.0-192.0.2.15\n10.0.0.1 #2:198.051.100.007-198.051.100.009\n", "192.0.2.0/28@1 198.51.100.7-198.51.100.9@2"},
	"ipfilter.dat":      {"192.000.002.000 - 192.000.002.015 , 000 , Bad\n198.051.100.000 - 198.051.100.255 , 200 , Fine\n", "192.0.2.0/28@1"},

	"ipset bitmask": {"create b -exist hash:ip bitmask 255.255.255.0\nadd b 192.0.2.0\n", "192.0.2.0/24@2"},
	"nft comment":   {"define b = { 192.0.2.1 comment \"10.0.0.1\" }\n", "192.0.2.1@1"},
	"nft json": {`{"nftables":[{"set":{"name":"b","elem":["192.0.2.1",{"prefix":{"addr":"198.51.100.0","len":24}},{"range":["203.0.113.10","203.0.113.20"]}]}}]}`,
		"192.0.2.1@1 198.51.100.0/24@1 203.0.113.10-203.0.113.20@1"},
	"mikrotik shortened":    {"/ip fire add\nadd list=b address=192.0.2.1\nadd list=b address=192.0.2.2 disabled=true\n", "192.0.2.1@2"},
	"apache in a section":   {"<Files 403.shtml>\nallow from all\n</Files>\n<Limit GET POST>\ndeny from 192.0.2.1\ndeny from 192.0.2.2\n</Limit>\n", "192.0.2.1@5 192.0.2.2@6"},
	"nginx geo quoted":      {"\"192.0.2.1\" 1;\n\"192.0.2.2\" 0;\n", "192.0.2.1@1"},
	"ipfilter.dat unpadded": {"192.0.2.0-192.0.2.15,000,Bad\n198.51.100.0-198.51.100.255,200,Fine\n", "192.0.2.0/28@1"},

	"length in some rows": {"ip,subnet\n192.0.2.1,\n198.51.100.0,24\n203.0.113.0/25,\n", "192.0.2.1@2 198.51.100.0/24@3 203.0.113.0/25@4"},
	"length as a suffix":  {"Address,CIDR suffix\n192.0.2.77,24\n", "192.0.2.0/24@2"},
	"json lengths": {`[{"ip":"192.0.2.0","netmask_bits":24},{"ip":"198.51.100.0","subnetMaskLength":25},{"ip":"203.0.113.77","subnet":24}]`,
		"192.0.2.0/24@1 198.51.100.0/25@1 203.0.113.0/24@1"},
	"start and end":        {"192.0.2.0,192.0.2.15,A\n198.51.100.0,198.51.100.95,B\n203.0.113.7,203.0.113.7,C\n", "192.0.2.0/28@1 198.51.100.0-198.51.100.95@2 203.0.113.7@3"},
	"start and end last":   {"A;192.0.2.0;192.0.2.95\nB;2001:db8::;2001:db8::2ff\n", "192.0.2.0-192.0.2.95@1 2001:db8::-2001:db8::2ff@2"},
	"start and end spaces": {"192.0.2.0 192.0.2.95 A\n", "192.0.2.0-192.0.2.95@1"},
	"pairs of addresses":   {"192.0.2.1, 192.0.2.9\n192.0.2.20, 192.0.2.21\n", "192.0.2.1@1 192.0.2.9@1 192.0.2.20@2 192.0.2.21@2"},
	"length with slash":    {"Host,Size,Who\n192.0.2.0,/24,a\n198.51.100.1,,b\n", "192.0.2.0/24@2 198.51.100.1@3"},
	"length, no header":    {"192.0.2.0\t/25\n", "192.0.2.0/25@1"},
	"length by name":       {"IP,Bits\n192.0.2.0,24\n2001:db8::,32\n", "192.0.2.0/24@2 2001:db8::/32@3"},
	"mask by its value":    {"IP,Maske\n192.0.2.0,255.255.255.0\n", "192.0.2.0/24@2"},
	"count by name":        {"ip,reports\n192.0.2.0,24\n", "192.0.2.0@2"},
	"address in a comment": {"ip,comment,agent\n192.0.2.1,was 10.0.0.1,Chrome/120.0.0.0\n", "192.0.2.1@2"},
	"flag that agrees":     {"ip,company,blocked\n192.0.2.1,Pass,yes\n", "192.0.2.1@2"},
	"nat64":                {"64:ff9b::c000:201\n64:ff9b::c000:202\n64:ff9b::198.51.100.0/120\n64:ff9b::a00:1\n", "192.0.2.1@1 192.0.2.2@2 198.51.100.0/24@3 64:ff9b::a00:1@4"},
	"postfix":              {"192.0.2.1 REJECT no spam\n192.0.2.2 allowed too many logins\n", "192.0.2.1@1 192.0.2.2@2"},

	"csv of a tracker":  {"####\n\"first_seen\",\"dst_ip\",\"dst_port\",\"status\"\n\"2026-01-02 10:20:30\",\"192.0.2.0\",\"22\",\"online\"\n# END\n", "192.0.2.0@3"},
	"geofeed as a list": {"192.0.2.0/24,NL,NL-NH,Amsterdam,1098 XH\n", "192.0.2.0/24@1"},
	"json endpoints":    {`[{"id":1,"urls":["*.example.com"],"ips":["192.0.2.0/24","2001:db8::/48"],"tcpPorts":"80,443","required":true},{"id":2}]`, "192.0.2.0/24@1 2001:db8::/48@1"},
	"json regions":      {`{"regions":[{"region":"a","cidrs":[{"cidr":"192.0.2.0/24","tags":["X"]}]}]}`, "192.0.2.0/24@1"},
	"json one group":    {`{"WEBHOOKS":["192.0.2.1"]}`, "192.0.2.1@1"},
	"json nested":       {`{"cloud":"x","values":[{"name":"all","properties":{"addressPrefixes":["192.0.2.0/28","2001:db8::/48"]}}]}`, "192.0.2.0/28@1 2001:db8::/48@1"},
	"json families":     {"{\"addresses\":[\"192.0.2.0/28\"],\n\"ipv6_addresses\":[\"2001:db8::/48\"],\"version\":\"1.0.0.1\"}", "192.0.2.0/28@1 2001:db8::/48@2"},
	"json envelope":     {`{"result":{"ipv4_cidrs":["192.0.2.0/28"],"ipv6_cidrs":["2001:db8::/48"],"etag":"a"},"errors":[],"success":true}`, "192.0.2.0/28@1 2001:db8::/48@1"},
	"json records":      {"{\"data\":[\n{\"ipAddress\":\"192.0.2.1\",\"score\":100,\"at\":\"2026-03-01T00:00:00+00:00\"},\n{\"ipAddress\":null}]}", "192.0.2.1@2"},
	"json repeats": {`{"items":[{"network":"192.0.2.0","mask_len":26,"cidr":"192.0.2.0/26","mask":"255.255.255.192"},` +
		`{"network":"192.0.2.99","mask_len":32,"cidr":"192.0.2.99/32","mask":"255.255.255.255"},` +
		`{"network":"2001:db8::","mask_len":32,"cidr":"2001:db8::/32","mask":"ffff:ffff::"}]}`, "192.0.2.0/26@1 192.0.2.99@1 2001:db8::/32@1"},
	"json pieces":  {`[{"ip":"192.0.2.0","prefix_length":24},{"ip":"198.51.100.0","netmask":"255.255.255.128"}]`, "192.0.2.0/24@1 198.51.100.0/25@1"},
	"json range":   {`[{"endAddress":"192.0.2.20","startAddress":"192.0.2.10"}]`, "192.0.2.10-192.0.2.20@1"},
	"json keys":    {"{\"192.0.2.1\":{\"seen\":3},\n\"2001:db8::/32\":true}", "192.0.2.1@1 2001:db8::/32@2"},
	"json numbers": {`{"1":{"ip":"192.0.2.1"},"2":{"ip":"192.0.2.2"}}`, "192.0.2.1@1 192.0.2.2@1"},
	"json nothing": {`{"type":"metadata","records":0}`, ""},
}

func allShapes() map[string]shape {
	all := maps.Clone(shapes)
	maps.Copy(all, exportShapes)
	maps.Copy(all, yamlShapes)
	return all
}

const (
	meta    = `{"keys":["16:27:ac:a5:76:28:2d:36:63:1b"],"hooks":["192.0.2.0/28"],"actions":["198.51.100.0/24"],"domains":{"web":["*.example.com"]}}`
	regions = "{\"prefixes\":[\n{\"ip_prefix\":\"192.0.2.0/24\",\"service\":\"CDN\"},\n{\"ip_prefix\":\"198.51.100.0/24\",\"service\":\"VM\"}]}"
	twoSets = "create good hash:ip\nadd good 192.0.2.1\ncreate bad hash:ip\nadd bad 192.0.2.2\n"
)

// refusals maps a file to what its error must say, with or without skip_bad_lines.
var refusals = map[string]string{
	"192.0.2.0,192.0.2.191\n198.51.100.0,198.51.100.95\n":   ":1: 192.0.2.0 and 192.0.2.191 may be two addresses or a range",
	"192.0.2.10\t192.0.2.20\n198.51.100.5\t198.51.100.77\n": "two addresses or a range",
	"192.0.2.0,24\n198.51.100.7,32\n":                       "may be a prefix length",
	"192.0.2.0 24 office\n":                                 "may be a prefix length",
	"IP,Präfix\n192.0.2.0,24\n":                             "may be a prefix length",
	"IP,Subnet\n192.0.2.77,24\n":                            "may be a prefix length",
	"192.0.2.0,256,AU\n":                                    "number of addresses",
	"192.0.2.0 prefix 24\n":                                 "looks like a prefix length",
	"192.0.2.0 subnet mask 255.255.255.0\n":                 "looks like a mask",
	"192.0.2.0/25,/24\n":                                    "does not fit",
	"192.0.2.1 and 192.0.2.9\n":                             "192.0.2.9 would not be listed",
	"192.0.2.1 office, 192.0.2.9 lab\n":                     "192.0.2.9 would not be listed",
	"Office 192.0.2.1,192.0.2.9\n":                          "192.0.2.1 would not be listed",
	"192.0.2.1 allow\n":                                     "contradicts",
	"192.0.2.1\tOK\n":                                       "contradicts",
	"ip,list\n192.0.2.1,Whitelist\n":                        "contradicts",
	"ip,is_blocked\n192.0.2.1,FALSE\n":                      "contradicts",
	"ip,enabled\n192.0.2.1,0\n":                             "contradicts",
	"192.0.2.0/24 0;\n":                                     "says not to deny",
	"geo $limit {\ndefault 1;\n192.0.2.0/24 0;\n}\n":        ":2: with default",
	"geo $bad {\n192.0.2.0/24 1;\n":                         "cut short",
	"Require ip 192.0.2.1\n":                                "contradicts",
	"Deny from bad.example.com\n":                           "host name",
	"sshd: 192.0.2.1 : allow\n":                             "contradicts",
	"sshd: 192.0.2. EXCEPT 192.0.2.1\n":                     "EXCEPT",
	"add b 192.0.2.1,tcp:22\n":                              "with a port",
	"add whitelist 192.0.2.1\n":                             "name contradicts",
	"-A INPUT -s 192.0.2.1 -p tcp --dport 22 -j DROP\n":     "does more than",
	"-A INPUT -s 192.0.2.1 -j ACCEPT\n":                     "contradicts",
	twoSets:                                                 `among "good", "bad"`,

	"192.0.2.1,192.0.2.254\n":                                   "two addresses or a range",
	"198.51.100.0,24\n192.0.2.1\n203.0.113.0/25\n":              "may be a prefix length",
	"ip,length\n192.0.2.0,24\n198.51.100.7,24\n":                "may be a prefix length",
	"192.0.2.0,office,24\n198.51.100.0,lab,25\n":                "may be a prefix length",
	"192.0.2.10 up to 192.0.2.20\n":                             "192.0.2.20 would not be listed",
	"ip,alternate\n192.0.2.1,192.0.2.9 (backup)\n":              "192.0.2.9 would not be listed",
	"192.0.2.0/24 except 192.0.2.7\n":                           "192.0.2.7 is an exception",
	"192.0.2.0/24 !192.0.2.7\n":                                 "192.0.2.7 is an exception",
	"192.0.2.1 allow office\n":                                  "contradicts",
	"192.0.2.1 ok\n":                                            "contradicts",
	"[whitelist]\n192.0.2.1\n[blacklist]\n192.0.2.2\n":          `:1: "[whitelist]"`,
	"<Files .htaccess>\ndeny from all\n</Files>\n":              "every address",
	"<Limit GET>\ndeny from 192.0.2.1\n":                        "cut short",
	"<RequireNone>\nRequire not ip 192.0.2.1\n</RequireNone>\n": "contradicts",
	"define b = {\n192.0.2.1\n192.0.2.2\n192.0.2.3\n}\n":        ":3: \"192.0.2.2\" follows another",

	`{"error":"quota exceeded","ip":"203.0.113.9"}`: "reports an error",
	`{"success":false,"client_ip":"203.0.113.9"}`:   "reports an error",
	`[{"name":"whitelist","ips":["192.0.2.1"]}]`:    "contradicts",
	`[{"elem":"192.0.2.128/25","nomatch":true}]`:    "contradicts",
	`[["192.0.2.10","192.0.2.20"]]`:                 "two addresses or a range",
	`[["192.0.2.0",24]]`:                            "other values",
	`{"192.0.2.0":"192.0.2.255"}`:                   "would not be used",
	`{"192.0.2.0":{"netmask":"255.255.255.0"}}`:     "would not be used",

	"table ip f {\nset t {\nelements = { 192.0.2.1,\n192.0.2.2":               "cut short",
	"table ip f {\nchain c {\nip saddr { 192.0.2.1, 192.0.2.2 } accept\n}\n}": "in a rule",
	"add element ip f m { 192.0.2.1 : accept }":                               "with a port or a verdict",
	"/ip firewall address-list\nadd address=bad.example.com list=b\n":         "host name",
	"table <bad> { 192.0.2.1, 192.0.2.9,\n192.0.2.100, 192.0.2.200 }\n":       ":1: ",
	"192.0.2.01\n192.0.2.02\n192.100.200.100\n":                               "zero-padded",
	"hosts = 192.0.2.1\n192.0.2.2\nhosts = 192.0.2.3\n":                       ":1: ",

	meta: `among "hooks", "actions"`,
	`{"rows":[{"ip":"192.0.2.1","network":"192.0.2.0/24"}]}`: `among "rows.#.ip", "rows.#.network"`,
	`{"ip":"203.0.113.1","addresses":["192.0.2.1"]}`:         `among "ip", "addresses"`,
	`{"allow":["192.0.2.1"]}`:                                "name of the group contradicts",
	`[{"mode":"whitelist","target":{"value":"192.0.2.1"}}]`:  "contradicts",
	`{"192.0.2.1":"allow"}`:                                  "contradicts",
	`[["192.0.2.0","192.0.2.255"]]`:                          "two addresses or a range",
	`{"relays":["192.0.2.1:443"]}`:                           "port",
	`{"errors":[],"data":[]}`:                                "no address",
	"[\"192.0.2.1\"]\n[oops]":                                ":2: bad JSON",

	pack.Zip("a.txt", "192.0.2.1", "b.txt", "192.0.2.2"): `among "a.txt", "b.txt"`,
	pack.Gzip("<html>"): "HTML",
}

func TestNothingIsMisreadOrReadInPart(t *testing.T) {
	t.Parallel()
	all := maps.Clone(refusals)
	maps.Copy(all, yamlRefusals)
	for text, want := range all {
		for _, skip := range []bool{false, true} {
			got, _, err := parsed(fileOptions{skipBadLines: skip, maxEntries: 1000}, text)
			if err == nil || !strings.HasPrefix(err.Error(), "list.txt:") || !strings.Contains(err.Error(), want) {
				t.Errorf("%q, skipping %v: got %q, %v; want %q", text, skip, got, err, want)
			}
		}
	}
}

func TestGuessesAreReported(t *testing.T) {
	for _, c := range []struct{ text, want, warning string }{
		{"192.0.2.1 seen with 10.0.0.1\n192.0.2.2 seen with 10.0.0.2\n", "192.0.2.1@1 192.0.2.2@2", ":1: took 10.0.0.1 as part of a note"},
		{"192.0.2.10,192.0.2.20,A\n198.51.100.5,198.51.100.77,B\n", "192.0.2.10-192.0.2.20@1 198.51.100.5-198.51.100.77@2", "start and end"},
		{`[{"cidr":"192.0.2.0/24","gateway":"192.0.2.1"}]`, "192.0.2.0/24@1", `not those under "#.gateway"`},
	} {
		got, warnings, err := parsed(denyFile, c.text)
		if got != c.want || err != nil || len(warnings) != 1 || !strings.Contains(warnings[0], c.warning) {
			t.Errorf("%q: got %s, %q, %v", c.text, got, warnings, err)
		}
	}
}

func TestExportsAsAllowFiles(t *testing.T) {
	for text, want := range map[string]string{
		"Order Deny,Allow\nDeny from all\nAllow from 192.0.2.1\n":                      "192.0.2.1@3",
		"Require ip 192.0.2.1\nRequire all denied\n":                                   "192.0.2.1@1",
		"192.0.2.1 0;\n192.0.2.2 0;\n":                                                 "192.0.2.1@1 192.0.2.2@2",
		"sshd: 192.0.2.1: ALLOW\n":                                                     "192.0.2.1@1",
		`{"cidr_blocks":["192.0.2.1"]}`:                                                "192.0.2.1@1",
		"Require not ip 192.0.2.1\n":                                                   "",
		"<Location /public>\nRequire all granted\n</Location>\nRequire ip 192.0.2.1\n": "",
		"<Location /stats>\nRequire ip 192.0.2.2\n</Location>\nRequire ip 192.0.2.1\n": "",
		"192.000.002.000 - 192.000.002.015 , 000 , Bad\n":                              "",
		"192.0.2.1 DROP\n":                                                             "",
	} {
		if got, _, err := parsed(fileOptions{allow: true, maxEntries: 9}, text); got != want || (err == nil) != (want != "") {
			t.Errorf("%q: got %q, %v; want %q", text, got, err, want)
		}
	}
}

var selections = []struct{ text, selectors, want string }{
	{meta, "hooks", "192.0.2.0/28@1"},
	{meta, "hooks actions", "192.0.2.0/28@1 198.51.100.0/24@1"},
	{meta, "[hooks,actions]", "192.0.2.0/28@1 198.51.100.0/24@1"},
	{meta, "hook", `finds no address; the file has them under "hooks", "actions"`},
	{regions, `prefixes.#(service=="VM")#.ip_prefix`, "198.51.100.0/24@3"},
	{regions, `prefixes.#(service=="CDN")#`, "192.0.2.0/24@2"},
	{regions, `prefixes.#(service=="none")#.ip_prefix`, `under "prefixes.#.ip_prefix"`},
	{`{"hooks":[],"actions":["192.0.2.1"]}`, "hooks", ""},
	{`{"eu":{"ip_ranges":["192.0.2.1"]},"us":{"ip_ranges":["192.0.2.2"]}}`, "@values", "192.0.2.1@1 192.0.2.2@1"},
	{`{"a.example":{"city : B":[{"range":"192.0.2.0/24","gre":"10.0.0.1"}]}}`, "@dig:range", "192.0.2.0/24@1"},
	{"{\"cidr\":\"192.0.2.1\",\"rir\":\"a\"}\n{\"cidr\":\"192.0.2.2\",\"rir\":\"b\"}\n", `..#(rir=="b")#.cidr`, "192.0.2.2@2"},
	{`{"allow":["192.0.2.1"]}`, "allow", "192.0.2.1@1"},
	{`{"version":5,"agents":{"prefixes_ipv4":["192.0.2.1"]},"webhooks":{"prefixes_ipv4":["192.0.2.2"],"prefixes_ipv6":["::2"]}}`, "webhooks", "192.0.2.2@1 ::2@1"},
	{`{"192.0.2.1":"10.0.0.1"}`, "@keys", "192.0.2.1@1"},
	{`[["192.0.2.1",7],["192.0.2.2",3]]`, "#.0", "192.0.2.1@1 192.0.2.2@1"},
	{`[{"ips":["192.0.2.1","192.0.2.2"]}]`, "#.ips", "192.0.2.1@1 192.0.2.2@1"},
	{twoSets, "bad", "192.0.2.2@4"},
	{twoSets, "ugly", `under "good", "bad"`},
	{"table ip f {\nset t {\nelements = { 192.0.2.1 }\n}\nchain c {\nip saddr 10.0.0.1 accept\n}\n}\n", "t", "192.0.2.1@3"},
	{pack.Gzip(pack.Tar("z/a.zone", "192.0.2.1", "z/b.zone", "192.0.2.2", "z/c.zone", "192.0.2.3")), "a.zone z/c.zone", "192.0.2.1@1 192.0.2.3@1"},
	{pack.Zip("meta.json", meta, "other.json", "{}"), "meta.json hooks", "192.0.2.0/28@1"},
}

func TestSelect(t *testing.T) {
	for _, c := range selections {
		got, _, err := parsed(fileOptions{maxEntries: 99, selectors: strings.Fields(c.selectors)}, c.text)
		if err == nil && got != c.want || err != nil && (c.want == "" || !strings.Contains(err.Error(), c.want)) {
			t.Errorf("select %s: got %q, %v; want %q", c.selectors, got, err, c.want)
		}
	}
}

func TestEverySelectorMustPickSomething(t *testing.T) {
	rules := []Rule{{File: listFile(t, meta)}, {File: listFile(t, "203.0.113.1\n")}}
	load(t, Options{Rules: rules, Select: []string{"hooks"}})
	log := slog.New(slog.DiscardHandler)
	for _, o := range []Options{{Rules: rules, Select: []string{"hooks", "action"}}, {Rules: rules[1:], Select: []string{"action"}}} {
		if _, err := New(source.NewSet(log, nil), log, o); err == nil || !strings.Contains(err.Error(), "`select action` picks nothing") {
			t.Errorf("got %v", err)
		}
	}
}

func FuzzSelect(f *testing.F) {
	for _, c := range selections {
		f.Add(c.text, c.selectors)
	}
	f.Fuzz(func(t *testing.T, text, selectors string) {
		if len(selectors) > 64 { // a chain of modifiers can double the text at each step
			return
		}
		_, _, err := parsed(fileOptions{maxEntries: 99, selectors: strings.Fields(selectors)}, text)
		if err != nil && !strings.HasPrefix(err.Error(), "list.txt:") {
			t.Fatalf("the error names no file: %v", err)
		}
	})
}
