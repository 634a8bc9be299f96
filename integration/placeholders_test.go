package integration

import (
	"testing"

	ct "github.com/caddyguard/caddy-guard/internal/caddytest"
)

func TestARefusalHasItsPlaceholdersWhereverTheyAreRead(t *testing.T) {
	t.Parallel()
	const plain = "rate_limit api 1/h"
	c := ct.New(t).WriteFile("page.txt", `{{placeholder "guard.policy"}}`).Start(ct.Site(plain, "rate_limit api\nrespond ok"))
	c.Want(200, "/")
	for _, reader := range []struct{ policy, site, want string }{
		{plain + " {\nbody \"{guard.reason}\"\n}", "", "rate_limit"},
		{plain + " {\nbody \"{guard.remaining} of {guard.limit}\"\n}", "", "0 of 1"},
		{plain, "handle_errors {\nrespond \"{guard.policy}\"\n}", "api"},
		{plain, "handle_errors {\nroot $DIR\nrewrite /page.txt\ntemplates\nfile_server\n}", "api"},
	} {
		c.Reload(ct.Site(reader.policy, "rate_limit api\nrespond ok\n"+reader.site))
		if got := c.Want(429, "/").Body; got != reader.want {
			t.Errorf("%s\n%s\ngave %q, want %q", reader.policy, reader.site, got, reader.want)
		}
	}
	c.Reload(ct.Site(plain, "rate_limit api\nrespond ok\nhandle_errors {\nroot $DIR\nfile_server {\nbrowse $DIR/page.txt\n}\n}"))
	if got := c.Want(200, "/").Body; got != "api" {
		t.Errorf("a browse template gave %q", got)
	}
}
