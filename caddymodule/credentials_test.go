package caddymodule

import (
	"strings"
	"testing"

	"github.com/caddyserver/caddy/v2/caddyconfig"

	"github.com/caddyguard/caddy-guard/caddymodule/internal/accesslog"
)

func TestReplayCountsOnlyWrongPasswords(t *testing.T) {
	config, _, err := caddyconfig.GetAdapter("caddyfile").Adapt([]byte("a.test {\nrate_limit 2/h {\ncount_status !404\n}\n}"), nil)
	if err != nil {
		t.Fatal(err)
	}
	for headers, refused := range map[string]int{`{}`: 0, `{"Authorization":["REDACTED"]}`: 3} {
		line := `{"ts":1700000000.5,"request":{"client_ip":"192.0.2.1","method":"GET","host":"a.test","uri":"/","headers":` + headers +
			`},"status":401,"resp_headers":{"Www-Authenticate":["Basic realm=\"restricted\""]}}` + "\n"
		replay, err := ReplayLogs(config, []accesslog.Log{{Name: "log", Reader: strings.NewReader(strings.Repeat(line, 5))}}, "")
		if err != nil || replay.Requests != 5 || int(replay.WouldBlock) != refused {
			t.Errorf("with the headers %s: %+v, %v", headers, replay, err)
		}
	}
}
