package caddymodule

import (
	"context"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
)

func TestARedirectBackToTheLoginIsNoSuccess(t *testing.T) {
	for want, redirects := range map[bool][][2]string{
		false: {
			{"/login/", "/login"}, {"/login", "/login/"}, {"/LOGIN", "/login"}, {"/%6cogin", "/login"}, {"/login", "/login?error"},
			{"/login", "?error"}, {"/login/", "../login"}, {"/login", "https://www.example.com/login"}, {"/login", "/login;jsessionid=1?error"},
			{"/login.json", "/login"}, {"/login.a/b", "/login"}, {"/login.do", "/login.jsp"}, {"/index.php/login", "/login"}, {"/login", "/index.php/login"},
			{"/login.php/x", "/login.php"}, {"/DOKU.php", "/doku.php"}, {"/x/..;/login", "/"}, {"//login", "/"}, {"/login", "/%zz"},
			{"/index.php/login", "/index.php/login?error"}, {"/login.php/x", "/login.php/x"},
		},
		true: {
			{"/login", "/"}, {"/login", ""}, {"/login", "/logins"}, {"/login", "/log"}, {"/login", "/login/done"}, {"/login", "/home?from=/login"},
			{"/admin/login/", "/admin/"}, {"/v1.0/login", "/v1.0/home"}, {"/login", "https://app.example.com"}, {"/index.php/login", "/index.php"},
			{"/index.php/login", "/index.php/home"}, {"/doku.php?do=login", "/doku.php?id=start"}, {"/?do=login", "/"},
		},
	} {
		for _, c := range redirects {
			r := httptest.NewRequest(http.MethodPost, c[0], nil)
			if got := mayHaveSignedIn(r, http.StatusFound, http.Header{"Location": {c[1]}}); got != want {
				t.Errorf("from %s to %s: %v, want %v", c[0], c[1], got, want)
			}
		}
	}
	sent := httptest.NewRequest(http.MethodPost, "/shop/login/", nil)
	stripped := httptest.NewRequestWithContext(context.WithValue(t.Context(), caddyhttp.OriginalRequestCtxKey, *sent), http.MethodPost, "/login/", nil)
	for location, want := range map[string]bool{"/login": false, "/shop/login": false, "/shop/": true} {
		if got := mayHaveSignedIn(stripped, http.StatusSeeOther, http.Header{"Location": {location}}); got != want {
			t.Errorf("under handle_path, to %s: %v, want %v", location, got, want)
		}
	}
}
