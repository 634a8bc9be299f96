package promises

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/caddyserver/caddy/v2"
	caddycmd "github.com/caddyserver/caddy/v2/cmd"
	"github.com/spf13/cobra"

	guardfile "github.com/caddyguard/caddy-guard/caddyfile"
	ct "github.com/caddyguard/caddy-guard/internal/caddytest"
	"github.com/caddyguard/caddy-guard/internal/mmdbtest"
	"github.com/caddyguard/caddy-guard/internal/redistest"
)

const module = "github.com/caddyguard/caddy-guard"

// surface is the names that operators and their scripts rely on, one a line.
type surface struct {
	Config string   `json:"config"`
	Names  []string `json:"names"`
}

// surfaceConfig brings out every metric and placeholder.
var surfaceConfig = ct.Site(`
	store default redis $REDIS {
		timeout 30s
	}
	geo_locator default mmdb places.mmdb
	ip_acl listed deny_file list.txt {
		max_age 1d
	}
	geo_acl places deny AQ {
		placeholders
	}
	abuse_defense shop {
		rate 100/h
	}
	crowdsec $CROWDSEC bouncer
	crawlers {
		ranges all off
		resolvers off
	}
	bot_acl bots deny ai
	load_shed shed
	rate_limit monthly 10/month {
		key header:Token
		label host
	}
	rate_limit trap 0/s {
		ban 1h everywhere
	}
	rate_limit api 1/h {
		concurrent 5
	}`, `
	log
	bot_acl bots
	load_shed shed
	rate_limit /trap trap
	rate_limit /monthly monthly
	respond /monthly "limit={guard.limit} remaining={guard.remaining} used={guard.used} cost={guard.cost}"
	abuse_defense shop
	ip_acl listed
	geo_acl places
	rate_limit /api api
	rate_limit /zone {
		zone legacy {
			key {client_ip}
			events 1
			window 1h
		}
	}
	handle_errors {
		respond "policy={guard.policy} reason={guard.reason} retry_after={guard.retry_after} geo.country={guard.geo.country} geo.subdivision={guard.geo.subdivision} geo.continent={guard.geo.continent} geo.asn={guard.geo.asn}"
	}`)

func TestReleasedNamesStillExist(t *testing.T) {
	eachRelease(t, "surface.json", func(t *testing.T, released surface) {
		for _, name := range broken("", released.Names, surfaceNames(t, upgraded(released.Config))) {
			t.Errorf("gone or changed: %s", name)
		}
	})
}

func recordSurface(t *testing.T) surface {
	return surface{surfaceConfig, surfaceNames(t, surfaceConfig)}
}

func surfaceNames(t *testing.T, config string) []string {
	guard := &cobra.Command{Use: "guard"}
	caddycmd.Commands()["guard"].CobraFunc(guard)
	names := slices.Concat(commandNames(guard), moduleNames(), servedNames(t, config))
	for block, options := range guardfile.Keywords() {
		for _, option := range options {
			names = append(names, fmt.Sprintf("option of %s: %s", block, option))
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

func commandNames(command *cobra.Command) []string {
	names := []string{"command " + command.CommandPath()}
	flags := regexp.MustCompile(`(?m)^ +(?:(-\w), )?(--[\w-]+)( \w)?`)
	for _, flag := range flags.FindAllStringSubmatch(command.LocalFlags().FlagUsages()+command.InheritedFlags().FlagUsages(), -1) {
		for _, spelling := range flag[1:3] {
			if spelling != "" {
				names = append(names, fmt.Sprintf("command %s %s%s", command.CommandPath(), spelling, strings.Repeat(" <value>", len(flag[3])/2)))
			}
		}
	}
	for _, sub := range command.Commands() {
		names = append(names, commandNames(sub)...)
	}
	return names
}

// moduleNames lists our modules and their JSON fields.
func moduleNames() (names []string) {
	for _, id := range caddy.Modules() {
		info, _ := caddy.GetModule(id)
		typ := reflect.TypeOf(info.New())
		if typ.Kind() == reflect.Pointer {
			typ = typ.Elem()
		}
		if strings.HasPrefix(typ.PkgPath(), module) {
			names = append(append(names, "module "+id), configFields("config "+id+" ", typ, nil)...)
		}
	}
	return names
}

func configFields(prefix string, typ reflect.Type, within []reflect.Type) (names []string) {
	for typ.Kind() == reflect.Pointer || typ.Kind() == reflect.Slice || typ.Kind() == reflect.Map {
		typ = typ.Elem()
	}
	if typ.Kind() != reflect.Struct || slices.Contains(within, typ) {
		return nil
	}
	for _, field := range reflect.VisibleFields(typ) {
		if name, _, _ := strings.Cut(field.Tag.Get("json"), ","); name != "" && name != "-" {
			names = append(append(names, prefix+name), configFields(prefix+name+".", field.Type, append(within, typ))...)
		}
	}
	return names
}

// servedNames lists what a running Caddy shows: placeholders, log fields, admin
// routes with the fields of their answers, and metrics with their labels.
func servedNames(t *testing.T, config string) (names []string) {
	database := mmdbtest.Countries(map[string]string{"192.0.2.0/24": "US-TX"})
	database.Networks["192.0.2.0/24"]["autonomous_system_number"] = mmdbtest.ASN(64500)["autonomous_system_number"]
	c := ct.New(t).WriteFile("places.mmdb", string(database.Bytes(t))).WriteFile("list.txt", "203.0.113.0/24\n")
	crowdSec := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, oneDecision) }))
	t.Cleanup(crowdSec.Close)
	c.Start(strings.NewReplacer("$REDIS", redistest.Start(t, redistest.Options{}).URL(), "$CROWDSEC", crowdSec.URL).Replace(config))
	awaitStore(t, c)

	client := ct.From("192.0.2.7")
	c.WantEach([]int{200, 429}, "/zone", client)
	c.Want(200, "/api", client)
	refusal := regexp.MustCompile(`retry_after=\d+`).ReplaceAllString(c.Want(429, "/api", client).Body, "retry_after=<seconds>")
	for value := range strings.FieldsSeq(refusal) {
		names = append(names, "placeholder guard."+value)
	}
	line := c.WantLogs(1, "http.log.access", `"guard_policy":"api"`)[0]
	names = append(names, "access log guard_reason="+line.Field("guard_reason"), "access log guard_result="+line.Field("guard_result"))

	call := func(method, route, body string) (id string) {
		options := []ct.Option{ct.Method(method)}
		if body != "" {
			options = append(options, ct.Post("application/json", body))
		}
		response := c.Admin("/guard/"+route, options...)
		if response.Status != 200 {
			t.Errorf("%s %s: %d %s", method, route, response.Status, response.Body)
		}
		var answer object
		must(t, json.Unmarshal([]byte(response.Body), &answer))
		route = regexp.MustCompile(`/\w+`).ReplaceAllString(route, "/<id>")
		names = append(names, answerFields(fmt.Sprintf("route %s /guard/%s ", method, route), answer)...)
		id, _ = answer["id"].(string)
		return id
	}
	// The configs of the first two releases have no bans and no quota.
	if strings.Contains(config, "rate_limit monthly") {
		for value := range strings.FieldsSeq(c.Want(200, "/monthly", client, ct.Header("Token", "t")).Body) {
			names = append(names, "placeholder guard."+value)
		}
		line := c.WantLogs(1, "http.log.access", `"uri":"/monthly"`)[0]
		for _, field := range []string{"guard_used", "guard_cost", "guard_quota"} {
			names = append(names, "access log "+field+"="+line.Field(field))
		}
		c.Want(429, "/trap", ct.From("192.0.2.66"))
		ct.Eventually(t, "CrowdSec's decision", func() bool { return c.Metric("caddy_guard_crowdsec_decisions") == 1 })
		call("POST", "grant", `{"policy": "monthly", "key": "t", "amount": 5, "reason": "r"}`)
		call("GET", "usage?policy=monthly", "")
		call("GET", "bans", "")
		call("POST", "search-bans", `{"search": "192.0.2"}`)
		call("POST", "unban", `{"target": "192.0.2.66", "reason": "r"}`)
	}
	call("GET", "top?policy=api&limit=5", "")
	call("POST", "explain", `{"address": "192.0.2.7", "key": "192.0.2.7", "attributes": {"host": "example.com"}}`)
	call("POST", "explain", `{"address": "203.0.113.7"}`)
	call("POST", "replay", `{"policy": "shop", "rate": "1/h", "burst": 1, "last": "1h"}`)
	call("POST", "reset", `{"target": "192.0.2.7", "policy": "api", "reason": "r"}`)
	call("POST", "exempt", `{"target": "192.0.2.8", "for": "1h", "reason": "r"}`)
	call("POST", "set", `{"policy": "shop", "rate": "5/h", "burst": 9, "deny_cidr": ["192.0.2.9"], "deny_user_agent": ["bot"], "require_user_agent": true, "for": "1h", "reason": "r"}`)
	call("POST", "mode", `{"policy": "api", "mode": "log_only", "for": "1h", "reason": "r"}`)
	ban := call("POST", "ban", `{"target": "198.51.100.0/24", "for": "1h", "reason": "r"}`)
	call("GET", "overrides", "")
	call("DELETE", "overrides/"+ban+"?reason=r", "")
	call("GET", "status?history=true", "")
	call("GET", "status?policy=api&history=total", "")

	metrics := c.Admin("/metrics").Body
	for _, family := range regexp.MustCompile(`(?m)^# TYPE (caddy_(?:guard|http_abuse|rate_limit)_\w+) (\w+)`).FindAllStringSubmatch(metrics, -1) {
		names = append(names, "metric "+family[1]+" is a "+family[2])
		for _, series := range c.Series(family[1]) {
			for label, value := range series.Labels {
				if label == "source" {
					value = "<path>"
				}
				names = append(names, fmt.Sprintf("metric %s %s=%s", family[1], label, value))
			}
		}
	}
	return names
}

// answerFields lists the paths in a JSON answer, and the type at the end of each.
func answerFields(prefix string, value any) (names []string) {
	switch value := value.(type) {
	case object:
		for name, field := range value {
			names = append(names, answerFields(prefix+"."+name, field)...)
		}
	case []any:
		names = []string{prefix + " list"}
		for _, element := range value {
			names = append(names, answerFields(prefix+"[]", element)...)
		}
	default:
		names = []string{fmt.Sprintf("%s %T", prefix, value)}
	}
	return names
}

func awaitStore(t *testing.T, c *ct.Caddy) {
	ct.Eventually(t, "the store", func() bool { return c.Metric("caddy_guard_store_up") == 1 })
}
