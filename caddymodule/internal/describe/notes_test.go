package describe

import (
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
)

func TestAClientThatAnotherModuleChangesIsReadAndCheckedAgain(t *testing.T) {
	r := caddyhttp.PrepareRequest(httptest.NewRequest(http.MethodGet, "/", nil), caddy.NewReplacer(), nil, new(caddyhttp.Server))
	if client, notes := Client(r, false); client.String() != "192.0.2.1" || notes != nil {
		t.Fatalf("a request without notes has the client %s and the notes %v", client, notes)
	}
	_, first := Client(r, true)
	first.NotBanned = true
	if client, notes := Client(r, false); client.String() != "192.0.2.1" || notes != first || !notes.NotBanned {
		t.Errorf("the next gate has the client %s and the notes %+v", client, notes)
	}
	caddyhttp.SetVar(r.Context(), caddyhttp.ClientIPVarKey, "::ffff:203.0.113.9")
	if client, notes := Client(r, false); client.String() != "203.0.113.9" || notes.NotBanned {
		t.Errorf("after the change, a gate has the client %s and the notes %+v", client, notes)
	}
}

func TestARequestThatWasHeldUpIsCheckedForABanAgain(t *testing.T) {
	notes := Notes{Time: int64(time.Hour), NotBanned: true}
	if notes.SetTime(int64(time.Hour + time.Microsecond)); !notes.NotBanned {
		t.Error("the very next gate checks again")
	}
	if notes.SetTime(int64(time.Hour + time.Second)); notes.NotBanned {
		t.Error("a gate that is reached a second later does not check")
	}
}
