package integration

import (
	"html"
	"net/url"
	"testing"

	ct "github.com/caddyguard/caddy-guard/internal/caddytest"
)

func TestAClientsTextInARefusalStaysTextUnderTemplates(t *testing.T) {
	t.Parallel()
	c := ct.New(t)
	c.Env = []string{"HIDDEN=secret"}
	c.Start(`(refuse) {
		ip_acl deny all {
			body "{args[0]} add 1 2 {args[1]} {query.a}{query.b}"
			header X-Asked {query.a}
			header Content-Type {args[2]}
		}
	}
	:$PORT {
		log
		encode {
			gzip
			minimum_length 1
		}
		route /plain {
			templates
			import refuse {{ }} text/plain
		}
		route /html {
			templates
			import refuse {{ }} text/html
		}
		route /delimiters {
			templates {
				between [[ ]]
			}
			import refuse [[ ]] text/plain
		}
		route /twice {
			templates
			intercept {
				replace_status 403
			}
			templates
			import refuse {{ }} text/plain
		}
		route /other-type {
			templates
			import refuse {{ }} text/csv
		}
	}`)
	for _, sent := range [][2]string{{`{{env "HIDDEN"}}`, ""}, {"[[env `HIDDEN`]]", ""}, {"{", "{env `HIDDEN`}}"}, {"{{", "<b>"}} {
		text := sent[0] + sent[1]
		for path, want := range map[string]string{
			"/plain": "3 " + text, "/html": "3 " + html.EscapeString(text), "/delimiters": "3 " + text, "/twice": "3 " + text,
			"/other-type": "{{ add 1 2 }} " + text,
		} {
			got := c.Want(403, path+"?"+url.Values{"a": sent[:1], "b": sent[1:]}.Encode())
			if got.Body != want || got.Header.Get("X-Asked") != sent[0] {
				t.Errorf("%s: the body is %q and the header %q, want %q and %q", path, got.Body, got.Header.Get("X-Asked"), want, sent[0])
			}
		}
	}
	c.Want(403, "/plain?a={{", ct.Method("HEAD"))
	limitWantHeader(t, c.Want(403, "/plain?a=x%00%0D%0ASet-Cookie:y"), "X-Asked", "x   Set-Cookie:y")
}

func TestARefusalOfGRPCHasTheRequestsType(t *testing.T) {
	t.Parallel()
	c := ct.Start(t, ct.Site("", "ip_acl deny all"))
	for sent, want := range map[[2]string]string{
		{"application/grpc"}:                                        "application/grpc",
		{"application/grpc+json"}:                                   "application/grpc+json",
		{"Application/GRPC+proto; charset=utf-8"}:                   "application/grpc+proto",
		{"application/grpc-web"}:                                    "application/grpc-web",
		{"application/grpc-web+json"}:                               "application/grpc-web+json",
		{"application/grpc-web-text"}:                               "application/grpc-web-text",
		{"application/grpc-web+proto", "application/grpc-web-text"}: "application/grpc-web-text+proto",
	} {
		got := c.Want(200, "/a.B/C", ct.Post(sent[0], ""), ct.Header("Accept", sent[1]))
		limitWantHeader(t, got, "Content-Type", want)
		limitWantHeader(t, got, "Grpc-Status", "7")
	}
	c.Want(403, "/", ct.Post("application/grpcurl", ""))
	c.Want(403, "/", ct.Post("application/grpc+a,text/html", ""))
}
