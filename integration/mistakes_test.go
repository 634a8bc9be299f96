package integration

import (
	"fmt"
	"strings"
	"testing"

	ct "github.com/caddyguard/caddy-guard/internal/caddytest"
)

// Each mistake is on the line marked "# here". Its error must give that line,
// the cause and the fix.
var mistakes = []struct{ definitions, directives, cause, fix string }{
	{"", "rate_limit 100 # here", "has no window", "100/m"},
	{"", "rate_limit 100r/s # here", "nginx's spelling", "write 100/s"},
	{"", "rate_limit 100/min # here", "unknown unit", "write 100/m"},
	{"", "rate_limit 5/100ms # here", "1s to 31d", "scale the number"},
	{"", "rate_limit 0/s # here", "admits no one", "ip_acl deny all"},
	{"", "rate_limit 10/s burst 20 # here", `unexpected "burst"`, "options go in a block"},
	{"", "rate_limit 10/s {\nbrust 20 # here\n}", `no option "brust"`, `did you mean "burst"`},
	{"", "rate_limit 10/s {\nban 15 # here\n}", "not a duration", "15m"},
	{"", "rate_limit 10/s {\nban 1h everywere # here\n}", "not a duration", "may also be everywhere"},
	{"", "rate_limit 10/s {\nban everywhere 1h # here\n}", "wrong number of arguments", "<duration>... [everywhere]"},
	{"", "rate_limit 10/s {\nban 1h 366d # here\n}", "outside the limits", "365d"},
	{"", "rate_limit 10/s {\nkey header:Key|client_ip\nban 1h everywhere # here\n}", "must always have it", "add client_ip"},
	{"", "rate_limit 10/s {\nforget 1d # here\n}", "there is none", "add `ban"},
	{"", "rate_limit {\nrate 0/s # here\nban 1h\ncount_status 404\n}", "is a trap", "remove count_status"},
	{"", "rate_limit 10/s {\ndistinct pth # here\n}", "not an attribute", `did you mean "path"`},
	{"", "rate_limit 10/s {\nkey client_ip path\ndistinct path # here\n}", "part of the key", "take it out"},
	{"", "rate_limit 10/s {\nburst 5\nburst 6 # here\n}", "already set", "keep one"},
	{"", "rate_limit 10/s {\nrate 20/s # here\n}", "already set to 10/s", "two limiters"},
	{"", "rate_limit 10/s {\nkey clientip # here\n}", "not an attribute", `did you mean "client_ip"`},
	{"", "rate_limit 10/s {\nkey a b c d e f # here\n}", "limit of 5", "remove some"},
	{"", "rate_limit 10/s {\nkey {host}-{path} # here\n}", "not one placeholder", "its own attribute"},
	{"", "rate_limit 10/s {\nmode logonly # here\n}", "not a choice", `did you mean "log_only"`},
	{"", "rate_limit 10/s {\nmax_keys 50000001 # here\n}", "outside the limits", "50000000"},
	{"", "rate_limit 10/s {\nalgorithm sliding_log\nburst 5 # here\n}", "size of a token bucket", "remove burst"},
	{"", "rate_limit 10/s {\nheader Retry-After 60 # here\n}", "worked out for each refusal", "remove this line"},
	{"", "rate_limit 10/s {\nbody Slow down # here\n}", "wrong number of arguments", "in quotes"},
	{"", "rate_limit 10/s {\ncost 11 # here\n}", "more than the whole quota", "lower the cost"},
	{"", "rate_limit 10/s {\ntier header:Plan {\nfree 5/m\npro 600 # here\n}\n}", "has no window", "600/m"},
	{"", "rate_limit 10/s {\ntier client_ip {\n10.0.0.0/8 unlimited # here\n}\n}", "not one address", "exempt"},
	{"", "rate_limit 10/s {\ntier path {\n/api/* 5/m # here\n}\n}", "not a pattern", "matcher"},
	{"", "rate_limit 10/s {\ntier host {\nA.test 5/m\na.test 6/m # here\n}\n}", "the same value", "keep one"},
	{"", "rate_limit 10/s {\ntier cookie:plan|query:plan { # here\npro 5/m\n}\n}", "no alternatives", "map"},
	{"", "rate_limit 10/s {\nkey host\nipv4_prefix 24 # here\ntier client_ip {\n192.0.2.1 5/m\n}\n}", "the key does not have", "add client_ip"},
	{"rate_limit sockets 9/s {\nunit connections\npolicy_headers ietf # here\n}", "", "no response", "remove"},
	{"", "rate_limit {\njitter NaN # here\n}", "jitter cannot be", "<fraction>"},
	{"", "rate_limit 10/s {\ndeny 192.0.2.1 # here\n}", `no option "deny"`, "belongs in bot_acl or geo_acl or ip_acl"},
	{"", "rate_limit { # here\nkey host\n}", "limits nothing", "100/m"},
	{"", "rate_limit 10/s { # here\nstore fleet\n}", `no store is named "fleet"`, "guard global option"},
	{"", "rate_limit 10/s { # here\naction close\n}", "is for layer4", "use reject"},
	{"", "rate_limit 10/s { # here\nkey sni\n}", "HTTP cannot read sni", "host"},
	{"", "rate_limit none # here", "separate directives always add", "path /public/* none"},
	{"rate_limit login 5/m", "rate_limit logn # here", `no rate_limit is named "logn"`, `did you mean "login"`},
	{"rate_limit login 5/m", "rate_limit login {\nban 1h # here\n}", "beside a policy's name", "move it to the definition"},
	{"rate_limit login 5/m", "rate_limit login {\npath login login # here\n}", "can match nothing", "start it with /"},
	{"rate_limit login 5/m", "rate_limit login {\npath /a 5/m # here\n}", "not a rate", "define"},
	{"rate_limit login 5/m", "rate_limit login {\npath /a /b none # here\n}", "one pattern", "path line of its own"},
	{"rate_limit login 5/m", "rate_limit login {\npath /a?do=login login # here\n}", "has a query", "query matcher"},
	{"rate_limit login 5/m", "rate_limit /api/* 9/s { # here\npath /login login\n}", "would never apply", "write the whole path"},
	{"", "ip_acl allow private {\npath /a allow all # here\n}", "not entries", "define the policy"},
	{"", "ip_acl deny all {\nheader +Link </why> # here\n}", "only sets", "plain name"},
	{"", "geo_acl US CA # here", `no geo_acl is named "US"`, "geo_acl allow US"},
	{"rate_limit login 5/m", "rate_limit login /login # here", "not the name of a policy", "matcher goes first"},
	{"rate_limit login 5/m", "ip_acl login # here", "defined as rate_limit", "rate_limit login"},
	{"", "rate_limit api 10/s # here", "not the name of a policy", "name <name>"},
	{"rate_limit 5/m # here", "", "reads as a value", "a name of your own first"},
	{"rate_limit a 5/m\nip_acl a allow all # here", "", "already defined at Caddyfile:", "rename one"},
	{"ip_acl private allow 10.0.0.0/8 # here", "", "is reserved", "a name of your own"},
	{"ratelimit a 5/m # here", "", `no option "ratelimit"`, `did you mean "rate_limit"`},
	{"", "ip_acl 10.0.0.0/8 # here", "not the name of a policy", "ip_acl allow 10.0.0.0/8"},
	{"", "ip_acl alow 10.0.0.0/8 # here", "not the name of a policy", `did you mean "allow"`},
	{"", "ip_acl deny blocklist.txt # here", "is a file", "deny_file blocklist.txt"},
	{"", "ip_acl {\nallow 10.0.0.0/8\nallow 10.0.0.0/33 # here\n}", "10.0.0.0/33", "32"},
	{"", "ip_acl deny_file absent.txt # here", "absent.txt", "path"},
	{"", "ip_acl deny all { # here\nexempt ofice\n}", `no ip_acl is named "ofice"`, "guard global option"},
	{"", "ip_acl deny all {\nstatus 302 # here\n}", "outside the limits", "400 to 599"},
	{"", "ip_acl deny all { # here\nrefuse_as postgres\n}", "only a layer4 handler", "remove it"},
	{"", "ip_acl /a deny all {\nname x\n}\nip_acl /b deny all { # here\nname x\n}", "already taken", "rename one"},
	{"", "geo_acl allow US # here", "there is no locator", "geo_locator default mmdb <path>"},
	{"", "geo_acl allow UK # here", "UK", "GB"},
	{"", "geo_acl allow EU # here", "EU", "continent:EU"},
	{"", "geo_acl {\nallow US\ndeny RU # here\n}", "never both", "second geo_acl"},
	{"geo_locator mmdb GeoLite2.mmdb # here", "", "wrong number of arguments", "geo_locator <name> mmdb <path>"},
	{"geo_locator default header {\nfile feed.csv # here\n}", "", "option of the geofeed locator", "remove it"},
	{"store fleet redis://localhost # here", "", "wrong number of arguments", "store <name> redis <url>"},
	{"store fleet redis {env.GUARD_TEST_UNSET} # here", "", "{env.GUARD_TEST_UNSET} is empty", "set it"},
	{"", "rate_limit {\nzone a {\nevnts 5 # here\n}\n}", `no option "evnts"`, `did you mean "events"`},
	{"", "rate_limit {\nzone a { # here\nevents 5\n}\n}", "needs both events and window", "window 1m"},
}

func TestMistakesGiveTheLineTheCauseAndTheFix(t *testing.T) {
	t.Parallel()
	c := ct.Start(t, ct.Site("", "ip_acl deny 192.0.2.1"))
	for _, mistake := range mistakes {
		config := ct.Site(mistake.definitions, mistake.directives)
		before, _, _ := strings.Cut(c.Render(config), "# here")
		c.WantLoadError(config, fmt.Sprintf("at Caddyfile:%d", strings.Count(before, "\n")+1), mistake.cause, mistake.fix)
	}
	// None of them has disturbed the running config.
	c.Want(403, "/", ct.From("192.0.2.1"))
	c.Want(200, "/", ct.From("192.0.2.2"))
}
