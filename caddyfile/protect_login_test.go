package caddyfile

import (
	"strings"
	"testing"

	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"
)

func TestProtectLoginCoversFormatSuffixes(t *testing.T) {
	for written, want := range map[string]string{
		"/users/sign_in":  "/users/sign_in /users/sign_in.*",
		"/in/ /v1.0/in":   "/in/ /v1.0/in /in.* /v1.0/in.*",
		"/ /wp-login.php": "/ /wp-login.php",
		"/auth/* */login": "/auth/* */login",
	} {
		routes, err := ProtectLogin(caddyfile.NewTestDispenser("protect_login "+written), Site{Claim: func(name string) string { return name }})
		if err != nil {
			t.Fatal(err)
		}
		if got := strings.Join(routes[0].Paths, " "); got != want {
			t.Errorf("%s guards %s, want %s", written, got, want)
		}
	}
}
