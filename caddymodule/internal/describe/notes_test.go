package describe

import (
	"net/http"
	"net/http/httptest"
	"testing"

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
