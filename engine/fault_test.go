package engine

import (
	"bytes"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/caddyguard/caddy-guard/engine/internal/verdict"
)

type brokenAttributes struct{}

func (brokenAttributes) Attribute(*Attribute) (string, error) { panic("broken transport") }

func TestOnAFaultListsRefuseAndLimitersServe(t *testing.T) {
	for _, test := range []struct {
		directive Directive
		want      Result
	}{
		{GeoACLDirective{GeoACL: GeoACL{Deny: List{"US"}}}, Blocked},
		{GeoACLDirective{GeoACL: GeoACL{Deny: List{"US"}, Common: Common{Mode: ModeLogOnly}}}, WouldBlock},
		{RateLimitDirective{RateLimit: RateLimit{Rate: Rate{Events: 5, Window: time.Second}, Keys: KeyList{"host"}}}, FailOpen},
		{AbuseDefenseDirective{AbuseDefense: AbuseDefense{RequireUserAgent: true, Common: Common{Mode: ModeEnforce}}}, FailOpen},
	} {
		var log bytes.Buffer
		e, err := New(Config{GeoLocators: map[string]GeoLocator{"default": {Type: "header", Country: "X-Country"}}},
			Host{Log: slog.New(slog.NewTextHandler(&log, nil))})
		if err != nil {
			t.Fatal(err)
		}
		attached, err := e.Attach(test.directive, Placement{})
		if err != nil {
			t.Fatal(err)
		}
		const events = 100
		for range events {
			decisions, _ := attached.Gate.Decide(&Event{Client: ParseAddress("192.0.2.1"), Attributes: brokenAttributes{}}, nil)
			if d := decisions[0]; d.Result != test.want || d.Reason != verdict.ReasonInternalError || d.Refused != (test.want == Blocked) {
				t.Fatalf("%T: %+v, want %v", test.directive, d, test.want)
			}
		}
		if counted := e.Policies()[0].tally.Total(test.want); counted != events {
			t.Errorf("%T: counted %d of %d faults", test.directive, counted, events)
		}
		if lines := strings.Count(log.String(), "level=ERROR"); lines == 0 || lines > events/2 {
			t.Errorf("%T: %d faults made %d log lines", test.directive, events, lines)
		}
		e.Close()
	}
}
